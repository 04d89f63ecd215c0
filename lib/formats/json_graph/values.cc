#include "formats/json_graph/values.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "formats/external_data.h"
#include "proto/conversions.h"
#include "support/error.h"
#include "support/tensor_elements.h"

namespace graphweld::json_graph {
namespace {

using Kind = Json::Kind;
using onnx::TensorProto;

const Keys kTrailingKeys = {"doc", "metadata", "protobuf"};
const Keys kTypeKeys = {"dtype", "shape", "sequence", "optional", "map"};

template <typename T>
T ReadReal(const Json& json) {
  const std::string& text = json.text();
  const bool special = text == "NaN" || text == "Infinity" || text == "-Infinity";
  if (!json.Is(Kind::kNumber) && !special) json.Expect("a number");
  T number = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc()) return number;
  if (std::abs(std::strtod(text.c_str(), nullptr)) > 1) json.Expect("a number within its type's range");
  return text.starts_with('-') ? -T{0} : T{0};
}

template <typename T>
Json WriteReal(T number) {
  if (std::isnan(number)) return Json::OfString("NaN");
  if (std::isinf(number)) return Json::OfString(number < 0 ? "-Infinity" : "Infinity");
  char digits[32];
  Json json(Kind::kNumber, {digits, std::to_chars(digits, std::end(digits), number).ptr});
  return json.IsInteger() ? Json(Kind::kNumber, json.text() + ".0") : json;
}

ElementType ReadElementType(const Json& json) {
  if (const auto type = ElementTypeFromName(json.String()); type && *type != ElementType::kUnknown)
    return *type;
  Keys names;
  for (int number = 1; const auto type = ElementTypeFromNumber(number); ++number)
    names.emplace_back(NameOf(*type));
  const std::string nearest = json.text() == "double" ? "float64" : NearestName(json.text(), names);
  json.Expect(StrCat("an element type such as \"", nearest.empty() ? "float32" : nearest, "\""));
}

Json WriteElementType(int32_t number) {
  return Json::OfString(std::string(NameOf(ElementTypeFromNumber(number).value_or(ElementType::kFloat32))));
}

void ReadElement(const Json& json, Tensor& tensor, int64_t index) {
  const ElementType type = tensor.type();
  if (IsNarrowFloat(type)) {
    const double number = ReadReal<double>(json);
    WriteElements(tensor, index, {&number, 1}, {.saturate = false, .power_of_two = Narrowing::kNearest});
    if (std::isfinite(number) != std::isfinite(tensor.DoubleAt(index)))
      json.Expect("a number within its type's range");
  } else if (IsFloat(type)) {
    const double number = type == ElementType::kFloat32 ? ReadReal<float>(json) : ReadReal<double>(json);
    tensor.SetDouble(index, number);
    if (std::isfinite(number) != std::isfinite(tensor.DoubleAt(index)))
      json.Expect("a number within its type's range");
  } else if (type == ElementType::kUint64) {
    const std::string& text = json.text();
    const auto error =
        std::from_chars(text.data(), text.data() + text.size(), tensor.mutable_values<uint64_t>()[index]);
    if (!json.IsInteger() || error.ec != std::errc()) json.Expect("an integer that fits uint64");
  } else {
    const int64_t number = json.Is(Kind::kBool) ? json.Bool() : json.Integer();
    tensor.SetInt(index, number);
    if (tensor.IntAt(index) != number) json.Expect(StrCat("an integer that fits ", NameOf(type)));
  }
}

Json WriteElement(const Tensor& tensor, int64_t index) {
  const ElementType type = tensor.type();
  if (type == ElementType::kString) return Json::OfString(tensor.strings()[index]);
  if (type == ElementType::kFloat64) return WriteReal(tensor.DoubleAt(index));
  if (IsFloat(type)) return WriteReal(static_cast<float>(tensor.DoubleAt(index)));
  if (type == ElementType::kBool) return Json(Kind::kBool, tensor.IntAt(index) ? "true" : "false");
  if (type == ElementType::kUint64)
    return Json(Kind::kNumber, StrCat(static_cast<uint64_t>(tensor.IntAt(index))));
  return Json::OfInteger(tensor.IntAt(index));
}

void Flatten(const Json& json, std::span<const int64_t> dims, std::vector<const Json*>& elements) {
  if (dims.empty()) return elements.push_back(&json);
  if (std::ssize(json.Items()) != dims[0])
    json.Reject(StrCat("this row should have ", dims[0], " items, like the first"));
  for (const Json& item : json.Items()) Flatten(item, dims.subspan(1), elements);
}

// A flat list fills the stated shape; nested lists are their own shape.
Tensor ReadData(const Json& data, ElementType type, const std::optional<Dims>& stated) {
  Dims nesting;
  for (const Json* row = &data; row && row->Is(Kind::kArray);
       row = row->Items().empty() ? nullptr : &row->Items()[0]) {
    nesting.push_back(std::ssize(row->Items()));
  }
  std::vector<const Json*> elements;
  Flatten(data, nesting, elements);
  const Dims dims = stated.value_or(nesting);
  if (ByteSizeOf(ElementType::kUint8, dims) != std::ssize(elements) ||
      (nesting.size() > 1 && nesting != dims)) {
    data.Reject(StrCat("the shape is ", ListText(dims), ", but the data is ", ListText(nesting)));
  }
  if (type == ElementType::kString) {
    std::vector<std::string> strings;
    for (const Json* element : elements) strings.push_back(element->String());
    return Tensor::Strings(dims, std::move(strings));
  }
  if (!IsNumeric(type)) data.Reject(StrCat("the bytes of a ", NameOf(type), " tensor go under \"base64\""));
  Tensor tensor(type, dims);
  for (int64_t i = 0; i < tensor.size(); ++i) ReadElement(*elements[i], tensor, i);
  return tensor;
}

// Numbers where they give back the very bytes (a NaN may have a payload), and otherwise base64.
void WriteData(TensorProto& proto, Json& object) {
  const Tensor tensor = TensorFromProto(proto);
  const bool is_text = tensor.type() == ElementType::kString;
  if (is_text && !std::ranges::all_of(tensor.strings(), IsUtf8)) return;
  Json data(Kind::kArray);
  const bool listed = is_text || IsPlain(tensor.type());
  for (int64_t i = 0; listed && i < tensor.size(); ++i) data.Add(WriteElement(tensor, i));
  if (listed && ReadData(data, tensor.type(), tensor.dims()) == tensor) {
    object.Add("data", std::move(data));
  } else {
    object.Add("base64",
               WriteBase64({reinterpret_cast<const char*>(tensor.bytes().data()), tensor.bytes().size()}));
  }
  if (!is_text && !proto.has_raw_data()) object.Add("typed", Json(Kind::kBool, "true"));
  ClearData(proto);
}

void ReadType(const Json& json, onnx::TypeProto& type) {
  const auto read_inner = [](const Json& inner, onnx::TypeProto& proto) {
    inner.AllowOnly(kTypeKeys);
    ReadType(inner, proto);
  };
  const Json *sequence = json.Find("sequence"), *optional = json.Find("optional"), *map = json.Find("map");
  const bool is_tensor = json.Find("dtype") || json.Find("shape");
  if (!!sequence + !!optional + !!map + is_tensor > 1)
    json.Reject("a type is a tensor, a sequence, an optional or a map");
  if (sequence) read_inner(*sequence, *type.mutable_sequence_type()->mutable_elem_type());
  if (optional) read_inner(*optional, *type.mutable_optional_type()->mutable_elem_type());
  if (map) {
    map->AllowOnly(Keys{"key", "value"});
    type.mutable_map_type()->set_key_type(static_cast<int32_t>(ReadElementType(map->At("key"))));
    read_inner(map->At("value"), *type.mutable_map_type()->mutable_value_type());
  }
  if (is_tensor)
    type.mutable_tensor_type()->set_elem_type(static_cast<int32_t>(ReadElementType(json.At("dtype"))));
  if (!json.Find("shape")) return;
  onnx::TensorShapeProto& shape = *type.mutable_tensor_type()->mutable_shape();
  for (const Json& size : json.At("shape").Items()) {
    auto& dim = *shape.add_dim();
    if (size.Is(Kind::kString)) dim.set_dim_param(size.text());
    if (!size.Is(Kind::kString) && !size.Is(Kind::kNull)) dim.set_dim_value(size.Integer());
  }
}

// As far as the keys go; the caller checks that it reads back.
Json WriteType(const onnx::TypeProto& type) {
  Json object(Kind::kObject);
  if (type.has_sequence_type()) object.Add("sequence", WriteType(type.sequence_type().elem_type()));
  if (type.has_optional_type()) object.Add("optional", WriteType(type.optional_type().elem_type()));
  if (type.has_map_type()) {
    Json& map = object.Add("map", Json(Kind::kObject));
    map.Add("key", WriteElementType(type.map_type().key_type()));
    map.Add("value", WriteType(type.map_type().value_type()));
  }
  if (type.has_tensor_type()) object.Add("dtype", WriteElementType(type.tensor_type().elem_type()));
  if (!type.tensor_type().has_shape()) return object;
  Json& shape = object.Add("shape", Json(Kind::kArray));
  for (const auto& dim : type.tensor_type().shape().dim()) {
    const bool named = dim.has_dim_param() && IsUtf8(dim.dim_param());
    shape.Add(dim.has_dim_value() ? Json::OfInteger(dim.dim_value())
              : named             ? Json::OfString(dim.dim_param())
                                  : Json());
  }
  return object;
}

std::optional<Dims> ReadDims(const Json* shape) {
  if (!shape) return {};
  Dims dims;
  for (const Json& size : shape->Items()) {
    if (dims.emplace_back(size.Integer()) < 0) size.Expect("a size of 0 or more");
  }
  return dims;
}

}  // namespace

