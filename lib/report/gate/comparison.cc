#include "report/gate/comparison.h"

#include <algorithm>
#include <cmath>

#include "report/terminal.h"
#include "support/error.h"

namespace graphweld {
namespace {

std::string FigureText(Metric metric, std::optional<double> value) {
  switch (metric) {
    case Metric::kOperations:
    case Metric::kRollbacks:
      return CountText(value);
    case Metric::kFlops:
      return FlopsText(value);
    case Metric::kLatency:
      return MillisecondsText(value);
    case Metric::kOutputError:
    case Metric::kCosineDistance:
      return ErrorText(value);
    case Metric::kTopDisagreement:
      return PercentText(value);
    default:
      return BytesText(value);
  }
}

std::string WhyNotComparable(Metric metric, const ModelResult& base, const ModelResult& fresh) {
  const auto &before = base.figures[static_cast<int>(metric)],
             &after = fresh.figures[static_cast<int>(metric)];
  if (!before || !after) return "not known";
  const bool timed = metric == Metric::kLatency, planned = timed || metric == Metric::kPlannedBytes;
  const bool shaped = planned || metric == Metric::kFlops || metric == Metric::kActivationBytes;
  if (shaped && base.shapes != fresh.shapes) return "other test shapes";
  if (planned && base.machine_settings != fresh.machine_settings)
    return "another SIMD target or thread count";
  if (metric >= Metric::kOutputError && base.samples != fresh.samples) return "other samples";
  if (timed && base.hardware != fresh.hardware) return "other hardware";
  if (timed && !(before->low && after->low)) return "too few runs to tell the noise";
  return "";
}

Finding CompareFigure(Metric metric, const ModelResult& base, const ModelResult& fresh,
                      const Threshold& limit) {
  const auto &before = base.figures[static_cast<int>(metric)],
             &after = fresh.figures[static_cast<int>(metric)];
  Finding finding{std::string(NameOf(metric)), Outcome::kNotCompared};
  if (before) finding.base_value = before->value;
  if (after) finding.new_value = after->value;
  finding.base_text = FigureText(metric, finding.base_value);
  finding.new_text = FigureText(metric, finding.new_value);
  finding.remark = WhyNotComparable(metric, base, fresh);
  if (!finding.remark.empty()) return finding;

  const double growth = after->value - before->value;
  const bool noise = before->low && after->low <= before->high && before->low <= after->high &&
                     // An interval says nothing about a median that lies outside it.
                     after->value <= after->high && before->value >= before->low;
  finding.outcome = growth == 0 || noise                                   ? Outcome::kSame
                    : growth < 0                                           ? Outcome::kImproved
                    : growth <= limit.amount + limit.share * before->value ? Outcome::kTolerated
                                                                           : Outcome::kRegressed;
  if (growth == 0) return finding;
  const bool visible = before->value > 0 && std::abs(growth / before->value) >= 0.0005;
  finding.remark =
      StrCat(growth > 0 ? "+" : "-",
             visible ? PercentText(std::abs(growth) / before->value) : FigureText(metric, std::abs(growth)),
             noise ? ", within the noise" : "");
  return finding;
}

Finding CompareRanks(std::string metric, const std::string& before, const std::string& after, int gain) {
  return {std::move(metric),
          gain == 0  ? Outcome::kSame
          : gain > 0 ? Outcome::kImproved
                     : Outcome::kRegressed,
          before, after};
}

int RankOf(const std::string& verification) {
  return verification == "passed" ? 2 : verification == "failed" ? 0 : 1;
}

std::vector<Finding> CompareModel(const ModelResult* base, const ModelResult* fresh,
                                  const Thresholds& thresholds) {
  const auto state = [](const ModelResult* model) {
    return !model ? "missing" : model->error.empty() ? "done" : model->error;
  };
  const std::string before = state(base), after = state(fresh);
  if (before != "done" || after != "done") {
    // A model that is new and fails is a regression; one that failed before and still does is none.
    const int gain = after == "done" ? 1 : before == "done" || !base ? -1 : 0;
    if (!thresholds["presence"].counts) return {};
    return {CompareRanks("presence", before, after, gain)};
  }
  std::vector<Finding> findings;
  for (int i = 0; i < kMetricCount; ++i) {
    const Threshold& limit = thresholds[NameOf(static_cast<Metric>(i))];
    const bool asked_for = static_cast<Metric>(i) == Metric::kLatency;
    if (limit.counts && (base->figures[i] || fresh->figures[i] || asked_for)) {
      findings.push_back(CompareFigure(static_cast<Metric>(i), *base, *fresh, limit));
    }
  }
  if (thresholds["verification"].counts) {
    findings.push_back(CompareRanks("verification", base->verification, fresh->verification,
                                    RankOf(fresh->verification) - RankOf(base->verification)));
  }
  return findings;
}

}  // namespace

std::string_view NameOf(Outcome outcome) {
  constexpr std::string_view kNames[] = {"same", "improved", "tolerated", "regressed", "not compared"};
  return kNames[static_cast<int>(outcome)];
}

int Comparison::Count(Outcome outcome) const {
  int64_t count = 0;
  for (const ModelComparison& model : models)
    count += std::ranges::count(model.findings, outcome, &Finding::outcome);
  return static_cast<int>(count);
}

Comparison CompareResults(const Results& base, const Results& fresh, const Thresholds& thresholds) {
  Require(base.is_batch == fresh.is_batch,
          "one file is a report and the other a batch summary\nGive two of one kind.");
  if (!base.is_batch) {
    const auto& [name, result] = *fresh.models.begin();
    return {{{name, CompareModel(&base.models.begin()->second, &result, thresholds)}}};
  }
  std::map<std::string, std::pair<const ModelResult*, const ModelResult*>> pairs;
  for (const auto& [name, result] : base.models) pairs[name].first = &result;
  for (const auto& [name, result] : fresh.models) pairs[name].second = &result;
  Comparison comparison;
  for (const auto& [name, pair] : pairs) {
    comparison.models.push_back({name, CompareModel(pair.first, pair.second, thresholds)});
  }
  // A missing shard may hold only new models, which the baseline cannot miss.
  if (base.shards_covered >= base.shard_count && fresh.shards_covered < fresh.shard_count &&
      thresholds["presence"].counts) {
    comparison.models.push_back(
        {"(shards)",
         {CompareRanks("presence", "all", StrCat(fresh.shards_covered, " of ", fresh.shard_count), -1)}});
  }
  return comparison;
}

}  // namespace graphweld
