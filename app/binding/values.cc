#include "binding/values.h"

#include <algorithm>
#include <memory>
#include <span>
#include <string>

#include "support/integers.h"

namespace graphweld {
namespace {

std::span<const GraphweldValue> ItemsOf(const GraphweldValue& value) {
  return {static_cast<const GraphweldValue*>(value.data),
          static_cast<size_t>(CheckedProduct(std::span(value.dims, value.rank)))};
}

Tensor BorrowedTensor(const GraphweldValue& value) {
  const auto type = static_cast<ElementType>(value.type);
  const Dims dims(value.dims, value.dims + value.rank);
  if (type == ElementType::kString) {
    std::vector<std::string> strings;
    for (const GraphweldValue& item : ItemsOf(value)) {
      strings.emplace_back(static_cast<const char*>(item.data), item.dims[0]);
    }
    return Tensor::Strings(dims, std::move(strings));
  }
  const size_t bytes = ByteSizeOf(type, dims);
  if (bytes == 0) return {type, dims};
  static const auto kCaller = std::make_shared<const ByteSource>();
  return Tensor::View(type, dims, {static_cast<const std::byte*>(value.data), bytes}, kCaller);
}

}  // namespace

Tensor DeepCopy(const Tensor& tensor) {
  if (!tensor || tensor.type() == ElementType::kString) return tensor;
  Tensor copy(tensor.type(), tensor.dims());
  std::ranges::copy(tensor.bytes(), copy.mutable_bytes().begin());
  return copy;
}

Datum DatumOf(const GraphweldValue& value) {
  if (value.kind == kGraphweldNothing) return {};
  if (value.kind == kGraphweldTensor) {
    const Tensor tensor = BorrowedTensor(value);
    return IsPlain(tensor.type()) ? tensor : DeepCopy(tensor);
  }
  std::vector<Tensor> tensors;
  for (const GraphweldValue& item : ItemsOf(value)) tensors.push_back(DeepCopy(BorrowedTensor(item)));
  return Datum::Sequence(std::move(tensors));
}

GraphweldValue ValueStore::Describe(const Datum& datum) {
  GraphweldValue value{.kind = kGraphweldNothing, .cache_axis = -1};
  if (datum.is_sequence) {
    std::vector<GraphweldValue>& items = lists_.emplace_back();
    if (datum.keys) items.push_back(Describe(datum.keys));
    for (const Tensor& tensor : datum.sequence) items.push_back(Describe(tensor));
    value.kind = datum.keys ? kGraphweldMaps : kGraphweldSequence;
    value.rank = 1;
    value.dims = &lengths_.emplace_back(std::ssize(items));
    value.data = items.data();
  } else if (datum) {
    const Tensor& tensor = tensors_.emplace_back(datum.tensor);
    value.kind = kGraphweldTensor;
    value.type = static_cast<int32_t>(tensor.type());
    value.rank = tensor.rank();
    value.dims = tensor.dims().data();
    value.tensor = &tensor;
    if (tensor.type() == ElementType::kString) {
      value.data = DescribeStrings(tensor);
    } else {
      value.data = tensor.bytes().data();
    }
  }
  return value;
}

const GraphweldValue* ValueStore::DescribeStrings(const Tensor& tensor) {
  std::vector<GraphweldValue>& items = lists_.emplace_back();
  for (const std::string& text : tensor.strings()) {
    items.push_back({.kind = kGraphweldTensor,
                     .type = static_cast<int32_t>(ElementType::kUint8),
                     .rank = 1,
                     .cache_axis = -1,
                     .dims = &lengths_.emplace_back(std::ssize(text)),
                     .data = text.data()});
  }
  return items.data();
}

}  // namespace graphweld
