// The table of operators beside ONNX's registry and the manual.
#include <doctest/doctest.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "ops/schema/definition.h"
#include "ops/schema/schema.h"
#include "support/files.h"

namespace graphweld {
namespace {

// The names in the last column of the table below a heading.
std::set<std::string> Documented(const std::string& heading) {
  const std::string page = ReadTextFile("docs/operators.md");
  std::istringstream lines(page.substr(page.find("## " + heading)));
  std::set<std::string> names;
  std::string line;
  while (std::getline(lines, line) && !line.starts_with("| ---")) continue;
  while (std::getline(lines, line) && line.starts_with('|')) {
    std::istringstream words(line.substr(line.rfind(" | ") + 3));
    for (std::string word; words >> word && word != "|";) names.insert(word.substr(0, word.find(',')));
  }
  return names;
}

TEST_CASE("the manual says of every operator of the default domain whether it runs") {
  const std::set<std::string> running = Documented("Operators that run"),
                              opaque = Documented("Operators that pass through");
  std::set<std::string> known;
  for (const onnx::OpSchema& schema : onnx::OpSchemaRegistry::get_all_schemas_with_history()) {
    if (!schema.domain().empty() || schema.since_version() > kLastOpset ||
        !known.insert(schema.Name()).second)
      continue;
    const onnx::OpSchema& latest = *onnx::OpSchemaRegistry::Schema(schema.Name(), kLastOpset, "");
    const Operator* entry = FindOperator(schema.Name());
    const bool runs =
        entry && (entry->evaluate || latest.HasFunction() || latest.HasContextDependentFunction());
    INFO(schema.Name());
    CHECK(running.contains(schema.Name()) == runs);
    CHECK(opaque.contains(schema.Name()) == !runs);
  }
  CHECK(running.size() + opaque.size() == known.size());
}

TEST_CASE("the manual names every operator outside the standard that runs, and each has a schema") {
  std::set<std::string> documented, defined;
  for (const char* heading :
       {"Operators of ONNX Runtime", "Operators of ai.onnx.ml", "Early and experimental operators"})
    documented.merge(Documented(heading));
  for (const Operator* entry : AllOperators()) {
    const std::string name(entry->name);
    INFO(name);
    CHECK(FindSchema(name, std::min(entry->last_version, kLastOpset), entry->domain));
    if (!entry->domain.empty() || !entry->signature.outputs.empty()) defined.insert(name);
  }
  CHECK(documented == defined);
}

}  // namespace
}  // namespace graphweld
