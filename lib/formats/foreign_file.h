// Files that people take for ONNX models.
#pragma once

#include <string_view>

namespace graphweld {

// What the content is and what to do about it, going by its first bytes; empty when it is not recognised. For
// explaining a file that failed to parse.
std::string_view DescribeForeignFile(std::string_view content);

// The same for a model in a text format that was taken for binary ONNX.
std::string_view DescribeMisnamedText(std::string_view content);

// Whether the first field is ir_version, as in every model that protobuf has written. No text starts so.
inline bool StartsLikeBinaryModel(std::string_view content) { return content.starts_with('\x08'); }

}  // namespace graphweld
