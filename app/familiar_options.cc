#include "familiar_options.h"

#include <algorithm>
#include <iterator>
#include <string>
#include <utility>

#include "familiar_names.h"
#include "parser.h"
#include "report/terminal.h"
#include "support/error.h"

namespace graphweld {
namespace {

using enum Flag::Arity;
using Take = std::function<void(const std::string&)>;

constexpr const char* kFolding = "constant_folding";

struct FamiliarFlag {
  const char* names;
  Flag::Arity arity;
  const char* text;
};

// Accepted, with this note.
constexpr FamiliarFlag kIdleFlags[] = {
    {"--enable-fuse-bn", kNone, "BatchNormalization is folded by default"},
    {"--inline-functions", kNone, "functions are inlined by default"},
    {"--include-subgraph", kNone, "subgraphs are always optimized"},
    {"--dynamic-input-shape", kNone, "open dimensions always stay open"},
    {"--mutable-initializer", kNone,
     "initializers that are inputs stay so, unless --freeze-defaults is given"},
    {"--skip-shape-inference,--no-shape-infer", kNone,
     "shapes are always derived, and never from value_info"},
    {"--custom-lib", kOne, "custom operators are kept without their library"},
    {"--skip-schema-import", kNone, "custom operators are kept without their schemas"},
    {"--enable-onnxruntime-optimization", kNone, "graphweld calls no other runtime"},
    {"--providers", kOneOrMore, "graphweld folds constants itself, on the CPU"},
    {"--cuda", kNone, "graphweld folds constants itself, on the CPU"},
    {"--certify,--no-certify", kNone,
     "graphweld proves nothing with Z3; it runs each rewrite and the result"},
    {"--input-fill", kOne, "several kinds of values are tried; --input-data gives your own"},
    {"--profile", kOptional, "the report has each pass's time"},
    {"--ort-profile", kOptional, "'graphweld bench' times each step of a model"},
    {"--merge-ort-profile", kNone, "'graphweld bench' times each step of a model"},
    {"--node-reduction-plot", kOptional, "--html writes a page with what each pass removed"},
    {"--graph-diff", kNone, "the report lists what was fused and removed"},
    {"--dump-to-disk", kNone, "the report is always written beside the model"},
    {"--verbose", kNone, "the report has the details, and --html shows them"},
    {"--calibration-samples", kOne, "all the samples of --calibration-data are used"},
    {"--calibration-method", kOne, "each range is chosen by its error on --calibration-data"},
};

// Refused, with what to use instead.
constexpr FamiliarFlag kRefusedFlags[] = {
    {"--inspect", kNone, "use 'graphweld inspect MODEL'"},
    {"--list-default-optimizers,--list-other-optimizers", kNone, "use 'graphweld passes'"},
    {"--calibration-dataset", kOne,
     "graphweld downloads nothing; save samples and use --calibration-data DIR"},
    {"--bf16-quantize,--weight-only-quantize-int16", kNone, "for 16 bits, use --precision float16"},
    {"--fp8-quantize", kNone, "for 8-bit weights, use --precision int8-weights"},
    {"--fp8-format", kOne, "for 8-bit weights, use --precision int8-weights"},
    {"--ternary-quantize", kNone, "for the fewest bits, use --precision int4"},
    {"--static-quantize-int16", kNone,
     "use --precision int8 with --max-error, which spares sensitive layers"},
    {"--emit-mlir,--mlir-target,--onnx-mlir", kOptional,
     "graphweld writes ONNX only; use torch-mlir or onnx-mlir on its result"},
    {"--emit-coreml,--coreml-format,--coreml-compute-units,--coreml-io-dtype,--coreml-minimum-deployment-"
     "target",
     kOptional, "graphweld writes ONNX only; use onnxsim's converter on its result"},
    {"--emit-tflite,--tflite-optimize,--tflite-backend,--tflite-int8,--tflite-calibration-samples,"
     "--tflite-io-dtype,--tflite-flex,--tflite-layout,--tflite-edgetpu,--tflite-edgetpu-compiler,"
     "--tflite-edgetpu-check",
     kOptional, "graphweld writes ONNX only; use onnx2tf or onnxsim's converter on its result"},
};

struct QuantizingFlag {
  const char *names, *precision;
  const char* note = nullptr;  // Where the result has another form than theirs.
};

constexpr QuantizingFlag kQuantizingFlags[] = {
    {"--fp16-quantize", "float16"},
    {"--static-quantize", "int8"},
    {"--qoperator-quantize,--qoperator-quantize-elementwise,--qoperator-quantize-activation,"
     "--qoperator-quantize-concat,--qoperator-quantize-softmax,--qoperator-quantize-pool,"
     "--qoperator-quantize-where,--qoperator-quantize-gemm",
     "int8", "the whole model gets QuantizeLinear and DequantizeLinear pairs, which runtimes fuse"},
    {"--dynamic-quantize", "int8-dynamic"},
    {"--dynamic-quantize-matmul-integer-to-float", "int8-dynamic",
     "standard operators are written, which ONNX Runtime fuses into MatMulIntegerToFloat"},
    {"--weight-only-quantize,--weight-only-quantize-int8-block", "int8-weights"},
    {"--weight-only-quantize-int4", "int4"},
};

// The passes that compute nothing from a weight's values.
constexpr const char* kStructuralPasses[] = {
    "dead_code",      "inline_functions",      "control_flow",  "sequences",     "no_ops",
    "shape_operands", "common_subexpressions", "shared_shapes", "shape_tensors", "cast_chains",
    "reshape_chains", "transpose_chains",      "concat_chains", "unused_imports"};

// A flag of its own for each name, so that a message names the one that was given. The help leaves them out.
void AddUnlisted(Flags& flags, const char* names, Flag::Arity arity,
                 const std::function<void(const std::string& name, const std::string& value)>& take) {
  for (const std::string& name : SpellingsOf({names}))
    flags.Custom(name, "VALUE", arity, "", [name, take](const std::string& value) { take(name, value); });
}

Take TakeOf(const Flags& flags, const std::string& name) {
  const auto flag = std::ranges::find(flags.all(), name, &Flag::names);
  Ensure(flag != flags.all().end(), name, " has not been added");
  return flag->take;
}

void SkipOptimization(const std::string& name, PipelineSettings& settings) {
  if (name.empty()) {
    settings.passes = {kFolding};
  } else {
    std::ranges::move(NamesToSkip(name), std::back_inserter(settings.skip));
  }
}

void AddQuantizingFlags(Flags& flags) {
  const Take set_precision = TakeOf(flags, "--precision");
  for (const QuantizingFlag& flag : kQuantizingFlags) {
    AddUnlisted(flags, flag.names, kNone,
                [&flag, set_precision](const std::string& name, const std::string&) {
                  set_precision(flag.precision);
                  if (flag.note) PrintNote(StrCat(name, " is --precision ", flag.precision, ": ", flag.note));
                });
  }
  AddUnlisted(flags, "--dtype", kOne, [set_precision](const std::string&, const std::string& type) {
    if (type != "fp16")
      Fail(ErrorKind::kUsage,
           "only fp16 is taken; for a float32 interface, use --inputs and --outputs NAME:fp32");
    set_precision("float16");
    PrintNote("--dtype fp16 is --precision float16, which keeps the types of the inputs and outputs");
  });
  AddUnlisted(
      flags, "--enable-optimization", kOneOrMore,
      [set_precision](const std::string& flag, const std::string& name) {
        const std::string precision = PrecisionToEnable(name);
        if (!precision.empty()) return set_precision(precision);
        PrintNote(StrCat(flag, " ", name, " does nothing here: every pass that helps runs by default"));
      });
}

}  // namespace

void AddFamiliarPipelineFlags(Flags& flags, PipelineSettings& settings) {
  flags.Group("As in onnxsim and onnxslim");
  const auto skip = [&settings](const std::string& name) { SkipOptimization(name, settings); };
  flags.Custom("--skip-optimization", "NAME", kAny, "Leave these out; alone, only fold constants", skip);
  AddUnlisted(flags, "--skip-optimizer,--skip-optimizations,--skip-fusion-patterns", kOneOrMore,
              [skip](const std::string&, const std::string& name) { skip(name); });
  flags.Custom("--skip-constant-folding", "", kNone, "Do not fold constants",
               [skip](const std::string&) { skip(kFolding); });
  flags.Custom("--skip-fuse-bn", "", kNone, "Keep BatchNormalization nodes",
               [skip](const std::string&) { skip("fuse_bn"); });
  flags.Custom("--initializers-as-non-constants", "", kNone, "Compute nothing from the weights' values",
               [&settings](const std::string&) {
                 settings.passes.assign(std::begin(kStructuralPasses), std::end(kStructuralPasses));
               });
  flags.Custom("--no-large-tensor", "SIZE", kOptional, "As --fold-limit",
               [&settings](const std::string& size) {
                 settings.fold_limit_bytes = ParseByteSize(size.empty() ? "1KB" : size);
               });
}

void AddFamiliarJobFlags(Flags& flags, OptimizeSettings& settings) {
  flags.Group("As in onnxsim and onnxslim");
  flags.Custom(
      "--external-data-threshold", "SIZE", kOne, "As --external-data, if the weights are larger",
      [&settings](const std::string& size) { settings.external_data_threshold = ParseByteSize(size); });
  AddQuantizingFlags(flags);
  for (const FamiliarFlag& flag : kIdleFlags) {
    AddUnlisted(flags, flag.names, flag.arity,
                [&flag, noted = false](const std::string& name, const std::string&) mutable {
                  if (!std::exchange(noted, true)) PrintNote(StrCat(name, " does nothing here: ", flag.text));
                });
  }
  for (const FamiliarFlag& flag : kRefusedFlags) {
    AddUnlisted(flags, flag.names, flag.arity,
                [&flag](const std::string&, const std::string&) { Fail(ErrorKind::kUsage, flag.text); });
  }
}

}  // namespace graphweld
