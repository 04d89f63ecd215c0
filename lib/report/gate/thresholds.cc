#include "report/gate/thresholds.h"

#include <charconv>
#include <cmath>

#include "support/files.h"
#include "support/json.h"

namespace graphweld {
namespace {

constexpr int kThresholdsVersion = 1;
// Two runs that are not interleaved differ by this much on a shared machine.
constexpr double kDefaultLatencyShare = 0.25;
// Another CPU sums in another order, which tips some weights and activations to the other side.
constexpr double kDefaultErrorShare = 0.05, kDefaultDisagreement = 0.01;

}  // namespace

std::string_view NameOf(Metric metric) {
  constexpr std::string_view kNames[kMetricCount] = {
      "operations", "flops",   "activation_bytes", "planned_bytes",   "file_bytes",
      "rollbacks",  "latency", "output_error",     "cosine_distance", "top_disagreement"};
  return kNames[static_cast<int>(metric)];
}

Thresholds::Thresholds() : limits_{{"verification", {}}, {"presence", {}}} {
  for (int i = 0; i < kMetricCount; ++i) limits_.try_emplace(std::string(NameOf(static_cast<Metric>(i))));
  limits_["latency"] = {false, kDefaultLatencyShare};
  limits_["output_error"].share = kDefaultErrorShare;
  limits_["cosine_distance"].share = 2 * kDefaultErrorShare;  // It grows with the square of the error.
  limits_["top_disagreement"].amount = kDefaultDisagreement;
}

void Thresholds::Set(const std::string& name, const std::string& limit) {
  if (!limits_.contains(name)) {
    std::vector<std::string> names;
    for (const auto& entry : limits_) names.push_back(entry.first);
    const std::string nearest = NearestName(name, names);
    Fail(ErrorKind::kUsage, "unknown metric '", name, "'",
         nearest.empty() ? "\nThe metrics are " + Join(names, ", ") : "; did you mean '" + nearest + "'?");
  }
  if (limit == "off") {
    limits_[name].counts = false;
    return;
  }
  if (name == "verification" || name == "presence") Fail(ErrorKind::kUsage, name, " can only be 'off'");
  const bool is_share = limit.ends_with('%');
  const char* end = limit.data() + limit.size() - is_share;
  double number = 0;
  const auto [rest, error] = std::from_chars(limit.data(), end, number);
  if (error != std::errc() || rest != end || !std::isfinite(number) || number < 0) {
    Fail(ErrorKind::kUsage, "'", limit, "' is not a limit such as 5%, 100 or off");
  }
  limits_[name] = {true, is_share ? number / 100 : 0, is_share ? 0 : number};
}

void Thresholds::Load(const std::string& path) {
  const std::string text = ReadTextFile(path);
  NamingFile(path, [&] {
    const auto json = Json::Parse(text);
    json->AllowOnly(std::vector<std::string>{"$schema", "format_version", "thresholds"});
    json->RequireVersion("format_version", kThresholdsVersion);
    for (const Json& limit : json->At("thresholds").Members()) {
      try {
        Set(limit.key(), limit.text());
      } catch (const Error& error) {
        limit.Reject(error.what());
      }
    }
  });
}

}  // namespace graphweld
