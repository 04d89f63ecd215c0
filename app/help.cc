#include "help.h"

#include <google/protobuf/stubs/common.h>
#include <hwy/base.h>
#include <onnx/common/version.h>

#include <CLI/Version.hpp>
#include <algorithm>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "graph/graph.h"
#include "kernels/target.h"
#include "parser.h"
#include "report/version.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr size_t kPageWidth = 100;

// A term, and its description wrapped in a column that starts at `indent`.
std::string Entry(std::string_view term, std::string_view description, size_t indent) {
  std::string text;
  std::string line = StrCat("  ", term);
  const auto end_line = [&] {
    text += line + "\n";
    line.clear();
  };
  if (line.size() + 2 > indent) end_line();
  while (!description.empty()) {
    const std::string_view word = description.substr(0, description.find(' '));
    description.remove_prefix(std::min(word.size() + 1, description.size()));
    if (line.size() > indent && line.size() + word.size() >= kPageWidth) end_line();
    line.resize(std::max(line.size() + 1, indent), ' ');
    line += word;
  }
  end_line();
  return text;
}

std::string TermOf(const Flag& flag) {
  const std::string names = Join(SpellingsOf(flag), ", ");
  switch (flag.arity) {
    case Flag::Arity::kNone:
      return names;
    case Flag::Arity::kOne:
      return StrCat(names, " ", flag.value_name);
    case Flag::Arity::kOptional:
      return StrCat(names, " [", flag.value_name, "]");
    case Flag::Arity::kOneOrMore:
      return StrCat(names, " ", flag.value_name, "...");
    case Flag::Arity::kAny:
      break;
  }
  return StrCat(names, " [", flag.value_name, "...]");
}

std::string Examples(std::string_view lines) {
  if (lines.empty()) return "";
  std::string text = "\nExamples:\n  ";
  for (char character : lines) text += character == '\n' ? std::string("\n  ") : std::string(1, character);
  return text + "\n";
}

}  // namespace

std::string ProgramHelp() {
  std::string text =
      "graphweld optimizes ONNX models, checks that the result agrees, and measures what it gained.\n\n"
      "Usage: graphweld IN -o OUT [options]\n"
      "       graphweld COMMAND [arguments]\n\nCommands:\n";
  for (const Command& command : AllCommands()) text += Entry(command.name, command.summary, 14);
  return StrCat(
      text, Examples(AllCommands().front().examples),
      "\n'graphweld COMMAND --help' lists a command's options; 'graphweld --version' the versions.\n"
      "Exit status: 0 done, 1 a check failed, 2 wrong usage, 3 unusable input, 4 cannot write.\n");
}

std::string CommandHelp(const Command& command, const Flags& flags) {
  constexpr size_t kIndent = 32;
  std::string usage;
  std::string arguments;
  std::vector<std::string> groups;
  for (const Flag& flag : flags.all()) {
    if (flag.help.empty()) continue;
    if (SpellingsOf(flag).empty()) {
      const std::string name = flag.names + (flag.arity == Flag::Arity::kOneOrMore ? "..." : "");
      usage += flag.required ? " " + name : " [" + name + "]";
      arguments += Entry(flag.names, flag.help, kIndent);
      continue;
    }
    if (flag.required) usage += StrCat(" ", SpellingsOf(flag).front(), " ", flag.value_name);
    if (std::ranges::count(groups, flag.group) == 0) groups.push_back(flag.group);
  }
  std::string text = StrCat(command.summary, "\n\nUsage: graphweld ", command.name, usage,
                            groups.empty() ? "\n" : " [options]\n", arguments.empty() ? "" : "\n", arguments);
  for (const std::string& group : groups) {
    text += StrCat("\n", group, ":\n");
    for (const Flag& flag : flags.all()) {
      if (flag.group == group && !SpellingsOf(flag).empty() && !flag.help.empty())
        text += Entry(TermOf(flag), flag.help, kIndent);
    }
  }
  return text + Examples(command.examples);
}

std::string VersionText() {
  std::vector<std::string> targets;
  for (kernels::Target target : kernels::BuiltTargets()) {
    targets.push_back(
        StrCat(kernels::TargetName(target), kernels::IsSupported(target) ? "" : " (not on this CPU)"));
  }
  constexpr int kProtobuf = GOOGLE_PROTOBUF_VERSION;
  return StrCat("graphweld ", ProgramVersion(), "\nONNX ", onnx::LAST_RELEASE_VERSION, " (opsets ",
                kFirstOpset, " to ", kLastOpset, "), protobuf ", kProtobuf / 1000000, ".",
                kProtobuf / 1000 % 1000, ".", kProtobuf % 1000, ", Highway ", HWY_MAJOR, ".", HWY_MINOR, ".",
                HWY_PATCH, ", CLI11 ", CLI11_VERSION, ", nlohmann/json ", NLOHMANN_JSON_VERSION_MAJOR, ".",
                NLOHMANN_JSON_VERSION_MINOR, ".", NLOHMANN_JSON_VERSION_PATCH,
                "\nSIMD targets: ", Join(targets, ", "), "\n");
}

}  // namespace graphweld
