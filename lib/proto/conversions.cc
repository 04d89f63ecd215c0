#include "proto/conversions.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

static_assert(std::endian::native == std::endian::little, "raw_data is used in place");

using onnx::AttributeProto;
using onnx::TensorProto;

// The repeated field that ONNX assigns to an element type.
enum class Field { kFloat, kDouble, kInt32, kInt64, kUint64 };

Field FieldOf(ElementType type) {
  switch (type) {
    case ElementType::kFloat32:
    case ElementType::kComplex64:
      return Field::kFloat;
    case ElementType::kFloat64:
    case ElementType::kComplex128:
      return Field::kDouble;
    case ElementType::kInt64:
      return Field::kInt64;
    case ElementType::kUint32:
    case ElementType::kUint64:
      return Field::kUint64;
    default:
      return Field::kInt32;
  }
}

// How many bytes of raw data one entry of that field stands for. Types below 8 bits come packed into bytes.
int EntryBytes(ElementType type) {
  const bool complex = type == ElementType::kComplex64 || type == ElementType::kComplex128;
  return std::max(1, SizeOf(type) / (complex ? 2 : 1));
}

std::string Describe(const TensorProto& proto) {
  return proto.name().empty() ? "a tensor" : StrCat("the tensor '", proto.name(), "'");
}

template <typename Entries>
Tensor FromEntries(const TensorProto& proto, TensorHeader header, const Entries& entries) {
  const int64_t width = EntryBytes(header.type);
  RequireByteSize(proto, entries.size() * width);
  Tensor tensor(header.type, std::move(header.dims));
  std::byte* next = tensor.mutable_bytes().data();
  for (auto entry : entries) {
    if (header.type == ElementType::kBool) entry = entry != 0;
    std::memcpy(next, &entry, width);
    next += width;
  }
  return tensor;
}

template <typename Entry>
void ToEntries(const Tensor& tensor, google::protobuf::RepeatedField<Entry>& entries) {
  const size_t width = EntryBytes(tensor.type());
  const bool extends_sign = tensor.type() == ElementType::kInt8 || tensor.type() == ElementType::kInt16;
  for (size_t i = 0; i < tensor.bytes().size() / width; ++i) {
    Entry entry = 0;
    std::memcpy(&entry, tensor.bytes().data() + i * width, width);
    entries.Add(extends_sign ? static_cast<Entry>(tensor.IntAt(static_cast<int64_t>(i))) : entry);
  }
}

Expr DimensionFromProto(const onnx::TensorShapeProto::Dimension& dim) {
  // Exporters put these on every dynamic axis, whether or not the sizes are equal.
  static constexpr std::array<std::string_view, 7> kPlaceholders = {"",     "?",    "*",      "-1",
                                                                    "None", "none", "unknown"};
  if (dim.has_dim_value()) return dim.dim_value() >= 0 ? Expr(dim.dim_value()) : Expr::Unknown();
  return std::ranges::count(kPlaceholders, dim.dim_param()) ? Expr::Unknown()
                                                            : Expr::Symbol(dim.dim_param(), 0);
}

Type TensorTypeFromProto(const onnx::TypeProto::Tensor& proto, TypeKind kind) {
  const auto element = ElementTypeFromNumber(proto.elem_type());
  Require(element || proto.elem_type() == 0, proto.elem_type(), " is not an element type");
  Type type{.kind = kind, .element = element.value_or(ElementType::kUnknown)};
  if (!proto.has_shape()) return type;
  if (proto.shape().dim_size() > kMaxRank) {
    Fail(ErrorKind::kLimit, "rank ", proto.shape().dim_size(), " is past the limit of ", kMaxRank);
  }
  type.shape.emplace().reserve(proto.shape().dim_size());
  for (const auto& dim : proto.shape().dim()) type.shape->push_back(DimensionFromProto(dim));
  return type;
}

// Files from before IR version 2 do not state it.
AttributeProto::AttributeType TypeOf(const AttributeProto& proto) {
  if (proto.type() != AttributeProto::UNDEFINED) return proto.type();
  if (proto.has_f()) return AttributeProto::FLOAT;
  if (proto.has_i()) return AttributeProto::INT;
  if (proto.has_s()) return AttributeProto::STRING;
  if (proto.has_t()) return AttributeProto::TENSOR;
  if (proto.floats_size()) return AttributeProto::FLOATS;
  if (proto.ints_size()) return AttributeProto::INTS;
  return proto.strings_size() ? AttributeProto::STRINGS : AttributeProto::UNDEFINED;
}

