#include "formats/external_data.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

#include "formats/wire.h"
#include "proto/conversions.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;
using onnx::TensorProto;

// Large tensors start on a boundary that every system can map; the rest on a cache line.
constexpr int64_t kMappedTensorBytes = int64_t{1} << 20;
constexpr int64_t kMappingAlignment = int64_t{64} << 10;
constexpr int64_t kAlignment = 64;
// What may stay in the model's file for shape inference. Larger integer matrices are packed weights.
constexpr int64_t kMaxIndexMatrixBytes = int64_t{1} << 20;
constexpr int64_t kMaxShapeOperandBytes = int64_t{256} << 20;  // All of them together.

int64_t ParseCount(const TensorProto& tensor, const onnx::StringStringEntryProto& entry) {
  const std::string& text = entry.value();
  int64_t count = -1;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), count).ptr;
  Require(count >= 0 && end == text.data() + text.size(), "the tensor '", tensor.name(), "' has the data ",
          entry.key(), " '", text, "', which is no number of bytes");
  return count;
}

bool IsBelow(const fs::path& file, const fs::path& folder) {
  return std::ranges::mismatch(folder, file).in1 == folder.end();
}

// A model must not be able to copy other files of its user into the output.
std::string LocateDataFile(const std::string& location, const std::string& model_path) {
  const fs::path relative = fs::path(location).lexically_normal();
  Require(relative.is_relative() && *relative.begin() != ".." && location.find('\0') == std::string::npos,
          "the data file ", location, " is outside the model's folder\n",
          "Keep data files beside the model or below it.");
  std::error_code missing;
  const fs::path folder = fs::canonical(fs::absolute(model_path).parent_path(), missing);
  const fs::path real_folder = fs::canonical(model_path, missing).parent_path();
  fs::path file = fs::canonical(folder / relative, missing);
  if (missing && !real_folder.empty()) file = fs::canonical(real_folder / relative, missing);
  Require(!missing, "the data file ", location, " is missing\nCopy it into the model's folder.");
  Require(IsBelow(file, folder) || (!real_folder.empty() && IsBelow(file, real_folder)), "the data file ",
          location, " is a link to ", file.string(), ", outside the model's folder\n",
          "Replace the link by a copy.");
  Require(fs::is_regular_file(file, missing), "the data file ", location, " is not a regular file");
  return file;
}

Tensor ViewOf(const TensorProto& tensor, const DataReference& reference,
              const std::shared_ptr<const MappedFile>& file) {
  auto [type, dims] = HeaderOf(tensor);
  Require(type != ElementType::kString, "the strings of '", tensor.name(), "' cannot be in a data file");
  const int64_t length = ByteSizeOf(type, dims), size = std::ssize(file->bytes());
  if (reference.length.value_or(0) != 0) RequireByteSize(tensor, *reference.length);
  if (reference.offset > size || length > size - reference.offset) {
    const bool pointer = file->text().starts_with("version https://git-lfs");
    Fail(ErrorKind::kInput, "the data file ", reference.location, " has ", size, " bytes, but '",
         tensor.name(), "' needs ", length, " from offset ", reference.offset, "\n",
         pointer ? "It is a Git LFS pointer: run `git lfs pull`." : "It is truncated, or another model's.");
  }
  return PayloadOf(type, std::move(dims), file->bytes().subspan(reference.offset, length), file);
}

// ONNX's shape inference, which runtimes use too, fails on an external operand that it wants to read. Such
// operands (sizes, axes, pads, indices) also arrive through subgraphs, functions and data propagation, so
// they are told by their type. Those of other types, such as Resize's scales, are too short to be payloads.
bool MayBeShapeOperand(const Tensor& tensor) {
  return (tensor.type() == ElementType::kInt64 || tensor.type() == ElementType::kInt32) &&
         (tensor.rank() <= 1 || tensor.byte_size() <= kMaxIndexMatrixBytes);
}

}  // namespace

