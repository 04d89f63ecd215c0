#include "options.h"

#include <algorithm>
#include <string_view>

#include "familiar_options.h"
#include "passes/convert/interface.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Arity = Flag::Arity;

bool LooksLikeShape(std::string_view word) {
  const size_t colon = word.rfind(':');
  return colon != std::string_view::npos &&
         word.find_first_not_of("0123456789,-", colon + 1) == std::string_view::npos;
}

// What a size of 0 or -1 stands for.
enum class OpenSize {
  kNone,       // 0 is an empty axis, and -1 an error.
  kKept,       // The axis stays as it is declared, as in onnxsim's --overwrite-input-shape.
  kOneSample,  // On the first axis it is 1, and on others an error, as in onnxsim's --test-input-shape.
};

int64_t ParseSize(std::string_view text, OpenSize open, bool is_first) {
  const bool may_be_open = open == OpenSize::kKept || (open == OpenSize::kOneSample && is_first);
  const int64_t size = ParseInteger(text, may_be_open ? -1 : open == OpenSize::kNone ? 0 : 1, kMaxDimension);
  if (size > 0 || !may_be_open) return size;
  return open == OpenSize::kKept ? kKeptDimension : 1;
}

// "NAME:1,3,224,224", split at the last colon. "NAME:" is a scalar, and "1,3" is for the only input.
void TakeShape(const std::string& text, OpenSize open, NamedShapes& shapes) {
  const size_t colon = text.rfind(':');
  const std::string name = colon == std::string::npos ? "" : text.substr(0, colon);
  const std::string_view sizes = std::string_view(text).substr(colon + 1);
  if (sizes.find_first_not_of(open == OpenSize::kNone ? "0123456789," : "0123456789,-") !=
          std::string_view::npos ||
      text.empty()) {
    Fail(ErrorKind::kUsage, "'", text, "' is not a shape such as NAME:1,3,224,224");
  }
  Dims dims;
  for (size_t begin = 0; !sizes.empty() && begin <= sizes.size();) {
    const size_t end = std::min(sizes.find(',', begin), sizes.size());
    dims.push_back(ParseSize(sizes.substr(begin, end - begin), open, dims.empty()));
    begin = end + 1;
  }
  const auto [entry, is_new] = shapes.try_emplace(name, dims);
  if (!is_new && entry->second != dims) Fail(ErrorKind::kUsage, "'", name, "' is given two shapes");
}

void AddShapeFlag(Flags& flags, std::string names, NamedShapes& shapes, std::string help,
                  OpenSize open = OpenSize::kNone) {
  Flag& flag = flags.Custom(std::move(names), "NAME:D,D", Arity::kOne, std::move(help),
                            [&shapes, open](const std::string& text) { TakeShape(text, open, shapes); });
  flag.repeatable = true;
  flag.continues = LooksLikeShape;
}

kernels::Target ParseTarget(const std::string& text) {
  const std::optional<kernels::Target> target = kernels::TargetNamed(text);
  if (target && kernels::IsSupported(*target)) return *target;
  std::vector<std::string> names;
  for (kernels::Target supported : kernels::SupportedTargets()) names.emplace_back(TargetName(supported));
  Fail(ErrorKind::kUsage, "'", text, target ? "' does not run here" : "' is not a SIMD target",
       "; choose from ", Join(names, ", "));
}

}  // namespace

void AddLevelFlag(Flags& flags, std::optional<int>& level) {
  flags
      .Custom("-O,--level", "N", Arity::kOne,
              "0 none, 1 exact rewrites, 2 also those that change rounding (default), 3 also relaxed ones",
              [&level](const std::string& text) { level = static_cast<int>(ParseInteger(text, 0, 3)); })
      .repeatable = true;
}

void AddRulesFlag(Flags& flags, std::vector<std::string>& files) {
  flags
      .Custom("--rules", "FILE", Arity::kOne, "Add the rules in this file",
              [&files](const std::string& path) { files.push_back(path); })
      .repeatable = true;
}

void AddRunsFlag(Flags& flags, int& runs) {
  flags.Integer("--runs", runs, 1, 10'000'000, "Timed runs (default: as many as fit a short time)");
}

