#include "jobs/precision.h"

#include <algorithm>
#include <filesystem>

#include "ops/flow/loop_limits.h"
#include "precision/lower_precision.h"
#include "precision/samples/sample_source.h"
#include "precision/structure/kept_nodes.h"
#include "report/terminal.h"
#include "support/files.h"
#include "support/json.h"
#include "verify/memory.h"

namespace graphweld {
namespace {

// A value that the flag would refuse is a fault of the file, at its path.
template <typename Read>
void ReadPrecisionKey(const Json& file, std::string_view key, const Read& read) {
  const Json* value = file.Find(key);
  try {
    if (value) read(*value);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kUsage) throw;
    value->Reject(error.what());
  }
}

void ReadPrecision(const Json& file, const std::filesystem::path& folder, PrecisionSettings& settings) {
  ReadPrecisionKey(file, "precision", [&](const Json& value) {
    settings.precision = settings.precision.value_or(PrecisionNamed(value.String()));
  });
  ReadPrecisionKey(file, "calibration_data", [&](const Json& value) {
    if (settings.calibration_folder.empty()) settings.calibration_folder = folder / value.String();
  });
  ReadPrecisionKey(file, "max_error", [&](const Json& value) {
    if (value.Number() < 0) value.Expect("a number that is not negative");
    settings.max_error = settings.max_error.value_or(value.Number());
  });
  ReadPrecisionKey(file, "keep_precision", [&](const Json& value) {
    for (const Json& name : value.Items()) settings.kept.push_back(name.String());
  });
  ReadPrecisionKey(file, "full_range", [&](const Json& value) { settings.full_range |= value.Bool(); });
  ReadPrecisionKey(file, "block_size", [&](const Json& value) {
    RequireBlockSize(value.Integer());
    settings.block_size = settings.block_size.value_or(value.Integer());
  });
}

std::string WhyUnrunnable(const Model& model, const VerifyOptions& options, const Report& report) {
  if (!report.verification.too_costly.empty()) return report.verification.too_costly;
  const double bytes = BytesToRun(WithShapes(model, report.test_shapes));
  if (bytes <= static_cast<double>(options.memory_budget)) return "";
  return StrCat("a run would take ", BytesText(bytes), ", more than --memory-budget allows");
}

}  // namespace

PrecisionSettings CompletePrecision(PrecisionSettings settings, const std::string& pipeline_file) {
  if (!pipeline_file.empty()) {
    const std::string text = ReadTextFile(pipeline_file);
    NamingFile(pipeline_file, [&] {
      ReadPrecision(*Json::Parse(text), std::filesystem::path(pipeline_file).parent_path(), settings);
    });
  }
  const bool has_samples = settings.samples || !settings.calibration_folder.empty();
  for (const auto& [is_given, flag] : {std::pair{has_samples, "--calibration-data"},
                                       {settings.max_error.has_value(), "--max-error"},
                                       {!settings.kept.empty(), "--keep-precision"},
                                       {settings.full_range, "--full-range"},
                                       {settings.block_size.has_value(), "--block-size"}}) {
    if (is_given && !settings.precision) Fail(ErrorKind::kUsage, flag, " needs --precision");
  }
  if (settings.precision == Precision::kInt8 && !has_samples) {
    Fail(ErrorKind::kUsage,
         "--precision int8 needs --calibration-data DIR, to learn the ranges of activations\n",
         "int8-dynamic and int8-weights work without samples.");
  }
  return settings;
}

std::optional<PrecisionOptions> PreparePrecision(const PrecisionSettings& settings, const Model& original,
                                                 Pipeline& pipeline, std::vector<std::string>& notes) {
  if (!settings.precision) return std::nullopt;
  PrecisionOptions options{*settings.precision, settings.samples,
                           settings.max_error,  settings.kept,
                           settings.full_range, settings.block_size.value_or(kDefaultBlockSize)};
  precision::RequireKnownNodes(original, options.kept);
  if (!options.samples && !settings.calibration_folder.empty())
    options.samples = OpenSampleFolder(settings.calibration_folder, original.graph());

  const std::string_view name = NameOf(options.precision);
  const int least = LeastOpsetFor(options.precision);
  if (pipeline.opset != 0 && pipeline.opset < least)
    Fail(ErrorKind::kUsage, "--precision ", name, " needs opset ", least, ", but --opset is ",
         pipeline.opset);
  if (pipeline.opset == 0 && original.OpsetOf() < least) {
    pipeline.opset = least;
    notes.push_back(
        StrCat("raised the opset from ", original.OpsetOf(), " to ", least, ", which ", name, " needs"));
  }
  // These suit float kernels. Integer ones are fastest for a MatMul with a constant bias, and keep images in
  // a layout that BatchNormalization does not take.
  Skip(pipeline, {"row_gemms", "pointwise_convs", "residual_bias", "channel_affine", "channel_shift",
                  "aligned_channels"});
  // These serve float kernels.
  Skip(pipeline, {"aligned_channels", "channel_affine", "channel_shift", "residual_bias"});
  return options;
}

std::string ApplyPrecision(const PrecisionOptions& precision, const VerifyOptions& options,
                           Progress& progress, Model& model, Report& report) {
  std::optional<LoopBudget> patience;  // Real samples end a model's loops, however long they take.
  if (precision.samples) patience.emplace(std::chrono::hours(24));
  const PrecisionContext context{
      options.trial.plan, options.request, precision.samples ? "" : WhyUnrunnable(model, options, report),
      [&](std::string_view activity, int64_t done, int64_t total) { progress.Show(activity, done, total); }};
  PrecisionOutcome outcome = LowerPrecision(std::move(model), precision, context);
  model = std::move(outcome.model);
  std::ranges::move(outcome.left_out, std::back_inserter(report.failures));
  std::ranges::move(outcome.notes, std::back_inserter(report.notes));
  report.precision = std::move(outcome.report);

  const int64_t unchecked = std::ranges::count_if(report.precision->layers, [](const LayerReport& layer) {
    return layer.precision != Precision::kFloat32 && !layer.error;
  });
  Verification& verification = report.verification;
  if (unchecked == 0 || verification.status != VerificationStatus::kPassed) return outcome.refusal;
  if (report.precision->outputs.empty()) {
    verification.status = VerificationStatus::kUnverified;
    verification.reason = "the lowered layers could not be run";
  } else {
    verification.notes.push_back(StrCat("no sample reached ", unchecked, " of the lowered layers"));
  }
  return outcome.refusal;
}

}  // namespace graphweld