int64_t ResolveExternalData(ModelMessage& message, const std::string& model_path) {
  std::map<std::string, std::shared_ptr<const MappedFile>> files;
  ForEachTensor(message.proto(), [&](TensorProto& tensor) {
    if (tensor.data_location() != TensorProto::EXTERNAL) return;
    const DataReference reference = ReferenceOf(tensor);
    auto& file = files[reference.location];
    if (!file) file = MappedFile::Open(LocateDataFile(reference.location, model_path));
    const Tensor view = ViewOf(tensor, reference, file);
    tensor.clear_data_location();
    tensor.clear_external_data();
    ClearData(tensor);
    message.SetPayload(tensor, {view, reference.typed});
    if (view.byte_size() < kPayloadBytes) message.Inline(tensor);
  });
  std::map<uint64_t, int64_t> sizes;  // By inode, since two locations may lead to one file.
  for (const auto& [location, file] : files) sizes[file->stamp().inode] = file->stamp().size;
  int64_t total = 0;
  for (const auto& [inode, size] : sizes) total += size;
  return total;
}

std::set<std::string> DataLocationsIn(ModelMessage& message) {
  std::set<std::string> locations;
  ForEachTensor(message.proto(), [&](const TensorProto& tensor) {
    if (tensor.data_location() == TensorProto::EXTERNAL) locations.insert(ReferenceOf(tensor).location);
  });
  return locations;
}

std::vector<std::string> DataFilesIn(ModelMessage& message, const std::string& model_path) {
  std::set<std::string> files;
  for (const std::string& location : DataLocationsIn(message))
    files.insert(LocateDataFile(location, model_path));
  return {files.begin(), files.end()};
}

DataReference ReferenceOf(const TensorProto& tensor) {
  DataReference reference;
  for (const onnx::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == "location") reference.location = entry.value();
    if (entry.key() == "offset") reference.offset = ParseCount(tensor, entry);
    if (entry.key() == "length") reference.length = ParseCount(tensor, entry);
    reference.typed |= entry.key() == "typed";
  }
  Require(!reference.location.empty(), "the tensor '", tensor.name(), "' is external but names no data file");
  return reference;
}

void SetReference(TensorProto& tensor, const DataReference& reference) {
  tensor.set_data_location(TensorProto::EXTERNAL);
  tensor.clear_external_data();
  const auto add = [&](const char* key, const std::string& value) {
    onnx::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add("location", reference.location);
  add("offset", StrCat(reference.offset));
  if (reference.length) add("length", StrCat(*reference.length));
  if (reference.typed) add("typed", "");
}

std::vector<TensorProto*> ExternalizableTensors(ModelMessage& message, bool for_runtimes) {
  std::vector<TensorProto*> tensors;
  int64_t room = for_runtimes ? kMaxShapeOperandBytes : 0;
  ForEachTensor(message.proto(), [&](TensorProto& proto) {
    const Payload* payload = message.FindPayload(proto);
    if (!payload) return;
    if (MayBeShapeOperand(payload->tensor) && payload->tensor.byte_size() <= room) {
      room -= payload->tensor.byte_size();
    } else {
      tensors.push_back(&proto);
    }
  });
  return tensors;
}

void MovePayloads(ModelMessage& message, const std::vector<TensorProto*>& tensors, StagedFile& file) {
  for (TensorProto* proto : tensors) {
    const auto [tensor, typed] = message.TakePayload(*proto);
    const int64_t length = tensor.byte_size();
    const int64_t offset =
        RoundUp(file.size(), length >= kMappedTensorBytes ? kMappingAlignment : kAlignment);
    file.Write(std::string(offset - file.size(), '\0'));
    file.Write(tensor);
    SetReference(*proto, {"", offset, length, typed && !message.external_data});
  }
}

void SetDataLocation(ModelMessage& message, const std::string& location) {
  ForEachTensor(message.proto(), [&](TensorProto& tensor) {
    for (onnx::StringStringEntryProto& entry : *tensor.mutable_external_data()) {
      if (entry.key() == "location" && tensor.data_location() == TensorProto::EXTERNAL)
        entry.set_value(location);
    }
  });
}

}  // namespace graphweld
