#include "precision_options.h"

namespace graphweld {

void AddPrecisionFlags(Flags& flags, PrecisionSettings& settings) {
  flags.Group("Precision");
  flags.Custom("--precision", "NAME", Flag::Arity::kOne, "float16, int8, int8-dynamic, int8-weights or int4",
               [&settings](const std::string& name) { settings.precision = PrecisionNamed(name); });
  flags.Text("--calibration-data", "DIR", settings.calibration_folder,
             "Samples to fit to: an .npz file or a subfolder each. int8 needs them");
  flags.Number("--max-error", settings.max_error,
               "The most relative error (L2) in any output; the costliest layers keep more bits");
  flags.List("--keep-precision", "A,B", settings.kept, "Nodes or operator types to leave as they are");
  flags.Switch("--full-range", settings.full_range,
               "Allow int8 weights that saturate in other runtimes on x86 without VNNI");
  flags.Custom("--block-size", "N", Flag::Arity::kOne,
               "Weights that share a scale in int4 and int8-weights: 16 to 256 (default 32)",
               [&settings](const std::string& text) {
                 const int64_t size = ParseInteger(text, 0);
                 RequireBlockSize(size);
                 settings.block_size = static_cast<int>(size);
               });
}

}  // namespace graphweld
