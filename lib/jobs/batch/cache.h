// Results by the content that they were made from. An entry carries a checksum, and names the model's file
// and its data by their hashes, so any number of batches can share a cache and no damage goes unseen.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "support/file_transaction.h"

namespace graphweld {

class ResultCache {
 public:
  explicit ResultCache(std::string folder) : folder_(std::move(folder)) {}

  // Stages an entry for the model that `files` has staged as `output`. Throws kOutput.
  void Store(FileTransaction& files, const std::string& key, const std::string& output,
             const std::string& report) const;

  struct Restored {
    std::string report;
    int64_t model_bytes;
  };
  // Stages the model as `output`, unless that holds it already. Nothing when the entry is missing or damaged.
  std::optional<Restored> Restore(FileTransaction& files, const std::string& key,
                                  const std::string& output) const;

 private:
  std::string folder_;
};

}  // namespace graphweld
