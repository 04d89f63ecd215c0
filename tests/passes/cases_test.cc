// Runs tests/passes/cases/*.cases. Lines there are comments, settings or cases:
//
//   run     gelu,no_ops       what to run, the one under test first ("all": the default pipeline)
//   opsets  9 13 18           each case runs at each of these
//   types   float32 float16   and with each of these as T
//   inputs  T[N,4] x
//   private                   on the executor's own copy, not on a model that is written
//   y = Relu(Relu(x)) -> Relu
//
// `run` resets the other settings.
//
// A case is a sketch (harness/sketch.h) or ONNX text, on any number of lines. After the arrow stands the list
// of operators that must be left (in any order), a sketch of the whole result, or "unchanged". Both graphs
// are also evaluated.
#include <doctest/doctest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <set>
#include <sstream>
#include <string>
#include <vector>

#include "harness/rewrite_check.h"
#include "harness/sketch.h"
#include "passes/rules/rule_passes.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Words = std::vector<std::string>;

struct Case {
  std::string run, inputs = "T[N,4] x";
  Words opsets = {"18"}, types = {"float32"};
  std::string location, text, expected;
  bool portable = true;
};

Words WordsOf(const std::string& text) {
  std::istringstream stream(text);
  return {std::istream_iterator<std::string>(stream), {}};
}

std::string Sorted(const std::string& text) {
  Words words = WordsOf(text);
  std::ranges::sort(words);
  return Join(words, " ");
}

void ReadCases(const std::filesystem::path& path, std::vector<Case>& cases) {
  std::ifstream file(path);
  Case next;
  int number = 1;
  for (std::string line; std::getline(file, line); ++number) {
    const Words words = WordsOf(line.substr(0, line.find('#')));
    if (words.empty()) continue;
    const Words rest(words.begin() + 1, words.end());
    if (words[0] == "run") {
      next = {rest.at(0)};
    } else if (words[0] == "opsets" || words[0] == "types") {
      (words[0] == "opsets" ? next.opsets : next.types) = rest;
    } else if (words[0] == "private") {
      next.portable = false;
    } else if (words[0] == "inputs") {
      next.inputs = Join(rest, " ");
    } else {
      const auto arrow = std::ranges::find(words, "->");
      next.text += Join(Words(words.begin(), arrow), " ") + "\n";
      if (arrow == words.end()) continue;
      next.location = StrCat(path.string(), ":", number);
      next.expected = Join(Words(arrow + 1, words.end()), " ");
      cases.push_back(next);
      next.text.clear();
    }
  }
  Require(next.text.empty(), path.string(), ": the last case has no arrow");
}

std::vector<Case> AllCases() {
  std::vector<Case> cases;
  const std::set<std::filesystem::path> paths(std::filesystem::directory_iterator("tests/passes/cases"), {});
  for (const auto& path : paths) ReadCases(path, cases);
  return cases;
}

void Check(const Case& test, int opset, ElementType type) {
  const bool is_onnx = test.text[0] == '(' || test.text[0] == '<';
  const std::string text = is_onnx ? test.text : SketchText(test.inputs, test.text, opset, type);
  const Pipeline pipeline = TestPipeline(test.run == "all" ? "" : test.run);
  const Model result = Rewritten(pipeline, text, opset, test.portable);
  if (test.expected == "unchanged") {
    CHECK(CanonicalText(result) == CanonicalText(TestModel(text, opset)));
    return;
  }
  if (test.expected.find('=') == std::string::npos) {
    CHECK(Sorted(OperatorList(result)) == Sorted(test.expected));
  } else {
    CHECK(CanonicalText(result) ==
          CanonicalText(TestModel(SketchText(test.inputs, test.expected, opset, type))));
  }
  if (test.run == "all") return;
  Model model = TestModel(text, opset);
  model.portable = test.portable;
  const std::string tested = test.run.substr(0, test.run.find(','));
  const bool fired = std::ranges::count(RunPipeline(model, pipeline).rewrites, tested, &Rewrite::name) > 0;
  CHECK(fired);
}

TEST_CASE("rewrite cases") {
  for (const Case& test : AllCases()) {
    for (const std::string& opset : test.opsets) {
      for (const std::string& type : test.types) {
        INFO(StrCat(test.location, " at opset ", opset, " in ", type));
        CHECK_NOTHROW(Check(test, std::stoi(opset), ElementTypeFromName(type).value()));
      }
    }
  }
}

TEST_CASE("each pass and rule has a case where it fires and one where it must not") {
  std::set<std::string> fires, stays, names;
  for (const Case& test : AllCases()) {
    (test.expected == "unchanged" ? stays : fires).insert(test.run.substr(0, test.run.find(',')));
  }
  for (const Pass& pass : AllPasses()) names.emplace(pass.name);
  for (const RuleSummary& rule : ListRules({})) {
    names.insert(rule.name);
    names.erase(rule.pass);
  }
  for (const char* name : {"user_rules", "unused_imports"}) names.erase(name);  // In pipeline_test.cc.
  for (const std::string& name : names) {
    INFO(name);
    CHECK(fires.contains(name));
    CHECK(stays.contains(name));
  }
}

}  // namespace
}  // namespace graphweld
