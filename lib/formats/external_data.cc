#include "formats/external_data.h"

#include <onnx/onnx_pb.h>
#include <signal.h>

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <map>
#include <optional>
#include <set>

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
  return Tensor::View(type, std::move(dims), file->bytes().subspan(reference.offset, length), file);
}

struct Placed {
  TensorProto* tensor;
  DataReference reference;
};

std::vector<Placed> WritePayloads(ModelMessage& message, AtomicFile& file) {
  std::vector<Placed> placed;
  ForEachTensor(message.proto(), [&](TensorProto& proto) {
    const auto [tensor, typed] = message.TakePayload(proto);
    if (!tensor) return;
    const int64_t length = tensor.byte_size();
    const int64_t offset =
        RoundUp(file.size(), length >= kMappedTensorBytes ? kMappingAlignment : kAlignment);
    file.Write(std::string(offset - file.size(), '\0'));
    file.Write(tensor);
    placed.push_back({&proto, {"", offset, length, typed && !message.external_data}});
  });
  file.Flush();
  return placed;
}

// PATH.data, or else PATH.1.data and so on.
std::string DataPath(const std::string& path, const std::function<bool(const std::string&)>& usable) {
  std::string candidate = path + ".data";
  for (int i = 1; !usable(candidate); ++i) candidate = StrCat(path, ".", i, ".data");
  return candidate;
}

// Ctrl-C waits until the files have their final names.
class SignalsHeld {
 public:
  SignalsHeld() {
    sigset_t held;
    sigemptyset(&held);
    for (int number : {SIGINT, SIGTERM, SIGHUP}) sigaddset(&held, number);
    pthread_sigmask(SIG_BLOCK, &held, &earlier_);
  }
  SignalsHeld(const SignalsHeld&) = delete;
  ~SignalsHeld() { pthread_sigmask(SIG_SETMASK, &earlier_, nullptr); }

 private:
  sigset_t earlier_{};
};

// The data goes again if no model comes to refer to it.
void CommitPair(AtomicFile& data, const std::string& data_path, AtomicFile& model) {
  data.Commit();
  try {
    model.Commit();
  } catch (const Error&) {
    std::remove(data_path.c_str());
    throw;
  }
}

}  // namespace

void ResolveExternalData(ModelMessage& message, const std::string& model_path) {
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
}

std::vector<std::string> DataFilesIn(ModelMessage& message, const std::string& model_path) {
  std::set<std::string> locations, files;
  ForEachTensor(message.proto(), [&](const TensorProto& tensor) {
    if (tensor.data_location() == TensorProto::EXTERNAL) locations.insert(ReferenceOf(tensor).location);
  });
  for (const std::string& location : locations) files.insert(LocateDataFile(location, model_path));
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

// Two files cannot be replaced in one step. Where the data file's name is taken, the new model therefore
// first appears with its data under a free name. That frees the usual name, to which the pair then moves.
int64_t SaveWithDataFile(ModelMessage& message, const std::string& path, const std::vector<std::string>& keep,
                         const ModelWriter& write) {
  std::error_code error;
  if (fs::exists(path, error) && !fs::is_regular_file(path, error)) {
    Fail(ErrorKind::kOutput, path, ": this model needs a data file, so it must go to a regular file");
  }
  const std::string usual = DataPath(path, [&](const std::string& name) {
    return std::ranges::none_of(keep,
                                [&](const std::string& file) { return fs::equivalent(file, name, error); });
  });
  const std::string first =
      DataPath(path, [&](const std::string& name) { return !fs::exists(fs::symlink_status(name, error)); });
  AtomicFile model(path), data(first), moved_model(path);
  std::vector<Placed> placed = WritePayloads(message, data);
  const auto write_model = [&](const std::string& data_path, AtomicFile& file) {
    for (auto& [tensor, reference] : placed) {
      reference.location = fs::path(data_path).filename();
      SetReference(*tensor, reference);
    }
    write(message, file);
    file.Flush();
  };
  write_model(first, model);
  if (first != usual) write_model(usual, moved_model);

  const SignalsHeld held;
  CommitPair(data, first, model);
  if (first == usual) return model.size() + data.size();
  fs::remove(usual, error);
  fs::create_hard_link(first, usual, error);
  if (error) return model.size() + data.size();  // No hard links here: the pair is right as it stands.
  moved_model.Commit();
  fs::remove(first, error);
  return moved_model.size() + data.size();
}

}  // namespace graphweld
