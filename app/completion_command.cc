#include <algorithm>
#include <memory>

#include "commands.h"
#include "kernels/target.h"
#include "parser.h"
#include "passes/pipeline/pass.h"
#include "report/terminal.h"
#include "support/error.h"

namespace graphweld {
namespace {

std::string FlagsOf(const Command& command) {
  Flags flags;
  const Action owner = command.define(flags);
  std::vector<std::string> spellings = {"--help"};
  for (const Flag& flag : flags.all()) {
    if (!flag.help.empty()) std::ranges::move(SpellingsOf(flag), std::back_inserter(spellings));
  }
  return Join(spellings, " ");
}

std::string BashScript() {
  std::vector<std::string> commands, passes, targets;
  std::string cases;
  for (const Command& command : AllCommands()) {
    commands.emplace_back(command.name);
    cases += StrCat("      ", command.name, ") words='", FlagsOf(command), "' ;;\n");
  }
  for (const Pass& pass : AllPasses()) passes.emplace_back(pass.name);
  for (const kernels::Target target : kernels::BuiltTargets()) targets.emplace_back(TargetName(target));
  return StrCat(R"(_graphweld() {
  local word=${COMP_WORDS[COMP_CWORD]} before=${COMP_WORDS[COMP_CWORD-1]} words= prefix=
  if [[ $before == --passes || $before == --skip ]]; then
    words=')",
                Join(passes, " "), R"('
    prefix=${word%"${word##*,}"} word=${word##*,}
  elif [[ $before == --target ]]; then
    words=')",
                Join(targets, " "), R"('
  elif [[ $word == -* ]]; then
    case ${COMP_WORDS[1]} in
)",
                cases, "      *) words='--version ", FlagsOf(AllCommands().front()), R"(' ;;
    esac
  elif ((COMP_CWORD == 1)); then
    words=')",
                Join(commands, " "), R"('
  fi
  mapfile -t COMPREPLY < <(
    compgen -P "$prefix" -W "$words" -- "$word"
    if ((COMP_CWORD == 1)); then compgen -f -- "$word"; fi
  )
}
complete -o default -o filenames -F _graphweld graphweld
)");
}

Action Define(Flags& flags) {
  const auto shell = std::make_shared<std::string>("bash");
  flags.Positional("SHELL", *shell, "bash, the default and the only one").required = false;
  return [shell] {
    if (*shell != "bash")
      Fail(ErrorKind::kUsage, "there is completion for bash only, not for '", *shell, "'");
    Print(BashScript());
    return kExitDone;
  };
}

}  // namespace

Command CompletionCommand() {
  return {"completion", "Print the script for bash completion", "source <(graphweld completion bash)",
          Define};
}

}  // namespace graphweld
