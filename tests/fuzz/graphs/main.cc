// random_graphs check FIRST COUNT         checks the graphs of these seeds; exit 1 on a fault
// random_graphs damage FIRST COUNT [FILE]  the same graphs, damaged, may be refused but must not crash; FILE
// gets the last random_graphs replay FOLDER             checks each stored graph with many seeds
// random_graphs show SEED                 prints a graph, cut down to its fault if it has one
// random_graphs save FIRST COUNT FOLDER   writes a folder for each, for scripts/differential.py
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "formats/model_file.h"
#include "fuzz/graphs/alarms.h"
#include "fuzz/graphs/checks.h"
#include "passes/rules/rule_passes.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

constexpr unsigned kSecondsPerGraph = 60;

constexpr uint64_t kReplays = 12;

char last_words[64];

void NameSeedAndDie(int signal) {
  static_cast<void>(!write(STDOUT_FILENO, last_words, std::char_traits<char>::length(last_words)));
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

void Print(const std::string& line) {
  std::puts(line.c_str());
  std::fflush(stdout);
}

int CountFaults(uint64_t first, uint64_t count, const std::function<std::string(uint64_t seed)>& find_fault) {
  for (const int signal : {SIGSEGV, SIGABRT, SIGFPE, SIGBUS, SIGALRM}) std::signal(signal, NameSeedAndDie);
  int faults = 0;
  for (uint64_t seed = first; seed < first + count; ++seed) {
    std::snprintf(last_words, sizeof last_words, "seed %s: crashed or hung\n", StrCat(seed).c_str());
    alarm(kSecondsPerGraph);
    std::string fault;
    try {
      fault = find_fault(seed);
    } catch (const std::exception& error) {
      fault = StrCat("exception: ", error.what());
    }
    if (!fault.empty()) Print(StrCat("seed ", seed, ": ", fault));
    faults += !fault.empty();
  }
  return faults;
}

int CheckDamaged(uint64_t first, uint64_t count, const std::string& path) {
  const int faults = CountFaults(
      first, count, [&](uint64_t seed) { return FindFaultWhenDamaged(GenerateGraph(seed), seed, path); });
  Print(StrCat(count, " damaged graphs, ", faults, " faults"));
  return faults > 0;
}

int Check(uint64_t first, uint64_t count) {
  Tally tally;
  const int faults =
      CountFaults(first, count, [&](uint64_t seed) { return FindFault(GenerateGraph(seed), seed, tally); });
  std::vector<std::string> idle;
  for (const RuleSummary& rule : ListRules({})) {
    if (!tally.rewrites.contains(rule.name)) idle.push_back(rule.name);
  }
  Print(StrCat(tally.rewrites.size(),
               " passes and rules fired; these rules did not: ", graphweld::Join(idle, " ")));
  Print(StrCat(count, " graphs, ", tally.comparisons, " comparisons, ", tally.excused, " ill-conditioned, ",
               faults, " faults"));
  return faults > 0;
}

int CheckAlarms(uint64_t first, uint64_t count) {
  const int alarms =
      CountFaults(first, count, [](uint64_t seed) { return FindAlarm(GenerateGraph(seed), seed); });
  Print(StrCat(count, " verified graphs, ", alarms, " alarms"));
  return alarms > 0;
}

int Replay(const std::string& folder) {
  int faults = 0;
  for (const auto& file : std::filesystem::directory_iterator(folder)) {
    Tally tally;
    std::string fault;
    for (uint64_t seed = 0; seed < kReplays && fault.empty(); ++seed) {
      fault = FindFault(WithRandomInputs(LoadModel(file.path()), seed), seed, tally);
    }
    if (fault.empty() && tally.comparisons == tally.excused) fault = "nothing was compared";
    if (!fault.empty()) Print(StrCat(file.path().string(), ": ", fault));
    faults += !fault.empty();
  }
  return faults > 0;
}

int Main(const std::vector<std::string>& words) {
  const auto number = [&](int index) { return std::stoull(words[index]); };
  if (words.size() == 3 && words[0] == "check") return Check(number(1), number(2));
  if (words.size() >= 3 && words[0] == "damage")
    return CheckDamaged(number(1), number(2), words.size() > 3 ? words[3] : "");
  if (words.size() == 3 && words[0] == "verify") return CheckAlarms(number(1), number(2));
  if (words.size() == 2 && words[0] == "replay") return Replay(words[1]);
  if (words.size() == 2 && words[0] == "show") {
    const RandomGraph graph = Shrunk(GenerateGraph(number(1)), number(1));
    Tally tally;
    Print(ModelText(graph.model));
    Print(FindFault(graph, number(1), tally));
    return 0;
  }
  if (words.size() == 4 && words[0] == "save") {
    for (uint64_t seed = number(1); seed < number(1) + number(2); ++seed)
      SaveCase(GenerateGraph(seed), seed, StrCat(words[3], "/", seed));
    return 0;
  }
  Print(
      "usage: random_graphs check FIRST COUNT | verify FIRST COUNT | damage FIRST COUNT [FILE] | replay "
      "FOLDER | show SEED | save "
      "FIRST COUNT FOLDER");
  return 2;
}

}  // namespace
}  // namespace graphweld::fuzz

int main(int argc, char** argv) { return graphweld::fuzz::Main({argv + 1, argv + argc}); }
