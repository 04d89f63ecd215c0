#include <algorithm>
#include <filesystem>

#include "formats/input_folder.h"
#include "formats/numpy_archive.h"
#include "precision/samples/sample_source.h"
#include "support/files.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

std::vector<const Value*> RequiredInputs(const Graph& graph) {
  std::vector<const Value*> required;
  std::ranges::copy_if(graph.inputs, std::back_inserter(required),
                       [](const Value* input) { return !input->default_value; });
  return required;
}

std::vector<NamedDatum> ReadArchive(const std::string& path, const Graph& graph) {
  const auto file = MappedFile::Open(path);
  const std::vector<ArchivedArray> arrays = ListNumpyArchive(file->text());
  const auto find = [&](const std::string& name) {
    return std::ranges::find(arrays, name, &ArchivedArray::name);
  };
  const std::vector<const Value*> required = RequiredInputs(graph);
  std::vector<NamedDatum> sample;
  for (const Value* input : graph.inputs) {
    auto array = find(input->name);
    if (array == arrays.end() && !input->default_value) {
      const int64_t position = std::ranges::find(required, input) - required.begin();
      array = required.size() == 1 && arrays.size() == 1 ? arrays.begin() : find(StrCat("arr_", position));
    }
    if (array != arrays.end()) sample.push_back({input->name, array->Unpack()});
  }
  return sample;
}

std::vector<NamedDatum> ReadSubfolder(const std::string& folder, const Graph& graph) {
  if (!std::ranges::all_of(graph.inputs, [](const Value* input) { return input->declared.is_tensor(); }))
    return LoadInputs(graph, folder);
  const std::vector<std::string> files = MatchInputFiles(graph, folder);
  std::vector<NamedDatum> sample;
  for (size_t i = 0; i < files.size(); ++i) {
    if (!files[i].empty()) sample.push_back({graph.inputs[i]->name, LoadTensor(fs::path(folder) / files[i])});
  }
  return sample;
}

class SampleFolder : public SampleSource {
 public:
  SampleFolder(std::string path, std::vector<std::string> samples)
      : path_(std::move(path)), samples_(std::move(samples)) {}

  std::string Name() const override { return path_; }
  int64_t Count() const override { return std::ssize(samples_); }
  std::string NameOf(int64_t index) const override { return samples_[index]; }

  std::vector<NamedDatum> Read(int64_t index, const Graph& graph) const override {
    const std::string& path = samples_[index];
    std::error_code ignored;
    if (fs::is_directory(path, ignored)) return ReadSubfolder(path, graph);
    if (ExtensionOf(path) == ".npz") return ReadArchive(path, graph);
    return {{RequiredInputs(graph).at(0)->name, LoadTensor(path)}};
  }

 private:
  std::string path_;
  std::vector<std::string> samples_;
};

std::vector<std::string> ListSamples(const std::string& folder, const Graph& graph) {
  std::error_code error;
  const fs::directory_iterator entries(folder, error);
  Require(!error, folder, ": ", error.message(), "\n--calibration-data takes a folder of samples.");
  std::vector<std::string> samples, tensors;
  for (const fs::directory_entry& entry : entries) {
    const std::string name = entry.path().filename(), extension = ExtensionOf(name);
    if (name.starts_with('.')) continue;
    if (entry.is_directory(error) || extension == ".npz") {
      samples.push_back(entry.path());
    } else if ((extension == ".npy" || extension == ".pb") && !name.starts_with("output_")) {
      tensors.push_back(entry.path());
    }
  }
  if (samples.empty() && !tensors.empty())
    samples = RequiredInputs(graph).size() == 1 ? tensors : std::vector{folder};
  Require(!samples.empty(), folder, ": there is no sample in this folder\n",
          "Save each as an .npz file, or as a subfolder with NAME.npy for each input.");
  std::ranges::sort(samples);
  return samples;
}

}  // namespace

std::shared_ptr<const SampleSource> OpenSampleFolder(const std::string& path, const Graph& graph) {
  std::error_code ignored;
  const bool is_archive = ExtensionOf(path) == ".npz" && fs::is_regular_file(path, ignored);
  return std::make_shared<SampleFolder>(path, is_archive ? std::vector{path} : ListSamples(path, graph));
}

}  // namespace graphweld