float ReadFloat(const Json& json) { return ReadReal<float>(json); }

Json WriteFloat(float number) { return WriteReal(number); }

void ReadTensor(const Json& json, TensorProto& tensor) {
  static const Keys keys =
      Keys{"name", "dtype", "shape", "data", "base64", "file", "offset", "typed"} + kTrailingKeys;
  json.AllowOnly(keys);
  const ElementType type = ReadElementType(json.At("dtype"));
  const std::optional<Dims> dims = ReadDims(json.Find("shape"));
  const Json *data = json.Find("data"), *base64 = json.Find("base64"), *file = json.Find("file");
  const int sources = !!data + !!base64 + !!file;
  if (sources > 1 || (sources == 0 && !json.Find("protobuf"))) {
    json.Reject(R"(a tensor has one of "data", "base64" and "file")");
  }
  const bool typed = json.Find("typed") && json.At("typed").Bool();
  if (data) {
    const Tensor values = ReadData(*data, type, dims);
    SetHeader(type, values.dims(), tensor);
    (typed ? SetTypedData : SetRawData)(values, tensor);
  } else {
    SetHeader(type, *ReadDims(&json.At("shape")), tensor);
  }
  ReadFields(json, Keys{"name"} + kTrailingKeys, tensor);
  if (base64) tensor.set_raw_data(ReadBase64(*base64));
  if (base64 && typed) SetTypedData(TensorFromProto(tensor), tensor);
  if (file)
    SetReference(tensor, {file->String(), json.Find("offset") ? json.At("offset").Integer() : 0, {}, typed});
}

