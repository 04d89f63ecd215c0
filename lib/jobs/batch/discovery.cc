#include "jobs/batch/discovery.h"

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <sstream>

#include "jobs/optimize.h"
#include "support/files.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

// Model folders also hold configurations, tokenizers and reports in JSON. A graph is told by its keys and not
// by parsing it, so that a broken one is reported rather than passed over.
bool IsModel(const fs::path& path) {
  const std::string extension = ExtensionOf(path);
  if (extension != ".json") return extension.starts_with(".onnx") && !extension.ends_with("data");
  if (!fs::is_regular_file(path) || path.string().ends_with(".stats.json")) return false;
  const auto file = MappedFile::Open(path);
  const auto has = [&](std::string_view key) { return file->text().find(key) != std::string_view::npos; };
  return (has("\"nodes\"") && has("\"outputs\"") && (has("\"opset\"") || has("\"opsets\""))) ||
         has("\"opset_import\"") || has("\"opsetImport\"");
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

 private:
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
    for (fs::recursive_directory_iterator entry(path), end; entry != end; ++entry) {
      const bool hidden = entry->path().filename().string().starts_with('.');
      if (entry->is_directory()) {
        if (hidden || excluded_.contains(fs::canonical(*entry))) entry.disable_recursion_pending();
      } else if (!hidden && IsModel(*entry)) {
        paths_.try_emplace(Absolute(*entry), entry->path());
      }
    }
  }

  std::set<fs::path> excluded_;
  fs::path root_;
  std::map<fs::path, std::string> paths_;  // As they were given, by their absolute form.
};

}  // namespace

std::vector<BatchModel> FindModels(const std::vector<std::string>& sources,
                                   const std::vector<std::string>& excluded) {
  try {
    Finder finder(excluded);
    for (const std::string& source : sources) finder.AddSource(source);
    return finder.Models();
  } catch (const fs::filesystem_error& error) {
    Fail(ErrorKind::kInput, error.path1().string(), ": ", error.code().message());
  }
}

}  // namespace graphweld
