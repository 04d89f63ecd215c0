// Reads a pipeline file. schemas/pipeline.schema.json describes the format.
#include <filesystem>

#include "passes/pipeline/pipeline.h"
#include "passes/presets/presets.h"
#include "support/files.h"
#include "support/json.h"

namespace graphweld {
namespace {

using Keys = std::vector<std::string>;

constexpr int kFormatVersion = 1;
constexpr int kMaxNesting = 8;  // Of repeat groups, whose rounds multiply.
constexpr int kMaxRounds = 1000;

template <typename T>
void ReadNumber(const Json& object, const char* key, T low, T high, T& result) {
  const Json* value = object.Find(key);
  if (!value) return;
  const double number = value->Number();
  if (number < low || number > high || static_cast<T>(number) != number) {
    value->Expect(StrCat(std::is_integral_v<T> ? "an integer" : "a number", " from ", low, " to ", high));
  }
  result = static_cast<T>(number);
}

std::vector<std::string> Names(const Json& object, const char* key) {
  std::vector<std::string> names;
  if (const Json* list = object.Find(key)) {
    for (const Json& name : list->Items()) names.push_back(name.String());
  }
  return names;
}

std::vector<PipelineStep> ReadSteps(const Json& list, const Pipeline& pipeline, int depth) {
  Require(depth <= kMaxNesting, "groups are nested more than ", kMaxNesting, " deep");
  std::vector<PipelineStep> steps;
  for (const Json& item : list.Items()) {
    PipelineStep& step = steps.emplace_back();
    if (item.Is(Json::Kind::kString)) {
      step.name = item.String();
      RequireRunnable(pipeline, step.name);
      continue;
    }
    if (!item.Is(Json::Kind::kObject)) item.Expect("a name, or an object with \"repeat\"");
    item.AllowOnly(Keys{"repeat", "max_rounds"});
    step.group = ReadSteps(item.At("repeat"), pipeline, depth + 1);
    ReadNumber(item, "max_rounds", 1, kMaxRounds, step.max_rounds);
  }
  return steps;
}

void ReadOptions(const Json& object, PassOptions& options) {
  constexpr int64_t kTebibyte = int64_t{1} << 40;
  object.AllowOnly(Keys{"fold_limit_bytes", "fold_growth", "fold_allowance_bytes", "unroll_limit"});
  ReadNumber<int64_t>(object, "fold_limit_bytes", 0, kTebibyte, options.fold_limit_bytes);
  if (options.fold_limit_bytes > kDefaultFoldLimitBytes) options.fold_total_bytes = options.fold_limit_bytes;
  ReadNumber<double>(object, "fold_growth", 0, 1000, options.fold_growth);
  ReadNumber<int64_t>(object, "fold_allowance_bytes", 0, kTebibyte, options.fold_allowance_bytes);
  ReadNumber<int64_t>(object, "unroll_limit", 0, 1024, options.unroll_limit);
}

RequestedAxis ReadAxis(const Json& item) {
  if (item.Is(Json::Kind::kString) && !item.String().empty()) return {kOpenDimension, item.String()};
  if (!item.IsInteger() || item.Integer() < -1 || item.Integer() > kMaxDimension)
    item.Expect("a size, -1 or a name");
  return {item.Integer() < 0 ? kOpenDimension : item.Integer()};
}

void ReadEdits(const Json& file, Pipeline& pipeline) {
  if (const Json* opset = file.Find("opset"); opset && opset->Is(Json::Kind::kString)) {
    if (opset->String() != "latest") opset->Expect("an integer or \"latest\"");
    pipeline.opset = kLastOpset;
  } else {
    ReadNumber(file, "opset", kFirstOpset, kLastOpset, pipeline.opset);
  }
  if (const Json* standard = file.Find("standard_operators")) pipeline.standard_operators = standard->Bool();
  if (const Json* freeze = file.Find("freeze_defaults")) pipeline.freezes_defaults = freeze->Bool();
  if (const Json* one_file = file.Find("no_external_data")) pipeline.no_external_data = one_file->Bool();
  if (const Json* shapes = file.Find("input_shape")) {
    for (const Json& input : shapes->Members()) {
      RequestedShape& shape = pipeline.input_shapes[input.key()];
      for (const Json& item : input.Items()) shape.push_back(ReadAxis(item));
    }
  }
  if (const Json* names = file.Find("rename")) {
    for (const Json& name : names->Members()) pipeline.new_names[name.key()] = name.String();
  }
}

// The main job reads the last row.
// clang-format off
const Keys kFileKeys = {
    "$schema", "version", "description", "preset", "level", "rules", "passes", "finish_with", "skip", "options",
    "opset", "freeze_defaults", "input_shape", "rename", "no_external_data", "standard_operators",
    "precision", "calibration_data", "max_error", "keep_precision", "full_range", "block_size"};
// clang-format on

void Apply(const Json& file, const std::filesystem::path& folder, Pipeline& pipeline) {
  if (file.Find("version")) file.RequireVersion("version", kFormatVersion);
  file.AllowOnly(kFileKeys);
  if (const Json* preset = file.Find("preset")) ApplyPreset(pipeline, preset->String());
  if (file.Find("level")) {
    int level = 0;
    ReadNumber(file, "level", 0, 3, level);
    Pipeline standard = DefaultPipeline(level);
    pipeline.steps = std::move(standard.steps);
    pipeline.limits.exactness = standard.limits.exactness;
  }
  ReadEdits(file, pipeline);
  if (const Json* options = file.Find("options")) ReadOptions(*options, pipeline.options);
  for (const std::string& name : Names(file, "rules")) {
    const std::string path = (folder / name).string();
    pipeline.options.user_rules.push_back({path, ReadTextFile(path)});
  }
  if (const Json* passes = file.Find("passes")) pipeline.steps = ReadSteps(*passes, pipeline, 0);
  for (const std::string& name : Names(file, "finish_with")) {
    RequireRunnable(pipeline, name);
    pipeline.steps.push_back({name});
  }
  Skip(pipeline, Names(file, "skip"));
}

}  // namespace

void Configure(Pipeline& pipeline, const std::string& json_text, const std::string& path) {
  NamingFile(path,
             [&] { Apply(*Json::Parse(json_text), std::filesystem::path(path).parent_path(), pipeline); });
}

}  // namespace graphweld