Json WriteTensor(TensorProto& tensor) {
  const auto [type, dims] = HeaderOf(tensor);
  Json object(Kind::kObject);
  WriteFields(tensor, {"name"}, object);
  object.Add("dtype", WriteElementType(tensor.data_type()));
  Json& shape = object.Add("shape", Json(Kind::kArray));
  for (int64_t size : dims) shape.Add(Json::OfInteger(size));
  if (tensor.data_location() == TensorProto::EXTERNAL) {
    const DataReference reference = ReferenceOf(tensor);
    if (!IsUtf8(reference.location))
      Fail(ErrorKind::kOutput, "the name of a JSON graph's file must be UTF-8");
    object.Add("file", Json::OfString(reference.location));
    object.Add("offset", Json::OfInteger(reference.offset));
    if (reference.typed) object.Add("typed", Json(Kind::kBool, "true"));
    tensor.clear_data_location();
    tensor.clear_external_data();
  } else {
    WriteData(tensor, object);
  }
  tensor.clear_data_type();
  tensor.clear_dims();
  WriteFields(tensor, kTrailingKeys, object);
  return object;
}

void ReadValueInfo(const Json& json, onnx::ValueInfoProto& info) {
  if (json.Is(Kind::kString)) return info.set_name(json.text());
  static const Keys fields = Keys{"name"} + kTrailingKeys, keys = fields + kTypeKeys;
  json.AllowOnly(keys);
  ReadType(json, *info.mutable_type());
  if (info.type().ByteSizeLong() == 0) info.clear_type();
  ReadFields(json, fields, info);
  if (!json.Find("protobuf")) json.At("name");
}

Json WriteValueInfo(onnx::ValueInfoProto& info) {
  Json object(Kind::kObject);
  info.set_name(std::string(info.name()));
  WriteFields(info, {"name"}, object);
  const Json type = WriteType(info.type());
  onnx::TypeProto reread;
  ReadType(type, reread);
  if (!type.Members().empty() && reread.SerializeAsString() == info.type().SerializeAsString()) {
    for (const Json& member : type.Members()) object.Add(member);
    info.clear_type();
  }
  WriteFields(info, kTrailingKeys, object);
  return object;
}

}  // namespace graphweld::json_graph
