#include "passes/rules/rule_sets.h"

#include <algorithm>
#include <map>
#include <string_view>
#include <utility>

#include "passes/rules/recognizers.h"
#include "rewrite/language/parser.h"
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

std::vector<RuleSet> ParseBuiltInRules() {
  std::vector<RuleSet> rule_sets;
  for (const EmbeddedFile& file : kFiles) {
    if (file.name == kLibraryName) continue;
    rule_sets.push_back(
        {std::string(file.name), ParseRules(file.text, StrCat(file.name, ".rules"), Library()).rules});
  }
  for (auto& [pass, rule] : RecognizerRules()) {
    auto rule_set = std::ranges::find(rule_sets, pass, &RuleSet::pass);
    if (rule_set == rule_sets.end()) rule_set = rule_sets.insert(rule_set, {pass, {}});
    rule_set->rules.push_back(std::move(rule));
  }
  std::ranges::sort(rule_sets, {}, [](const RuleSet& rule_set) { return FindPass(rule_set.pass); });
  return rule_sets;
}

}  // namespace

std::span<const RuleSet> BuiltInRules() {
  static const std::vector<RuleSet> rule_sets = ParseBuiltInRules();
  return rule_sets;
}

RuleSet ParseUserRules(const PassOptions& options) {
  RuleSet rule_set{std::string(kUserRulesPass)};
  if (options.user_rules.empty()) return rule_set;
  std::map<std::string, std::string> owners;
  for (const Pass& pass : AllPasses()) owners[std::string(pass.name)] = "a pass";
  for (const RuleSet& built_in : BuiltInRules()) {
    for (const Rule& rule : built_in.rules) owners[rule.name] = "a built-in rule";
  }
  for (const RuleSource& source : options.user_rules) {
    RuleFile file = ParseRules(source.text, source.path, Library());
    Require(!file.rules.empty(), source.path, ": the file holds no rule");
    for (Rule& rule : file.rules) {
      CheckOperators(rule, source.path);
      const auto [owner, is_new] = owners.emplace(rule.name, "the rule at " + rule.location);
      Require(is_new, rule.location, ": ", rule.name, " is the name of ", owner->second, "; choose another");
      rule_set.rules.push_back(std::move(rule));
    }
  }
  return rule_set;
}

}  // namespace graphweld