void AddPipelineFlags(Flags& flags, PipelineSettings& settings) {
  flags.Group("Rewrites");
  AddLevelFlag(flags, settings.level);
  flags.List("--passes", "A,B", settings.passes, "Run only these passes and rules");
  flags.List("--skip", "A,B", settings.skip,
             "Leave out these passes and rules; as no_ops:Dropout, at one operator only");
  flags.Text("--config", "FILE", settings.config_file, "A pipeline in JSON: order, options, repeat groups");
  AddRulesFlag(flags, settings.rule_files);
  flags.Integer("--opset,--target-opset", settings.opset, kFirstOpset, kLastOpset,
                "Raise the opset, and use the fused standard operators that it allows");
  flags.Custom("--fold-limit,--size-threshold", "SIZE", Arity::kOne,
               "The most by which folding may grow the model (default 3%, and 64MB for one node)",
               [&settings](const std::string& text) { settings.fold_limit_bytes = ParseByteSize(text); });
  AddFamiliarPipelineFlags(flags, settings);
}

void AddInterfaceFlags(Flags& flags, InterfaceSettings& settings) {
  flags.Group("The model's interface");
  AddShapeFlag(flags, "--input-shape,--input-shapes", settings.input_shapes, "Fix an input's shape");
  AddShapeFlag(flags, "--overwrite-input-shape", settings.input_shapes,
               "The same, but 0 or -1 leaves an axis as it is", OpenSize::kKept);
  const auto take_dimension = [&settings](const std::string& text) {
    const size_t equals = text.rfind('=');
    if (equals == 0 || equals == std::string::npos) {
      Fail(ErrorKind::kUsage, "'", text, "' is not a size such as batch=1");
    }
    settings.dimensions.emplace_back(text.substr(0, equals),
                                     ParseInteger(text.substr(equals + 1), 0, kMaxDimension));
  };
  Flag& dimension = flags.Custom("--dim", "NAME=N", Arity::kOne, "Fix a named dimension", take_dimension);
  dimension.repeatable = true;
  dimension.continues = [](std::string_view word) {
    const size_t equals = word.rfind('=');
    return equals != word.npos && word.find_first_not_of("0123456789", equals + 1) == word.npos;
  };
  flags.Words("--inputs", "NAME", settings.inputs, "Cut the graph: these tensors become the inputs");
  flags.Words("--outputs", "NAME", settings.outputs, "Cut the graph: these tensors become the outputs");
  flags.Words("--unused-output", "NAME", settings.unused_outputs, "Drop these outputs");
  flags.Switch("--freeze-defaults", settings.freeze_defaults,
               "Initializers that are also inputs become constants");
}

void AddInputFlags(Flags& flags, InputSettings& settings) {
  flags.Group("Test inputs");
  AddShapeFlag(flags, "--test-shape", settings.shapes,
               "An input's shape in test runs; the model keeps its own");
  AddShapeFlag(flags, "--test-input-shape", settings.shapes, "The same, but a first size of 0 or -1 is 1",
               OpenSize::kOneSample);
  flags.Text("--input-data", "DIR", settings.data_folder, "Your own inputs, as input_K.pb or NAME.npy");
  flags.Custom("--seed", "N", Arity::kOne, "Of the generated inputs (default 0)",
               [&settings](const std::string& text) { settings.seed = ParseInteger(text, 0); });
}

void AddMachineFlags(Flags& flags, MachineSettings& settings) {
  flags.Group("Execution");
  flags.Integer("--threads", settings.threads, 1, 1024, "Threads (default: one for each core)");
  flags.Custom("--target", "NAME", Arity::kOne,
               "The SIMD target (default: the best; see 'graphweld targets')",
               [&settings](const std::string& text) { settings.target = ParseTarget(text); });
}

void AddCheckFlags(Flags& flags, CheckSettings& settings) {
  flags.Group("Verification");
  flags.Number("--rtol", settings.rtol,
               "The error allowed, as a share of an output's largest magnitude (default: by element type)");
  flags.Number("--atol", settings.atol,
               "The absolute error allowed on top of that (default: by element type)");
  flags.Custom("--memory-budget", "SIZE", Arity::kOne,
               "The most that running a model may take (default: half of the memory available)",
               [&settings](const std::string& text) { settings.memory_budget = ParseByteSize(text); });
}

void AddOutputFlags(Flags& flags, OutputSettings& settings) {
  flags.Group("Output");
  flags.Text("--report", "FILE", settings.report_file, "Write the report in JSON here; '-' is stdout");
  flags.Switch("-q,--quiet", settings.quiet, "Print only warnings and errors");
}

}  // namespace graphweld
