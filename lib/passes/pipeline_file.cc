// Reads a pipeline file. schemas/pipeline.schema.json describes the format.
#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <set>

#include "passes/pipeline.h"
#include "support/error.h"
#include "support/files.h"

namespace graphweld {
namespace {

using Json = nlohmann::json;

constexpr int kFormatVersion = 1;
constexpr int kMaxNesting = 16;
constexpr int64_t kMaxRounds = 1000;

Json Parse(const std::string& text) {
  std::vector<std::set<std::string>> keys;  // Of each open object.
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& item) {
    Require(depth <= kMaxNesting, "it is nested more than ", kMaxNesting, " deep");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key)
      Require(keys.back().insert(item.get<std::string>()).second, "the key ", item.dump(), " stands twice");
    return true;
  };
  try {
    return Json::parse(text, watch);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    Fail(ErrorKind::kInput, message.substr(message.find(']') + 2, 200));
  }
}

void RequireKeys(const Json& object, const std::string& where, const std::vector<std::string>& known) {
  Require(object.is_object(), where, " must be an object");
  for (const auto& [key, value] : object.items()) {
    const std::string near = NearestName(key, known);
    Require(std::ranges::find(known, key) != known.end(), where, " has the unknown key '", key, "'",
            near.empty() ? "" : StrCat("; did you mean '", near, "'?"));
  }
}

template <typename T>
void ReadNumber(const Json& object, const char* key, T low, T high, T& result) {
  if (!object.contains(key)) return;
  const Json& value = object[key];
  const double number = value.is_number() ? value.get<double>() : 0;
  Require(value.is_number() && number >= low && number <= high && static_cast<T>(number) == number, "'", key,
          "' must be ", std::is_integral_v<T> ? "an integer" : "a number", " from ", low, " to ", high);
  result = static_cast<T>(number);
}

std::vector<std::string> Names(const Json& object, const char* key) {
  const Json list = object.value(key, Json::array());
  Require(list.is_array() && std::all_of(list.begin(), list.end(), std::mem_fn(&Json::is_string)), "'", key,
          "' must be a list of strings");
  return list;
}

std::vector<PipelineStep> ReadSteps(const Json& list, const std::string& where, const Pipeline& pipeline) {
  Require(list.is_array(), where, " must be a list");
  std::vector<PipelineStep> steps;
  for (const Json& item : list) {
    const std::string here = StrCat(where, "[", steps.size(), "]");
    PipelineStep& step = steps.emplace_back();
    if (item.is_string()) {
      step.name = item;
      RequireRunnable(pipeline, step.name);
      continue;
    }
    Require(item.is_object(), here, " must be a name, or an object with 'repeat'");
    RequireKeys(item, here, {"repeat", "max_rounds"});
    step.group = ReadSteps(item.value("repeat", Json()), here + ".repeat", pipeline);
    ReadNumber<int>(item, "max_rounds", 1, kMaxRounds, step.max_rounds);
  }
  return steps;
}

void ReadOptions(const Json& object, PassOptions& options) {
  constexpr int64_t kTebibyte = int64_t{1} << 40;
  RequireKeys(object, "'options'",
              {"fold_limit_bytes", "fold_growth", "fold_allowance_bytes", "unroll_limit"});
  ReadNumber<int64_t>(object, "fold_limit_bytes", 0, kTebibyte, options.fold_limit_bytes);
  ReadNumber<double>(object, "fold_growth", 0, 1000, options.fold_growth);
  ReadNumber<int64_t>(object, "fold_allowance_bytes", 0, kTebibyte, options.fold_allowance_bytes);
  ReadNumber<int64_t>(object, "unroll_limit", 0, 1024, options.unroll_limit);
}

void Apply(const Json& file, const std::filesystem::path& folder, Pipeline& pipeline) {
  Require(file.is_object(), "a pipeline file holds one JSON object");
  int version = kFormatVersion;
  ReadNumber(file, "version", 1, 1'000'000, version);
  Require(version <= kFormatVersion, "its format, version ", version, ", needs a newer graphweld");
  RequireKeys(file, "the file",
              {"$schema", "version", "description", "level", "opset", "rules", "passes", "skip", "options"});
  if (file.contains("level")) {
    int level = 0;
    ReadNumber(file, "level", 0, 3, level);
    Pipeline standard = DefaultPipeline(level);
    pipeline.steps = std::move(standard.steps);
    pipeline.limits.exactness = standard.limits.exactness;
  }
  ReadNumber(file, "opset", kFirstOpset, kLastOpset, pipeline.opset);
  ReadOptions(file.value("options", Json::object()), pipeline.options);
  for (const std::string& name : Names(file, "rules")) {
    const std::string path = (folder / name).string();
    pipeline.options.user_rules.push_back({path, ReadTextFile(path)});
  }
  if (file.contains("passes")) pipeline.steps = ReadSteps(file["passes"], "passes", pipeline);
  Skip(pipeline, Names(file, "skip"));
}

}  // namespace

void Configure(Pipeline& pipeline, const std::string& json_text, const std::string& path) {
  NamingFile(path, [&] { Apply(Parse(json_text), std::filesystem::path(path).parent_path(), pipeline); });
}

}  // namespace graphweld