AttributeValue ValueOf(const AttributeProto& proto) {
  if (!proto.ref_attr_name().empty()) return AttributeReference{proto.ref_attr_name()};
  switch (TypeOf(proto)) {
    case AttributeProto::FLOAT:
      return proto.f();
    case AttributeProto::INT:
      return proto.i();
    case AttributeProto::STRING:
      return proto.s();
    case AttributeProto::TENSOR:
      return TensorFromProto(proto.t());
    case AttributeProto::FLOATS:
      return std::vector<float>(proto.floats().begin(), proto.floats().end());
    case AttributeProto::INTS:
      return std::vector<int64_t>(proto.ints().begin(), proto.ints().end());
    case AttributeProto::STRINGS:
      return std::vector<std::string>(proto.strings().begin(), proto.strings().end());
    default:
      return OpaqueAttribute{};
  }
}

// Stores each kind of value, and returns its type.
struct ValueWriter {
  using Kind = AttributeProto::AttributeType;
  Kind operator()(const OpaqueAttribute&) const { return proto.type(); }
  Kind operator()(const AttributeReference& value) const {
    proto.set_ref_attr_name(value.name);
    return proto.type();
  }
  Kind operator()(int64_t value) const { return proto.set_i(value), AttributeProto::INT; }
  Kind operator()(float value) const { return proto.set_f(value), AttributeProto::FLOAT; }
  Kind operator()(const std::string& value) const { return proto.set_s(value), AttributeProto::STRING; }
  Kind operator()(const Tensor& value) const {
    TensorToProto(value, *proto.mutable_t());
    return AttributeProto::TENSOR;
  }
  Kind operator()(Graph*) const { return proto.mutable_g()->Clear(), AttributeProto::GRAPH; }
  Kind operator()(const std::vector<int64_t>& values) const {
    proto.mutable_ints()->Assign(values.begin(), values.end());
    return AttributeProto::INTS;
  }
  Kind operator()(const std::vector<float>& values) const {
    proto.mutable_floats()->Assign(values.begin(), values.end());
    return AttributeProto::FLOATS;
  }
  Kind operator()(const std::vector<std::string>& values) const {
    for (const std::string& value : values) proto.add_strings(value);
    return AttributeProto::STRINGS;
  }

  AttributeProto& proto;
};

}  // namespace

TensorHeader HeaderOf(const TensorProto& proto) {
  const auto type = ElementTypeFromNumber(proto.data_type());
  if (!type) Fail(ErrorKind::kInput, Describe(proto), " has the unknown element type ", proto.data_type());
  TensorHeader header{*type, Dims(proto.dims().begin(), proto.dims().end())};
  try {
    ByteSizeOf(header.type, header.dims);
  } catch (const Error& error) {
    Fail(error.kind(), Describe(proto), ": ", error.what());
  }
  return header;
}

void RequireByteSize(const TensorProto& proto, int64_t bytes) {
  const auto [type, dims] = HeaderOf(proto);
  if (const int64_t needed = ByteSizeOf(type, dims); needed != bytes) {
    Fail(ErrorKind::kInput, Describe(proto), " is ", NameOf(type), ListText(dims), " and needs ", needed,
         " bytes of data, but has ", bytes);
  }
}

Tensor TensorFromProto(const TensorProto& proto) {
  TensorHeader header = HeaderOf(proto);
  if (proto.data_location() == TensorProto::EXTERNAL) {
    Fail(ErrorKind::kInput, Describe(proto), " has its data in another file, which cannot be used here");
  }
  if (header.type == ElementType::kString) {
    return Tensor::Strings(std::move(header.dims), {proto.string_data().begin(), proto.string_data().end()});
  }
  if (!proto.raw_data().empty()) {
    RequireByteSize(proto, std::ssize(proto.raw_data()));
    Tensor tensor(header.type, std::move(header.dims));
    std::memcpy(tensor.mutable_bytes().data(), proto.raw_data().data(), proto.raw_data().size());
    return tensor;
  }
  switch (FieldOf(header.type)) {
    case Field::kFloat:
      return FromEntries(proto, std::move(header), proto.float_data());
    case Field::kDouble:
      return FromEntries(proto, std::move(header), proto.double_data());
    case Field::kInt64:
      return FromEntries(proto, std::move(header), proto.int64_data());
    case Field::kUint64:
      return FromEntries(proto, std::move(header), proto.uint64_data());
    default:
      return FromEntries(proto, std::move(header), proto.int32_data());
  }
}

