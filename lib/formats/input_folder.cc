#include "formats/input_folder.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>

#include "support/error.h"
#include "support/files.h"

namespace graphweld {
namespace {

using Assignment = std::vector<std::string>;  // A file for each input of the graph, or "".

class InputMatcher {
 public:
  InputMatcher(const Graph& graph, std::string folder) : inputs_(graph.inputs), folder_(std::move(folder)) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      index_of_[inputs_[i]->name] = i;
      if (!inputs_[i]->default_value) required_.push_back(i);
    }
  }

  Assignment Match() const {
    const Assignment named = NamedFiles(), protos = ProtoFiles();
    Assignment numbered(inputs_.size());
    for (size_t k = 0; k < required_.size(); ++k)
      numbered[required_[k]] = IfPresent(StrCat("input_", k, ".npy"));
    RequireCountingFromZero(named, protos);

    // Keras calls its inputs input_1, input_2, ..., so that input_1.npy may be a name or a position.
    const Assignment by_name = Prefer({named, protos, Without(numbered, named)});
    const Assignment by_position = Prefer({Without(named, numbered), protos, numbered});
    const auto uses_all = [&](const Assignment& reading) {
      return IsEmpty(Without(named, reading)) && IsEmpty(Without(numbered, reading));
    };
    if (by_name == by_position || uses_all(by_name)) return by_name;
    Require(uses_all(by_position), folder_,
            ": its files input_K.npy may be named after the inputs or numbered by position\n",
            "Keep either NAME.npy for each input, or input_0.npy, input_1.npy, ...");
    return by_position;
  }

 private:
  std::string PathOf(const std::string& name) const { return std::filesystem::path(folder_) / name; }
  std::string IfPresent(const std::string& name) const { return NameIsTaken(PathOf(name)) ? name : ""; }

  static bool IsEmpty(const Assignment& files) { return std::ranges::all_of(files, &std::string::empty); }

  static Assignment Without(Assignment files, const Assignment& others) {
    const std::set<std::string> taken(others.begin(), others.end());
    std::ranges::replace_if(files, [&](const std::string& file) { return taken.contains(file); }, "");
    return files;
  }

  // For each input, the first file that any of these gives it.
  Assignment Prefer(std::initializer_list<Assignment> choices) const {
    Assignment files(inputs_.size());
    for (const Assignment& choice : choices) {
      for (size_t i = 0; i < files.size(); ++i) {
        if (files[i].empty()) files[i] = choice[i];
      }
    }
    return files;
  }

  Assignment NamedFiles() const {
    Assignment files;
    std::map<std::string, const Value*> owners;
    for (const Value* input : inputs_) {
      const std::string& file = files.emplace_back(IfPresent(FileNameOfInput(*input)));
      const Value* owner = owners.try_emplace(file, input).first->second;
      Require(file.empty() || owner == input, PathOf(file), ": this name fits both '", owner->name, "' and '",
              input->name, "'\nNumber the files instead: input_0.npy, input_1.npy, ...");
    }
    return files;
  }

  std::string StoredName(const std::string& file) const {
    onnx::TensorProto tensor;
    return tensor.ParseFromString(MappedFile::Open(PathOf(file))->text()) ? tensor.name() : "";
  }

  Assignment ProtoFiles() const {
    std::vector<std::pair<std::string, std::string>> stored;  // The file and its tensor's name, by K.
    bool names_are_stems = true;  // A writer that does not know the model names each tensor after its file.
    for (size_t k = 0; k <= inputs_.size(); ++k) {
      const std::string file = IfPresent(StrCat("input_", k, ".pb"));
      stored.emplace_back(file, file.empty() ? "" : StoredName(file));
      names_are_stems &= file.empty() || stored.back().second + ".pb" == file;
    }
    const bool all_name_inputs = std::ranges::all_of(
        stored, [&](const auto& entry) { return entry.first.empty() || index_of_.contains(entry.second); });
    Assignment files(inputs_.size());
    for (size_t k = 0; k < stored.size(); ++k) {
      const auto& [file, name] = stored[k];
      const bool named = index_of_.contains(name) && (all_name_inputs || !names_are_stems);
      if (file.empty() || (!named && k >= required_.size())) continue;
      const size_t input = named ? index_of_.at(name) : required_[k];
      Require(files[input].empty(), folder_, ": ", files[input], " and ", file, " both hold the input '",
              inputs_[input]->name, "'\nA tensor's stored name counts before its file's number.");
      files[input] = file;
    }
    return files;
  }

  // Files numbered from 1 would each reach the input after their own.
  void RequireCountingFromZero(const Assignment& named, const Assignment& protos) const {
    if (required_.empty() || !named[required_[0]].empty() || !protos[required_[0]].empty()) return;
    if (!IfPresent("input_0.npy").empty()) return;
    for (const char* extension : {".pb", ".npy"}) {
      const Assignment beyond = {IfPresent(StrCat("input_", required_.size(), extension))};
      Require(IsEmpty(Without(Without(beyond, named), protos)), PathOf(beyond[0]),
              ": the model has no input with this number\nNumber the files from input_0", extension, ".");
    }
  }

  const std::vector<Value*>& inputs_;
  const std::string folder_;
  std::map<std::string, size_t> index_of_;
  std::vector<size_t> required_;  // The inputs without a default.
};

}  // namespace

std::string FileNameOfInput(const Value& input) {
  std::string name = input.name + ".npy";
  std::ranges::replace(name, '/', '_');
  return name;
}

std::vector<std::string> MatchInputFiles(const Graph& graph, const std::string& folder) {
  std::error_code error;
  Require(std::filesystem::is_directory(folder, error), folder, ": there is no such folder of inputs");
  return InputMatcher(graph, folder).Match();
}

}  // namespace graphweld
