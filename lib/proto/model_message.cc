#include "proto/model_message.h"

#include <onnx/onnx_pb.h>

#include <vector>

#include "proto/conversions.h"

namespace graphweld {
namespace {

// Large blocks: a model is hundreds of thousands of small messages.
std::unique_ptr<google::protobuf::Arena> NewArena() {
  google::protobuf::ArenaOptions options;
  options.start_block_size = size_t{8} << 10;
  options.max_block_size = size_t{1} << 20;
  return std::make_unique<google::protobuf::Arena>(options);
}

void ForEachTensor(google::protobuf::RepeatedPtrField<onnx::NodeProto>& nodes, const TensorVisitor& visit) {
  for (onnx::NodeProto& node : nodes) {
    for (onnx::AttributeProto& attribute : *node.mutable_attribute())
      graphweld::ForEachTensor(attribute, visit);
  }
}

}  // namespace

ModelMessage::ModelMessage()
    : arena_(NewArena()), proto_(google::protobuf::Arena::Create<onnx::ModelProto>(arena_.get())) {}
ModelMessage::ModelMessage(ModelMessage&&) noexcept = default;
ModelMessage& ModelMessage::operator=(ModelMessage&&) noexcept = default;
ModelMessage::~ModelMessage() = default;

ModelMessage ModelMessage::Clone() {
  ModelMessage copy;
  copy.external_data = external_data;
  *copy.proto_ = *proto_;
  std::vector<const Payload*> payloads;
  ForEachTensor(*proto_, [&](const onnx::TensorProto& tensor) { payloads.push_back(FindPayload(tensor)); });
  auto next = payloads.begin();
  ForEachTensor(*copy.proto_, [&](const onnx::TensorProto& tensor) {
    if (const Payload* payload = *next++) copy.SetPayload(tensor, *payload);
  });
  return copy;
}

const Payload* ModelMessage::FindPayload(const onnx::TensorProto& tensor) const {
  const auto found = payloads_.find(&tensor);
  return found == payloads_.end() ? nullptr : &found->second;
}

void ModelMessage::SetPayload(const onnx::TensorProto& tensor, Payload payload) {
  payloads_.insert_or_assign(&tensor, std::move(payload));
}

int64_t ModelMessage::PayloadBytes() const {
  int64_t total = 0;
  for (const auto& [proto, payload] : payloads_) total += payload.tensor.byte_size();
  return total;
}

Payload ModelMessage::TakePayload(const onnx::TensorProto& tensor) {
  const auto entry = payloads_.extract(&tensor);
  return entry ? std::move(entry.mapped()) : Payload();
}

void ModelMessage::Inline(onnx::TensorProto& tensor) {
  const Payload payload = TakePayload(tensor);
  if (payload.tensor) (payload.typed ? SetTypedData : SetRawData)(payload.tensor, tensor);
}

void ModelMessage::InlineAll() {
  ForEachTensor(*proto_, [this](onnx::TensorProto& tensor) { Inline(tensor); });
}

Tensor ModelMessage::TensorOf(const onnx::TensorProto& tensor) const {
  const Payload* payload = FindPayload(tensor);
  return payload ? payload->tensor : TensorFromProto(tensor);
}

void ModelMessage::SetTensor(onnx::TensorProto& proto, const Tensor& tensor) {
  SetHeader(tensor.type(), tensor.dims(), proto);
  if (std::ssize(tensor.bytes()) >= kPayloadBytes) {
    ClearData(proto);
    SetPayload(proto, {tensor});
  } else {
    payloads_.erase(&proto);
    SetRawData(tensor, proto);
  }
}

void ForEachTensor(onnx::ModelProto& model, const TensorVisitor& visit) {
  if (model.has_graph()) ForEachTensor(*model.mutable_graph(), visit);
  for (onnx::TrainingInfoProto& training : *model.mutable_training_info()) {
    if (training.has_initialization()) ForEachTensor(*training.mutable_initialization(), visit);
    if (training.has_algorithm()) ForEachTensor(*training.mutable_algorithm(), visit);
  }
  for (onnx::FunctionProto& function : *model.mutable_functions()) {
    ForEachTensor(*function.mutable_node(), visit);
    for (onnx::AttributeProto& attribute : *function.mutable_attribute_proto())
      ForEachTensor(attribute, visit);
  }
}

void ForEachTensor(onnx::GraphProto& graph, const TensorVisitor& visit) {
  ForEachTensor(*graph.mutable_node(), visit);
  for (onnx::TensorProto& tensor : *graph.mutable_initializer()) visit(tensor);
  for (onnx::SparseTensorProto& sparse : *graph.mutable_sparse_initializer()) ForEachTensor(sparse, visit);
}

void ForEachTensor(onnx::SparseTensorProto& sparse, const TensorVisitor& visit) {
  if (sparse.has_values()) visit(*sparse.mutable_values());
  if (sparse.has_indices()) visit(*sparse.mutable_indices());
}

void ForEachTensor(onnx::AttributeProto& attribute, const TensorVisitor& visit) {
  if (attribute.has_t()) visit(*attribute.mutable_t());
  if (attribute.has_g()) ForEachTensor(*attribute.mutable_g(), visit);
  if (attribute.has_sparse_tensor()) ForEachTensor(*attribute.mutable_sparse_tensor(), visit);
  for (onnx::TensorProto& tensor : *attribute.mutable_tensors()) visit(tensor);
  for (onnx::GraphProto& graph : *attribute.mutable_graphs()) ForEachTensor(graph, visit);
  for (onnx::SparseTensorProto& sparse : *attribute.mutable_sparse_tensors()) ForEachTensor(sparse, visit);
}

}  // namespace graphweld
