#include "parser.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <filesystem>
#include <utility>

#include "help.h"
#include "report/terminal.h"
#include "support/error.h"

namespace graphweld {
namespace {

Action Printing(std::string text) {
  return [text = std::move(text)] {
    Print(text);
    return kExitDone;
  };
}

std::string DidYouMean(const std::string& word, const std::vector<std::string>& candidates) {
  const std::string nearest = NearestName(word, candidates);
  return nearest.empty() ? "" : StrCat("; did you mean '", nearest, "'?");
}

// Removes the command's name from `words`. Null when they start with a file or a flag instead.
const Command* TakeCommand(std::vector<std::string>& words) {
  const std::string word = words.front();
  std::vector<std::string> names;
  for (const Command& command : AllCommands()) {
    if (command.name == word) {
      words.erase(words.begin());
      return &command;
    }
    names.emplace_back(command.name);
  }
  std::error_code ignored;
  const bool file_or_flag = word.starts_with('-') || word.find_first_of("./") != std::string::npos ||
                            std::filesystem::exists(word, ignored);
  if (!file_or_flag && (words.size() == 1 || !NearestName(word, names).empty())) {
    Fail(ErrorKind::kUsage, "unknown command '", word, "'", DidYouMean(word, names),
         "\nSee 'graphweld --help'.");
  }
  return nullptr;
}

// `--input-shape a:1 b:2 model.onnx` becomes `--input-shape a:1 --input-shape b:2 model.onnx`.
std::vector<std::string> RepeatContinuedFlags(const std::vector<std::string>& words, const Flags& flags) {
  std::vector<std::string> result;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& name = words[i];
    result.push_back(name);
    const auto flag = std::ranges::find_if(flags.all(), [&](const Flag& candidate) {
      return candidate.continues && std::ranges::count(SpellingsOf(candidate), name) > 0;
    });
    if (flag == flags.all().end() || i + 1 == words.size()) continue;
    result.push_back(words[++i]);
    while (i + 1 < words.size() && !words[i + 1].starts_with('-') && flag->continues(words[i + 1])) {
      result.push_back(name);
      result.push_back(words[++i]);
    }
  }
  return result;
}

void AddFlag(CLI::App& parser, const Flag& flag) {
  const auto take = [&flag](const std::string& value) {
    try {
      flag.take(value);
    } catch (const Error& error) {
      Fail(error.kind(), flag.names, ": ", error.what());
    }
  };
  if (flag.arity == Flag::Arity::kNone) {
    parser.add_flag_callback(flag.names, [take] { take(""); })->disable_flag_override();
    return;
  }
  CLI::Option* option = parser.add_option(flag.names, [take](const CLI::results_t& values) {
    std::ranges::for_each(values, take);
    return true;
  });
  const bool many = flag.arity == Flag::Arity::kOneOrMore || flag.arity == Flag::Arity::kAny;
  const bool may_stand_alone = flag.arity == Flag::Arity::kOptional || flag.arity == Flag::Arity::kAny;
  option->type_name(flag.value_name)->required(flag.required);
  option->expected(may_stand_alone ? 0 : 1, many ? -1 : 1)->allow_extra_args(many);
  if (many || flag.repeatable) option->take_all();
}

[[noreturn]] void RefuseWord(const std::string& word, const Flags& flags, const std::string& advice) {
  if (!word.starts_with('-')) Fail(ErrorKind::kUsage, "unexpected argument '", word, "'", advice);
  std::vector<std::string> spellings;
  for (const Flag& flag : flags.all()) std::ranges::move(SpellingsOf(flag), std::back_inserter(spellings));
  const std::string name = word.substr(0, word.find('='));
  Fail(ErrorKind::kUsage, "unknown option '", name, "'", DidYouMean(name, spellings), advice);
}

}  // namespace

void ParseFlags(const Flags& flags, std::vector<std::string> words, const std::string& advice) {
  CLI::App parser;
  parser.set_help_flag();
  parser.allow_extras();
  for (const Flag& flag : flags.all()) AddFlag(parser, flag);
  words = RepeatContinuedFlags(words, flags);
  std::ranges::reverse(words);
  std::string fault;
  try {
    parser.parse(words);
  } catch (const CLI::ParseError& error) {
    fault = error.what();
  }
  // A misspelt flag is the likelier cause of whatever else is wrong.
  for (const std::string& word : parser.remaining()) {
    if (word != "--") RefuseWord(word, flags, advice);
  }
  if (!fault.empty()) Fail(ErrorKind::kUsage, fault, advice);
}

std::vector<std::string> SpellingsOf(const Flag& flag) {
  return flag.names.starts_with('-') ? CLI::detail::split(flag.names, ',') : std::vector<std::string>();
}

Action ParseCommandLine(std::vector<std::string> words) {
  if (words.empty()) {
    Fail(ErrorKind::kUsage, "no model given\nUsage: graphweld IN -o OUT\nSee 'graphweld --help'.");
  }
  if (std::ranges::count(words, "--version") + std::ranges::count(words, "-v") > 0)
    return Printing(VersionText());
  if (words.front() == "help") {
    words.erase(words.begin());
    words.emplace_back("--help");
  }
  const Command* named = TakeCommand(words);
  const Command& command = named ? *named : AllCommands().front();
  Flags flags;
  Action action = command.define(flags);
  if (std::ranges::count(words, "--help") + std::ranges::count(words, "-h") > 0) {
    return Printing(named ? CommandHelp(command, flags) : ProgramHelp());
  }
  ParseFlags(flags, std::move(words), StrCat("\nSee 'graphweld ", command.name, " --help'."));
  return action;
}

}  // namespace graphweld
