// A model that stays open for Python's InferenceSession.
#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "executor/session.h"
#include "support/files.h"
#include "support/json.h"
#include "verify/inputs.h"

namespace graphweld {

class ServedModel {
 public:
  // `words` are the model's path, and --threads, --target and --level. Throws as `run` does.
  explicit ServedModel(std::vector<std::string> words);

  // {"inputs", "outputs", "caches", "metadata"}, with types spelt as ONNX Runtime does.
  Json Interface() const;
  size_t input_count() const { return model_.graph().inputs.size(); }
  // `words` are the flags of test inputs.
  Inputs Sample(std::vector<std::string> words) const;

  // Throws kInput if the weights' file has been rewritten, since the results could then be anything.
  std::vector<Datum> Run(const Inputs& inputs, bool on_caches);
  std::vector<CacheState> Caches() const { return session_->Caches(); }

 private:
  void RequireFilesUnchanged() const;

  std::string path_;
  Model model_;
  std::optional<Session> session_;
  std::vector<std::pair<std::string, FileStamp>> mapped_files_;
};

}  // namespace graphweld
