#include "options.h"

#include <algorithm>
#include <cctype>
#include <string_view>

#include "familiar_options.h"
#include "passes/convert/interface.h"
#include "support/error.h"

namespace graphweld {
namespace {

using Arity = Flag::Arity;

bool IsNumeral(std::string_view text) { return text.find_first_not_of("0123456789-") == text.npos; }

// The items between the commas after the last colon.
std::vector<std::string> ShapeItems(std::string_view text) {
  const std::string_view sizes = text.substr(text.rfind(':') + 1);
  std::vector<std::string> items;
  for (size_t begin = 0; !sizes.empty() && begin <= sizes.size();) {
    const size_t end = std::min(sizes.find(',', begin), sizes.size());
    items.emplace_back(sizes.substr(begin, end - begin));
    begin = end + 1;
  }
  return items;
}

// A dimension's name starts with a letter or an underscore. That tells it from a mistyped number, and the
// lack of dots and slashes tells a shape from a file.
bool IsDimensionName(std::string_view text) {
  return !text.empty() && (std::isalpha(static_cast<unsigned char>(text[0])) || text[0] == '_') &&
         text.find_first_of("./\\") == text.npos;
}

bool LooksLikeShape(std::string_view word) {
  const auto is_item = [](const std::string& item) { return IsNumeral(item) || IsDimensionName(item); };
  return word.find(':') != word.npos && std::ranges::all_of(ShapeItems(word), is_item);
}

// What a size of 0 or -1 stands for.
enum class OpenSize {
  kNone,       // 0 is an empty axis, and -1 an error.
  kOpened,     // 0 is an empty axis, and -1 or a name opens the axis.
  kKept,       // The axis stays as it is declared, as in onnxsim's --overwrite-input-shape.
  kOneSample,  // On the first axis it is 1, and on others an error, as in onnxsim's --test-input-shape.
};

RequestedAxis ParseAxis(const std::string& text, OpenSize open, bool is_first) {
  if (!IsNumeral(text)) return {kOpenDimension, text};
  const bool may_be_open =
      open == OpenSize::kOpened || open == OpenSize::kKept || (open == OpenSize::kOneSample && is_first);
  const int64_t size = ParseInteger(text, may_be_open ? -1 : open == OpenSize::kNone ? 0 : 1, kMaxDimension);
  if (open == OpenSize::kOpened) return {size < 0 ? kOpenDimension : size};
  if (size > 0 || !may_be_open) return {size};
  return {open == OpenSize::kKept ? kKeptDimension : 1};
}

// "NAME:1,3,224,224", split at the last colon. "NAME:" is a scalar, and "1,3" is for the only input.
template <typename Axis>
void TakeShape(const std::string& text, OpenSize open, std::map<std::string, std::vector<Axis>>& shapes) {
  const size_t colon = text.rfind(':');
  const std::string name = colon == std::string::npos ? "" : text.substr(0, colon);
  const std::vector<std::string> items = ShapeItems(text);
  const auto is_item = [&](const std::string& item) {
    const bool takes_names = open == OpenSize::kOpened && (!name.empty() || items.size() > 1);
    return IsNumeral(item) ? open != OpenSize::kNone || !item.starts_with('-')
                           : takes_names && IsDimensionName(item);
  };
  if (text.empty() || !std::ranges::all_of(items, is_item))
    Fail(ErrorKind::kUsage, "'", text, "' is not a shape such as NAME:1,3,224,224");
  std::vector<Axis> shape;
  for (const std::string& item : items) {
    const RequestedAxis axis = ParseAxis(item, open, shape.empty());
    if constexpr (std::is_integral_v<Axis>) {
      shape.push_back(axis.size);
    } else {
      shape.push_back(axis);
    }
  }
  const auto [entry, is_new] = shapes.try_emplace(name, shape);
  if (!is_new && entry->second != shape) Fail(ErrorKind::kUsage, "'", name, "' is given two shapes");
}

template <typename Shapes>
void AddShapeFlag(Flags& flags, std::string names, Shapes& shapes, std::string help,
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

void AddRenameFlag(Flags& flags, NewNames& names) {
  const auto take = [&names](const std::string& text) {
    const size_t equals = text.rfind('=');
    if (equals == 0 || equals == std::string::npos || equals + 1 == text.size())
      Fail(ErrorKind::kUsage, "'", text, "' is not a pair of names such as input=image");
    const auto entry = names.try_emplace(text.substr(0, equals), text.substr(equals + 1)).first;
    if (entry->second != text.substr(equals + 1))
      Fail(ErrorKind::kUsage, "'", entry->first, "' is given two names");
  };
  Flag& flag = flags.Custom("--rename", "OLD=NEW", Arity::kOne,
                            "Rename an input, an output or a dimension; other flags use the old name", take);
  flag.repeatable = true;
  flag.continues = [](std::string_view word) {
    return word.find('=') != word.npos && !word.ends_with(".onnx");
  };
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
  flags.Text("--preset", "NAME", settings.preset,
             "A pipeline that ships with graphweld; see 'graphweld passes'");
  flags.Custom(
      "--opset,--target-opset", "N", Arity::kOne,
      "Raise the opset (at most to 'latest') and use its fused operators, or lower it to 11 or above",
      [&settings](const std::string& text) {
        settings.opset =
            text == "latest" ? kLastOpset : static_cast<int>(ParseInteger(text, kFirstOpset, kLastOpset));
      });
  flags.Switch("--standard-operators", settings.standard_operators,
               "Replace com.microsoft operators by their standard forms");
  flags.Custom("--fold-limit,--size-threshold", "SIZE", Arity::kOne,
               "The most by which folding may grow the model (default 3%, and 64MB for one node)",
               [&settings](const std::string& text) { settings.fold_limit_bytes = ParseByteSize(text); });
  AddFamiliarPipelineFlags(flags, settings);
}

void AddInterfaceFlags(Flags& flags, InterfaceSettings& settings) {
  flags.Group("The model's interface");
  AddShapeFlag(flags, "--input-shape,--input-shapes", settings.input_shapes,
               "Set an input's shape; a name or -1 opens an axis", OpenSize::kOpened);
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
  const auto take_file_or_shape = [&settings](const std::string& text) {
    if (LooksLikeShape(text)) return TakeShape(text, OpenSize::kOneSample, settings.shapes);
    const size_t colon = text.rfind(':');
    settings.data_files[colon == std::string::npos ? "" : text.substr(0, colon)] = text.substr(colon + 1);
  };
  Flag& file =
      flags.Custom("--input-data-path,--model-check-inputs", "NAME:FILE", Arity::kOne,
                   "One input, as .npy, .pb or bare elements; or its test shape", take_file_or_shape);
  file.repeatable = true;
  file.continues = [](std::string_view word) { return word.find(':') != word.npos; };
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
  flags.Number("--rtol,--check-rtol", settings.rtol,
               "The error allowed, as a share of an output's largest magnitude (default: by element type)");
  flags.Number("--atol,--check-atol", settings.atol,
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
