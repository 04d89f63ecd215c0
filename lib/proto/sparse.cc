#include "proto/sparse.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <vector>

#include "proto/conversions.h"
#include "support/error.h"

namespace graphweld {

Tensor Densified(const onnx::SparseTensorProto& sparse, int64_t max_bytes) {
  const Tensor values = TensorFromProto(sparse.values());
  const Dims dims(sparse.dims().begin(), sparse.dims().end());
  if (!IsPlain(values.type()) || ByteSizeOf(values.type(), dims) > max_bytes) return {};
  Tensor dense(values.type(), dims);
  if (values.size() == 0) return dense;

  // Each value has one row-major position, or one coordinate for each axis.
  const Tensor indices = TensorFromProto(sparse.indices());
  const Dims lengths = indices.rank() == 1 ? Dims{dense.size()} : dims;
  const std::string& name = sparse.values().name();
  Require(IsInteger(indices.type()) && indices.size() == values.size() * std::ssize(lengths),
          "the indices of the sparse tensor '", name, "' do not fit its ", values.size(), " values");
  const int64_t width = SizeOf(values.type());
  for (int64_t i = 0, next = 0; i < values.size(); ++i) {
    int64_t position = 0;
    for (const int64_t length : lengths) {
      const int64_t index = indices.IntAt(next++);
      Require(index >= 0 && index < length, "the sparse tensor '", name, "' has the index ", index,
              ", outside its shape ", ListText(dims));
      position = position * length + index;
    }
    std::ranges::copy(values.bytes().subspan(i * width, width), &dense.mutable_bytes()[position * width]);
  }
  return dense;
}

void SetSparse(const Tensor& dense, onnx::SparseTensorProto& sparse) {
  const int64_t width = SizeOf(dense.type());
  std::vector<int64_t> positions;
  std::string bytes;
  for (int64_t i = 0; i < dense.size(); ++i) {
    const std::span<const std::byte> element = dense.bytes().subspan(i * width, width);
    if (std::ranges::count(element, std::byte{0}) == width) continue;
    positions.push_back(i);
    bytes.append(reinterpret_cast<const char*>(element.data()), element.size());
  }
  sparse.mutable_dims()->Assign(dense.dims().begin(), dense.dims().end());
  SetHeader(dense.type(), {std::ssize(positions)}, *sparse.mutable_values());
  sparse.mutable_values()->set_raw_data(bytes);
  TensorToProto(Tensor::Int64s(positions), *sparse.mutable_indices());
}

}  // namespace graphweld
