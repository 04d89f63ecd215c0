#include "passes/rule_book.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "passes/recognizers/recognizers.h"
#include "rewrite/parser.h"
#include "support/error.h"

namespace graphweld {
namespace {

struct EmbeddedFile {
  std::string_view name, text;
};

constexpr EmbeddedFile kFiles[] = {
#include "embedded_rules.inc"
};
constexpr std::string_view kLibraryName = "patterns";

std::span<const NamedPattern> Library() {
  static const RuleFile library =
      ParseRules(std::ranges::find(kFiles, kLibraryName, &EmbeddedFile::name)->text, "patterns.rules");
  return library.patterns;
}

std::vector<RuleChapter> ParseBuiltInRules() {
  std::vector<RuleChapter> chapters;
  for (const EmbeddedFile& file : kFiles) {
    if (file.name == kLibraryName) continue;
    chapters.push_back(
        {std::string(file.name), ParseRules(file.text, StrCat(file.name, ".rules"), Library()).rules});
  }
  for (auto& [pass, rule] : RecognizerRules()) {
    auto chapter = std::ranges::find(chapters, pass, &RuleChapter::pass);
    if (chapter == chapters.end()) chapter = chapters.insert(chapter, {pass, {}});
    chapter->rules.push_back(std::move(rule));
  }
  std::ranges::sort(chapters, {}, [](const RuleChapter& chapter) { return FindPass(chapter.pass); });
  return chapters;
}

}  // namespace

std::span<const RuleChapter> BuiltInRules() {
  static const std::vector<RuleChapter> chapters = ParseBuiltInRules();
  return chapters;
}

RuleChapter ParseUserRules(const PassOptions& options) {
  RuleChapter chapter{std::string(kUserRulesPass)};
  if (options.user_rules.empty()) return chapter;
  std::map<std::string, std::string> owners;
  for (const Pass& pass : AllPasses()) owners[std::string(pass.name)] = "a pass";
  for (const RuleChapter& built_in : BuiltInRules()) {
    for (const Rule& rule : built_in.rules) owners[rule.name] = "a built-in rule";
  }
  for (const RuleSource& source : options.user_rules) {
    RuleFile file = ParseRules(source.text, source.path, Library());
    Require(!file.rules.empty(), source.path, ": the file holds no rule");
    for (Rule& rule : file.rules) {
      CheckOperators(rule, source.path);
      const auto [owner, is_new] = owners.emplace(rule.name, "the rule at " + rule.location);
      Require(is_new, rule.location, ": ", rule.name, " is the name of ", owner->second, "; choose another");
      chapter.rules.push_back(std::move(rule));
    }
  }
  return chapter;
}

}  // namespace graphweld
