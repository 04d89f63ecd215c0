// Where calibration samples come from.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "formats/tensor_file.h"
#include "graph/graph.h"

namespace graphweld {

// Each sample is read several times, one at a time and on the job's own thread, and must stay the same.
class SampleSource {
 public:
  virtual ~SampleSource() = default;

  virtual std::string Name() const = 0;  // For messages: a folder's path.
  virtual int64_t Count() const = 0;
  virtual std::string NameOf(int64_t index) const = 0;
  // The sample's values, under the names of the graph's inputs; others are ignored. Element types and a
  // missing batch axis are put right afterwards. Throwing kInput skips the sample, with that message as the
  // cause.
  virtual std::vector<NamedDatum> Read(int64_t index, const Graph& graph) const = 0;
};

// Each subfolder is a sample as LoadInputs takes it, and so is each .npz file. Without any, each .npy or .pb
// file is a sample for a model of one input, and the folder itself is one for any other model. `path` may
// also be a single .npz file. Throws kInput when there is no sample.
std::shared_ptr<const SampleSource> OpenSampleFolder(const std::string& path, const Graph& graph);

}  // namespace graphweld
