// The libFuzzer target. $FUZZ_FORMAT is the extension of what it reads: onnx, json, onnxtxt, rules or npy.
// Any input may be refused; none may crash, hang or cause an internal error.
#include <cstdint>
#include <cstdlib>
#include <string>
#include <string_view>

#include "formats/model_file.h"
#include "formats/numpy.h"
#include "passes/pipeline/pipeline.h"
#include "support/error.h"
#include "support/files.h"

namespace graphweld {
namespace {

constexpr char kModelForRules[] = R"(<ir_version: 10, opset_import: ["" : 20]>
g (float[n,2,3,3] x) => (float[n,18] y) <float[2,2,1,1] w = {1, 2, 3, 4}, float k = {3}, int64[8] pads = {0, 0, 0, 0, 0, 0, 0, 0}> {
  padded = Pad(x, pads)
  c = Conv(padded, w)
  scaled = Mul(c, k)
  shifted = Add(scaled, k)
  gate = Sigmoid(shifted)
  gated = Mul(shifted, gate)
  mean = ReduceMean(gated)
  centred = Sub(gated, mean)
  positive = Relu(centred)
  y = Flatten(positive)
})";

void TryRules(std::string_view text) {
  static const Model original = ParseModelText(kModelForRules);
  Model model = original.Clone();
  Pipeline pipeline = DefaultPipeline(3);
  pipeline.options.user_rules.push_back({"input.rules", std::string(text)});
  KeepOnly(pipeline, {"user_rules"});
  RunPipeline(model, pipeline);
}

void TryModel(std::string_view bytes, const std::string& format) {
  WriteFile("input." + format, bytes);
  Model model = LoadModel("input." + format);
  Pipeline pipeline = DefaultPipeline(2);
  pipeline.options.fold_limit_bytes = 1 << 16;
  RunPipeline(model, pipeline);
  SaveModel(model, "output." + format);
}

void Try(std::string_view bytes) {
  static const std::string format = std::getenv("FUZZ_FORMAT");
  try {
    if (format == "npy") {
      ParseNumpy(bytes);
    } else if (format == "rules") {
      TryRules(bytes);
    } else {
      TryModel(bytes, format);
    }
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
  }
}

}  // namespace
}  // namespace graphweld

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  graphweld::Try({reinterpret_cast<const char*>(data), size});
  return 0;
}
