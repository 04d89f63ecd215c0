#include "formats/model_format.h"

#include "formats/text_model.h"
#include "formats/wire.h"

namespace graphweld {
namespace {

using File = std::shared_ptr<const MappedFile>;

constexpr ModelFormat kBinary = {[](const File& file) { return ParseBinaryModel(file->text(), file); },
                                 WriteBinaryModel};

constexpr ModelFormat kText = {
    [](const File& file) { return ParseTextModel(Utf8Text(file->text())); },
    [](ModelMessage& message, AtomicFile& file) { file.Write(PrintTextModel(message)); }};

}  // namespace

const ModelFormat& FormatOf(const std::string& path) {
  const std::string extension = ExtensionOf(path);
  if (extension == ".onnxtxt" || extension == ".onnxtext") return kText;
  return kBinary;
}

}  // namespace graphweld
