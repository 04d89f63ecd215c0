// Which name a model's data file may take, and whose data an existing file is.
#pragma once

#include <string>

#include "support/file_transaction.h"

namespace graphweld {

// The names of one model's data file, in order: OUT.data, OUT.1.data, ... beside the real file.
class DataFileNames {
 public:
  // `source` is the model that the job has read, if any.
  DataFileNames(Destination model, const std::string& source, const FileTransaction& files);

  std::string FirstFree() const;
  std::string FirstUsable() const;  // Free, or replaceable.
  // Whether the file is the data of the model being replaced, and of no input or other model.
  bool MayReplace(const std::string& path) const;

 private:
  std::string First(bool may_be_taken) const;

  Destination model_;
  bool in_place_;
  const FileTransaction& files_;
};

// A guard for a FileTransaction: throws kOutput if a model in the same folder keeps its weights there.
void RequireNoModelsData(const Destination& destination);

}  // namespace graphweld
