// A ModelProto whose large tensors' data lies outside of it, as protobuf would copy it and stops at 2 GiB.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>

#include "support/tensor.h"

namespace google::protobuf {
class Arena;
}

namespace onnx {
class AttributeProto;
class GraphProto;
class ModelProto;
class SparseTensorProto;
class TensorProto;
}  // namespace onnx

namespace graphweld {

// From this size on, data is a payload.
inline constexpr int64_t kPayloadBytes = 1024;
// How deeply subgraphs may nest.
inline constexpr int kMaxGraphDepth = 64;

// The data of a TensorProto that holds none itself.
struct Payload {
  Tensor tensor;
  bool typed = false;  // It stands for the repeated field of its type, such as float_data, not for raw_data.
};

class ModelMessage {
 public:
  ModelMessage();
  ModelMessage(ModelMessage&&) noexcept;
  ModelMessage& operator=(ModelMessage&&) noexcept;
  ~ModelMessage();
  ModelMessage Clone();  // Shares the payloads' bytes.

  onnx::ModelProto& proto() { return *proto_; }
  const onnx::ModelProto& proto() const { return *proto_; }

  // Payloads go by the address of their message, which must be part of proto().
  const Payload* FindPayload(const onnx::TensorProto& tensor) const;
  void SetPayload(const onnx::TensorProto& tensor, Payload payload);
  Payload TakePayload(const onnx::TensorProto& tensor);  // Without a tensor when there is none.
  int64_t PayloadBytes() const;
  // Copies the payload, if there is one, into its message.
  void Inline(onnx::TensorProto& tensor);
  void InlineAll();

  // The data, wherever it lies.
  Tensor TensorOf(const onnx::TensorProto& tensor) const;
  // Sets the type, the dimensions and the data, which is a payload if it is large.
  void SetTensor(onnx::TensorProto& proto, const Tensor& tensor);

  bool external_data = false;  // Some payloads came from separate files, or should go to one.

 private:
  std::unique_ptr<google::protobuf::Arena> arena_;
  onnx::ModelProto* proto_;
  std::unordered_map<const onnx::TensorProto*, Payload> payloads_;
};

// Every tensor below a message, in subgraphs, functions and sparse tensors too, in a fixed order.
using TensorVisitor = std::function<void(onnx::TensorProto&)>;
void ForEachTensor(onnx::ModelProto& model, const TensorVisitor& visit);
void ForEachTensor(onnx::GraphProto& graph, const TensorVisitor& visit);
void ForEachTensor(onnx::SparseTensorProto& sparse, const TensorVisitor& visit);
void ForEachTensor(onnx::AttributeProto& attribute, const TensorVisitor& visit);

}  // namespace graphweld