void TensorToProto(const Tensor& tensor, TensorProto& proto) {
  SetHeader(tensor.type(), tensor.dims(), proto);
  SetRawData(tensor, proto);
}

void SetHeader(ElementType type, const Dims& dims, TensorProto& proto) {
  proto.set_data_type(static_cast<int32_t>(type));
  proto.mutable_dims()->Assign(dims.begin(), dims.end());
}

void SetRawData(const Tensor& tensor, TensorProto& proto) {
  ClearData(proto);
  if (tensor.type() == ElementType::kString) {
    for (const std::string& text : tensor.strings()) proto.add_string_data(text);
  } else {
    proto.set_raw_data(reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size());
  }
}

void SetTypedData(const Tensor& tensor, TensorProto& proto) {
  if (tensor.type() == ElementType::kString) return SetRawData(tensor, proto);
  ClearData(proto);
  switch (FieldOf(tensor.type())) {
    case Field::kFloat:
      return ToEntries(tensor, *proto.mutable_float_data());
    case Field::kDouble:
      return ToEntries(tensor, *proto.mutable_double_data());
    case Field::kInt64:
      return ToEntries(tensor, *proto.mutable_int64_data());
    case Field::kUint64:
      return ToEntries(tensor, *proto.mutable_uint64_data());
    case Field::kInt32:
      return ToEntries(tensor, *proto.mutable_int32_data());
  }
}

void ClearData(TensorProto& proto) {
  proto.clear_raw_data();
  proto.clear_float_data();
  proto.clear_double_data();
  proto.clear_int32_data();
  proto.clear_int64_data();
  proto.clear_uint64_data();
  proto.clear_string_data();
}

Type TypeFromProto(const onnx::TypeProto& proto) {
  if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) return {};
  const bool optional = proto.has_optional_type();
  const onnx::TypeProto& content = optional ? proto.optional_type().elem_type() : proto;
  if (content.has_tensor_type()) {
    return TensorTypeFromProto(content.tensor_type(),
                               optional ? TypeKind::kOptionalTensor : TypeKind::kTensor);
  }
  if (const onnx::TypeProto& element = content.sequence_type().elem_type(); element.has_tensor_type()) {
    return TensorTypeFromProto(element.tensor_type(),
                               optional ? TypeKind::kOptionalSequence : TypeKind::kSequence);
  }
  return {.kind = TypeKind::kOther};
}

void TypeToProto(const Type& type, onnx::TypeProto& proto) {
  if (type.kind == TypeKind::kUnknown || type.kind == TypeKind::kOther) return;
  onnx::TypeProto* inner = &proto;
  if (type.kind == TypeKind::kOptionalTensor || type.kind == TypeKind::kOptionalSequence) {
    inner = inner->mutable_optional_type()->mutable_elem_type();
  }
  if (type.kind == TypeKind::kSequence || type.kind == TypeKind::kOptionalSequence) {
    inner = inner->mutable_sequence_type()->mutable_elem_type();
  }
  onnx::TypeProto::Tensor& tensor = *inner->mutable_tensor_type();
  tensor.Clear();
  if (type.element != ElementType::kUnknown) tensor.set_elem_type(static_cast<int32_t>(type.element));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *tensor.mutable_shape();
  for (const Expr& size : *type.shape) {
    auto& dim = *shape.add_dim();
    if (size.is_constant()) {
      dim.set_dim_value(*size.constant());
    } else if (!size.HasUnknown()) {
      dim.set_dim_param(size.ToString());
    }
  }
}

Attribute AttributeFromProto(const AttributeProto& proto) {
  Attribute attribute{proto.name(), ValueOf(proto)};
  AttributeProto rest;
  if (std::holds_alternative<OpaqueAttribute>(attribute.value)) {
    rest = proto;
    rest.clear_name();
  } else {
    if (std::holds_alternative<AttributeReference>(attribute.value)) rest.set_type(proto.type());
    if (!proto.doc_string().empty()) rest.set_doc_string(proto.doc_string());
    if (!proto.unknown_fields().empty()) rest.mutable_unknown_fields()->MergeFrom(proto.unknown_fields());
  }
  attribute.extras = rest.SerializeAsString();
  return attribute;
}

void AttributeToProto(const Attribute& attribute, AttributeProto& proto) {
  Ensure(attribute.extras.empty() || proto.MergeFromString(attribute.extras), "an attribute is malformed");
  proto.set_name(attribute.name);
  proto.set_type(std::visit(ValueWriter{proto}, attribute.value));
}

}  // namespace graphweld
