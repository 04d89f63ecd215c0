#include "jobs/batch/discovery.h"

#include <algorithm>
#include <filesystem>
#include <list>
#include <map>
#include <set>
#include <sstream>

#include "formats/foreign_file.h"
#include "formats/model_format.h"
#include "jobs/optimize.h"
#include "support/files.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

// Model folders also hold configurations, tokenizers and reports, in JSON and in protobuf's text format. A
// graph is told by its keys and not by parsing it, so that a broken one is reported rather than passed over.
bool HasKeysOfGraph(std::string_view text, bool is_json) {
  std::string narrowed;
  if (text.substr(0, 4).find('\0') != std::string_view::npos) {  // UTF-16 or UTF-32, which loading will name.
    std::ranges::remove_copy(text, std::back_inserter(narrowed), '\0');
    text = narrowed;
  }
  const auto has = [&](std::string_view key) { return text.find(key) != std::string_view::npos; };
  if (!is_json) return StartsLikeBinaryModel(text) || has("ir_version") || has("opset_import");
  return (has("\"nodes\"") && has("\"outputs\"") && (has("\"opset\"") || has("\"opsets\""))) ||
         has("\"opset_import\"") || has("\"opsetImport\"");
}

bool IsModel(const fs::path& path) {
  const std::string extension = ExtensionOf(path);
  const bool known = HasModelExtension(path), onnx = extension.starts_with(".onnx");
  if (known && onnx) return true;
  // Exporters call weights model.onnx_data and model.onnx_data_1, and people call models model.onnx_fp16.
  if (!known && (!onnx || extension.find("data") != std::string::npos)) return false;
  if (std::error_code ignored; path.string().ends_with(".stats.json") || !fs::is_regular_file(path, ignored))
    return false;
  try {
    const auto file = MappedFile::Peek(path);
    return known ? HasKeysOfGraph(file->text(), extension == ".json") : StartsLikeBinaryModel(file->text());
  } catch (const Error&) {
    return true;  // Its job will say why it cannot be read.
  }
}

class Finder {
 public:
  explicit Finder(const std::vector<std::string>& excluded) {
    for (const std::string& folder : excluded) excluded_.insert(fs::weakly_canonical(folder));
  }

  void AddSource(const std::string& source) {
    Require(fs::exists(source), source, ": no such file or folder");
    if (fs::is_directory(source) || (ExtensionOf(source) != ".txt" && ExtensionOf(source) != ".list"))
      return Add(source);
    std::istringstream lines(ReadTextFile(source));
    for (std::string line; std::getline(lines, line);) {
      line.erase(line.find_last_not_of(" \t\r") + 1).erase(0, line.find_first_not_of(" \t"));
      if (!line.empty() && line[0] != '#') Add(fs::path(source).parent_path() / line);
    }
  }

  FoundModels Finish() {
    // Links come last, so that a folder that is also reached without one keeps its own name.
    for (; !linked_folders_.empty(); linked_folders_.erase(linked_folders_.begin())) {
      const fs::path& link = linked_folders_.front();
      const fs::path target = fs::canonical(link), parent = fs::canonical(link.parent_path());
      if (std::ranges::mismatch(target, parent).in1 == target.end()) {
        Skip(link, "a link to a folder above it", /*doubtful=*/true);
      } else if (searched_.contains(target)) {
        Skip(link, "a link to a folder that is in the batch already", /*doubtful=*/true);
      } else {
        Search(link);
      }
    }
    FoundModels found{Models()};
    for (auto& [absolute, file] : skipped_) {
      file.path = absolute.lexically_relative(root_);
      if (!paths_.contains(absolute)) found.skipped.insert(file);
    }
    return found;
  }

 private:
  std::vector<BatchModel> Models() const {
    std::vector<BatchModel> models;
    std::map<std::string, int> report_uses;
    for (const auto& [absolute, path] : paths_) {
      const std::string name = absolute.lexically_relative(root_);
      ++report_uses[models.emplace_back(path, name, ReportPathFor(name)).report_name];
    }
    for (BatchModel& model : models) {
      if (report_uses[model.report_name] > 1)
        model.report_name = model.name + ".stats.json";  // a.onnx, a.json
    }
    std::ranges::sort(models, {}, &BatchModel::name);
    return models;
  }

  static fs::path Absolute(const fs::path& path) { return fs::absolute(path).lexically_normal(); }

  void Add(const fs::path& path) {
    const bool is_folder = fs::is_directory(path);
    const fs::path folder = Absolute(is_folder ? path / "" : path).parent_path();
    if (root_.empty()) root_ = folder;
    while (*folder.lexically_relative(root_).begin() == "..") root_ = root_.parent_path();
    if (!is_folder) {
      paths_.try_emplace(Absolute(path), path);
      return;
    }
    Search(path);
  }

  void Skip(const fs::path& path, std::string reason, bool doubtful) {
    skipped_[Absolute(path)] = {"", std::move(reason), doubtful};
  }

  void Search(const fs::path& folder) {
    searched_.insert(fs::canonical(folder));
    const fs::directory_iterator entries(folder);
    for (const fs::path& path : std::set<fs::path>(begin(entries), end(entries))) {
      std::error_code ignored;
      const fs::file_status status = fs::status(path, ignored);
      const bool is_folder = fs::is_directory(status);
      if (is_folder && excluded_.contains(fs::canonical(path))) continue;
      if (path.filename().string().starts_with('.')) {
        Skip(path, "hidden", !is_folder && ExtensionOf(path) == ".onnx");
      } else if (is_folder) {
        fs::is_symlink(path) ? linked_folders_.push_back(path) : Search(path);
      } else if (fs::is_other(status)) {
        Skip(path, "not a regular file", HasModelExtension(path));
      } else if (IsModel(path)) {
        paths_.try_emplace(Absolute(path), path);
      } else {
        Skip(path, fs::exists(status) ? "not an ONNX model" : "a link that leads nowhere",
             !fs::exists(status));
      }
    }
  }

  std::set<fs::path> excluded_, searched_;
  std::list<fs::path> linked_folders_;
  std::map<fs::path, SkippedFile> skipped_;
  fs::path root_;
  std::map<fs::path, std::string> paths_;  // As they were given, by their absolute form.
};

}  // namespace

FoundModels FindModels(const std::vector<std::string>& sources, const std::vector<std::string>& excluded) {
  try {
    Finder finder(excluded);
    for (const std::string& source : sources) finder.AddSource(source);
    return finder.Finish();
  } catch (const fs::filesystem_error& error) {
    Fail(ErrorKind::kInput, error.path1().string(), ": ", error.code().message());
  }
}

}  // namespace graphweld
