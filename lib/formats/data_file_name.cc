#include "formats/data_file_name.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "formats/external_data.h"
#include "formats/model_format.h"
#include "support/error.h"
#include "support/json.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

// Past this size, parsing a binary model, which skips its weights, is quicker than searching its bytes.
constexpr size_t kMaxSearchedBytes = size_t{4} << 20;

bool RefersTo(const std::string& model, const std::string& data) {
  std::error_code error;
  if (!fs::is_regular_file(model, error)) return false;
  try {
    const auto file = MappedFile::Peek(model);
    const ModelFormat& format = FormatOf(model);
    const std::string name = fs::path(data).filename();
    const bool may_be_escaped =
        std::ranges::any_of(name, [](unsigned char byte) { return byte > '~' || byte < '('; });
    const bool searched = !may_be_escaped && (format.is_text || file->text().size() <= kMaxSearchedBytes);
    if (searched && file->text().find(name) == std::string_view::npos) return false;
    ModelMessage message = format.parse(file);
    return std::ranges::any_of(DataLocationsIn(message), [&](const std::string& location) {
      return fs::equivalent(fs::path(FolderOf(model)) / location, data, error);
    });
  } catch (const Error&) {
    return false;  // It is no model.
  }
}

// A model beside `data` that refers to it and is not the file `except`. Empty if there is none.
std::string FindUser(const std::string& data, const std::string& except) {
  std::error_code error, ignored;
  for (fs::directory_iterator entry(FolderOf(data), error), end; entry != end; entry.increment(error)) {
    const fs::path& model = entry->path();
    if (HasModelExtension(model) && RefersTo(model, data) && fs::canonical(model, ignored) != except)
      return model;
  }
  return "";
}

// The onnx package refuses a location with ".." anywhere in it, or that is not UTF-8; on Windows a backslash
// would name a folder.
std::string PortableName(const std::string& name) {
  std::string portable = ValidUtf8(name);
  std::ranges::replace(portable, '\\', '_');
  for (size_t at = 0; (at = portable.find("..", at)) != std::string::npos;) portable[at] = '_';
  return portable;
}

}  // namespace

DataFileNames::DataFileNames(Destination model, const std::string& source, const FileTransaction& files)
    : model_(std::move(model)), files_(files) {
  std::error_code ignored;
  in_place_ = fs::canonical(source, ignored) == model_.real;
}

std::string DataFileNames::FirstFree() const { return First(false); }
std::string DataFileNames::FirstUsable() const { return First(true); }

std::string DataFileNames::First(bool may_be_taken) const {
  const fs::path real = model_.real, link_folder = FolderOf(model_.path);
  std::error_code ignored;
  const bool linked_from_afar = !fs::equivalent(link_folder, real.parent_path(), ignored);
  for (int i = 0;; ++i) {
    const std::string name = PortableName(StrCat(real.filename().string(), i ? StrCat(".", i) : "", ".data"));
    const std::string path = real.parent_path() / name;
    // A reader that opens the link looks for the data beside the link.
    const bool shadowed = linked_from_afar && fs::exists(link_folder / name, ignored) &&
                          !fs::equivalent(link_folder / name, path, ignored);
    if (shadowed || files_.IsReserved(path)) continue;
    if (!NameIsTaken(path) || (may_be_taken && MayReplace(path))) return path;
  }
}

bool DataFileNames::MayReplace(const std::string& path) const {
  std::error_code ignored;
  return fs::is_regular_file(fs::symlink_status(path, ignored)) && (in_place_ || !files_.IsInput(path)) &&
         RefersTo(model_.real, path) && FindUser(path, model_.real).empty();
}

void RequireNoModelsData(const Destination& destination) {
  // Replacing what an earlier job wrote is the usual case, and must not cost a look at every model around it.
  constexpr std::string_view kWritten[] = {".html", ".entry", ".npy", ".pb"};
  if (HasModelExtension(destination.real) || std::ranges::count(kWritten, ExtensionOf(destination.real)) > 0)
    return;
  if (const std::string user = FindUser(destination.real, ""); !user.empty()) {
    Fail(ErrorKind::kOutput, destination.path, ": this file holds the weights of ", user,
         "\nChoose another name.");
  }
}

}  // namespace graphweld
