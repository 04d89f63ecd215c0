#include "report/gate/results.h"

#include <algorithm>
#include <charconv>

#include "report/gate/batch_summary.h"
#include "support/files.h"
#include "support/json.h"

namespace graphweld {
namespace {

// Null when the object is, or when the member is missing or null.
const Json* Given(const Json* object, std::string_view key) {
  const Json* member = object ? object->Find(key) : nullptr;
  return member && !member->Is(Json::Kind::kNull) ? member : nullptr;
}

std::optional<Measurement> Figure(const Json* object, std::string_view key) {
  const Json* number = Given(object, key);
  if (!number) return std::nullopt;
  Measurement figure{number->Number()};
  if (const Json* interval = Given(object, StrCat(key, "_interval"))) {
    if (interval->Items().size() != 2) interval->Expect("two numbers");
    figure.low = interval->Items()[0].Number();
    figure.high = interval->Items()[1].Number();
  }
  return figure;
}

// The same however a tool has rewritten it: with members in another order, 4.0 for 4, or a list of one as its
// item.
std::string TextOf(const Json* json) {
  if (!json) return "";
  if (json->Is(Json::Kind::kNumber)) {
    char digits[32];
    return {digits, std::to_chars(digits, std::end(digits), json->Number()).ptr};
  }
  std::vector<std::string> members;
  if (json->Is(Json::Kind::kArray)) {
    for (const Json& item : json->Items()) members.push_back(TextOf(&item));
    return Join(members, ",");
  }
  if (!json->Is(Json::Kind::kObject)) return json->Print();
  for (const Json& member : json->Members()) members.push_back(StrCat(member.key(), ":", TextOf(&member)));
  std::ranges::sort(members);
  return Join(members, " ");
}

// The main job's fused variant, or the first of any other command.
const Json* TimedVariant(const Json& report) {
  const Json* variants = Given(&report, "variants");
  if (!variants || variants->Items().empty()) return nullptr;
  for (const Json& variant : variants->Items()) {
    if (variant.At("variant_id").String() == "fused") return &variant;
  }
  return variants->Items().data();
}

// Each is that of the output where it is worst.
void ReadOutputErrors(const Json& precision, ModelResult& result) {
  const auto note = [&](Metric metric, double value) {
    result[metric] = {std::max(value, result[metric].value_or(Measurement()).value)};
  };
  for (const Json& output : precision.At("outputs").Items()) {
    if (const auto error = Figure(&output, "relative_error")) note(Metric::kOutputError, error->value);
    if (const auto cosine = Figure(&output, "cosine")) note(Metric::kCosineDistance, 1 - cosine->value);
    if (const auto share = Figure(&output, "top_agreement")) note(Metric::kTopDisagreement, 1 - share->value);
  }
  result.samples = TextOf(Given(Given(&precision, "samples"), "source"));
}

ModelResult ResultOf(const Json& report) {
  ModelResult result;
  const Json* variant = TimedVariant(report);
  const Json* profile = Given(variant, "performance_profile");
  result[Metric::kOperations] = Figure(&report, "optimized_operations");
  result[Metric::kFlops] = Figure(&report, "optimized_flops");
  result[Metric::kActivationBytes] = Figure(&report, "optimized_peak_activation_bytes");
  result[Metric::kPlannedBytes] = Figure(Given(&report, "compilation"), "estimated_memory_bytes");
  result[Metric::kFileBytes] = Figure(&report, "optimized_file_bytes");
  result[Metric::kRollbacks] = {static_cast<double>(report.At("failed_optimizations").Items().size())};
  result[Metric::kLatency] = Figure(profile, "median_ms");
  result.verification = report.At("verification").At("status").String();
  result.shapes = TextOf(Given(&report, "test_shapes"));
  result.machine_settings = TextOf(Given(variant, "target")) + TextOf(Given(profile, "threads"));
  result.hardware = TextOf(Given(profile, "hardware"));
  if (const Json* precision = Given(&report, "precision")) ReadOutputErrors(*precision, result);
  return result;
}

}  // namespace

Results ReadResults(const std::string& path) {
  const std::string text = ReadTextFile(path);
  return NamingFile(path, [&] {
    const auto json = Json::Parse(text);
    Require(json->Find("schema_version"), "this is neither a graphweld report nor a batch summary");
    Results results{.is_batch = json->Find("models") != nullptr};
    json->RequireVersion("schema_version", results.is_batch ? kSummaryVersion : kReportVersion);
    if (!results.is_batch) {
      results.models[json->At("original_graph").String()] = ResultOf(*json);
      return results;
    }
    results.shard_count = json->At("shard_count").Integer();
    results.shards_covered = std::ssize(json->At("shards").Items());
    std::map<std::string, int> uses;  // Names that differ only in bytes that are no UTF-8 are equal here.
    for (const Json& entry : json->At("models").Items()) {
      const bool done = entry.At("status").String() == "done";
      const std::string& name = entry.At("model").String();
      const int use = ++uses[name];
      results.models[use == 1 ? name : StrCat(name, " (", use, ")")] =
          done ? ResultOf(entry.At("report")) : ModelResult{.error = entry.At("status").String()};
    }
    return results;
  });
}

}  // namespace graphweld
