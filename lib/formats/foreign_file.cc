#include "formats/foreign_file.h"

#include <algorithm>
#include <cstddef>

namespace graphweld {
namespace {

using namespace std::string_view_literals;

struct Signature {
  size_t offset;
  std::string_view bytes;
  std::string_view description;
};

constexpr std::string_view kWebPage =
    "this is an HTML page, not a model\nDownload the file itself, from its \"raw\" or \"resolve\" link.";
constexpr std::string_view kPickle =
    "this is a Python pickle, such as a PyTorch checkpoint, not an ONNX model\nExport it with "
    "torch.onnx.export.";
constexpr std::string_view kCompressed = "this is a compressed file, not a model\nUnpack it first.";

constexpr Signature kSignatures[] = {
    {0, "version https://git-lfs",
     "this is a Git LFS pointer, not the model\nRun `git lfs pull` to fetch it."},
    {0, "<!DOCTYPE", kWebPage},
    {0, "<!doctype", kWebPage},
    {0, "<html", kWebPage},
    {0, "<HTML", kWebPage},
    {0, "<?xml",
     "this is XML, such as a server's error page, not an ONNX model\nExport or download it again."},
    {0, "PK\3\4",
     "this is a zip archive, such as a PyTorch checkpoint, not an ONNX model\n"
     "Unpack it, or export it with torch.onnx.export."},
    {0, "\x80\2", kPickle},
    {0, "\x80\3", kPickle},
    {0, "\x80\4", kPickle},
    {0, "\x80\5", kPickle},
    {4, "\0\0\0\0{"sv,
     "this is a safetensors file, which holds weights but no graph\nExport the model to ONNX."},
    {0, "GGUF", "this is a GGUF file, not an ONNX model\nExport the model to ONNX."},
    {0, "\x89HDF",
     "this is an HDF5 file, such as a Keras model, not an ONNX model\nExport the model to ONNX."},
    {4, "TFL3", "this is a TensorFlow Lite model, not an ONNX model\nConvert it with tf2onnx."},
    {4, "ORTM", "this is ONNX Runtime's own format\nUse the .onnx file that it was made from."},
    {0, "\x93NUMPY", "this is a NumPy array, not a model\nPass inputs with --input-data."},
    {0, "\x1f\x8b", kCompressed},
    {0, "\xfd\x37zXZ", kCompressed},
    {0, "\x28\xb5\x2f\xfd", kCompressed},
    {0, "BZh", kCompressed},
    {257, "ustar", "this is a tar archive, not a model\nUnpack it first."},
};

}  // namespace

std::string_view DescribeForeignFile(std::string_view content) {
  const std::string_view text =
      content.substr(std::min(content.find_first_not_of(" \t\r\n"), content.size()));
  if (text.empty()) return "the file is empty\nExport or download it again.";
  for (const auto& [offset, bytes, description] : kSignatures) {
    if (offset == 0 ? text.starts_with(bytes)
                    : offset < content.size() && content.substr(offset).starts_with(bytes)) {
      return description;
    }
  }
  return {};
}

std::string_view DescribeMisnamedText(std::string_view content) {
  const std::string_view start = content.substr(0, 4096);
  if (start.substr(0, 4).find('{') != std::string_view::npos) return "this is JSON\nEnd its name with .json.";
  if (start.find("opset_import") != std::string_view::npos && start.find("=>") != std::string_view::npos) {
    return "this is ONNX text\nEnd its name with .onnxtxt.";
  }
  if (start.find("ir_version:") != std::string_view::npos ||
      start.find("op_type:") != std::string_view::npos) {
    return "this is protobuf's text format\nEnd its name with .txtpb.";
  }
  return {};
}

}  // namespace graphweld
