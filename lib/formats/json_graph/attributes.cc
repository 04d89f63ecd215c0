#include "formats/json_graph/attributes.h"

#include <absl/strings/ascii.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <bit>
#include <set>

#include "formats/json_graph/values.h"

namespace graphweld::json_graph {
namespace {

using Kind = Json::Kind;
using onnx::AttributeProto;
using AttributeType = AttributeProto::AttributeType;
using GraphReader = std::function<void(const Json&, onnx::GraphProto&)>;
using GraphWriter = std::function<Json(onnx::GraphProto&)>;

const Keys kFields = {"ref", "doc", "protobuf"};

AttributeType TypeByLook(const Json& value) {
  if (value.Is(Kind::kObject)) return value.Find("nodes") ? AttributeProto::GRAPH : AttributeProto::TENSOR;
  if (value.Is(Kind::kString)) return AttributeProto::STRING;
  const auto is_real = [](const Json& item) { return item.Is(Kind::kNumber) && !item.IsInteger(); };
  if (!value.Is(Kind::kArray)) return is_real(value) ? AttributeProto::FLOAT : AttributeProto::INT;
  if (std::ranges::any_of(value.Items(), is_real)) return AttributeProto::FLOATS;
  return !value.Items().empty() && value.Items()[0].Is(Kind::kString) ? AttributeProto::STRINGS
                                                                      : AttributeProto::INTS;
}

AttributeType TypeOfBare(const Json& value, const std::string& name, const Schema* schema) {
  if (!schema) return TypeByLook(value);
  const auto known = schema->onnx->attributes().find(name);
  return known == schema->onnx->attributes().end() ? TypeByLook(value) : known->second.type;
}

void ReadValue(const Json& value, AttributeProto& proto, const GraphReader& read_graph) {
  const auto integer = [](const Json& item) { return item.Is(Kind::kBool) ? item.Bool() : item.Integer(); };
  switch (proto.type()) {
    case AttributeProto::FLOAT:
      return proto.set_f(ReadFloat(value));
    case AttributeProto::INT:
      return proto.set_i(integer(value));
    case AttributeProto::STRING:
      return proto.set_s(value.String());
    case AttributeProto::TENSOR:
      return ReadTensor(value, *proto.mutable_t());
    case AttributeProto::GRAPH:
      return read_graph(value, *proto.mutable_g());
    case AttributeProto::FLOATS:
      for (const Json& item : value.Items()) proto.add_floats(ReadFloat(item));
      return;
    case AttributeProto::INTS:
      for (const Json& item : value.Items()) proto.add_ints(integer(item));
      return;
    case AttributeProto::STRINGS:
      for (const Json& item : value.Items()) proto.add_strings(item.String());
      return;
    default:
      value.Reject("an attribute of this type has its value under \"protobuf\"");
  }
}

bool ReadsBack(float number) {
  return std::bit_cast<uint32_t>(ReadFloat(WriteFloat(number))) == std::bit_cast<uint32_t>(number);
}

template <typename Items, typename Write>
Json TakeList(Items& items, const Write& write) {
  Json list(Kind::kArray);
  for (const auto& item : items) list.Add(write(item));
  items.Clear();
  return list;
}

// Leaves the value in the message when JSON cannot hold it.
std::optional<Json> TakeValue(AttributeProto& proto, const GraphWriter& write_graph) {
  std::optional<Json> value;
  const AttributeType type = proto.has_ref_attr_name() ? AttributeProto::UNDEFINED : proto.type();
  if (type == AttributeProto::FLOAT && proto.has_f() && ReadsBack(proto.f())) {
    value = WriteFloat(proto.f());
    proto.clear_f();
  } else if (type == AttributeProto::INT && proto.has_i()) {
    value = Json::OfInteger(proto.i());
    proto.clear_i();
  } else if (type == AttributeProto::STRING && proto.has_s() && IsUtf8(proto.s())) {
    value = Json::OfString(proto.s());
    proto.clear_s();
  } else if (type == AttributeProto::TENSOR && proto.has_t()) {
    value = WriteTensor(*proto.mutable_t());
    proto.clear_t();
  } else if (type == AttributeProto::GRAPH && proto.has_g()) {
    value = write_graph(*proto.mutable_g());
    proto.clear_g();
  } else if (type == AttributeProto::FLOATS && std::ranges::all_of(proto.floats(), ReadsBack)) {
    value = TakeList(*proto.mutable_floats(), WriteFloat);
  } else if (type == AttributeProto::INTS) {
    value = TakeList(*proto.mutable_ints(), Json::OfInteger);
  } else if (type == AttributeProto::STRINGS && std::ranges::all_of(proto.strings(), IsUtf8)) {
    value = TakeList(*proto.mutable_strings(), Json::OfString);
  }
  return value;
}

void ReadAttribute(const Json& json, const Schema* schema, AttributeProto& proto,
                   const GraphReader& read_graph) {
  proto.set_name(json.key());
  if (!json.Is(Kind::kObject) || (!json.Find("type") && !json.Find("ref"))) {
    proto.set_type(TypeOfBare(json, json.key(), schema));
    return ReadValue(json, proto, read_graph);
  }
  json.AllowOnly(Keys{"type", "value"} + kFields);
  AttributeType type = AttributeProto::UNDEFINED;
  if (!AttributeProto::AttributeType_Parse(absl::AsciiStrToUpper(json.At("type").String()), &type)) {
    json.At("type").Expect(R"(an attribute type such as "float", "ints" or "tensor")");
  }
  if (type != AttributeProto::UNDEFINED) proto.set_type(type);
  if (const Json* value = json.Find("value")) ReadValue(*value, proto, read_graph);
  ReadFields(json, kFields, proto);
}

Json WriteAttribute(AttributeProto& proto, const Schema* schema, const GraphWriter& write_graph) {
  const std::string name = proto.name();
  const AttributeType type = proto.type();
  std::optional<Json> value = TakeValue(proto, write_graph);
  proto.clear_name();
  proto.clear_type();
  if (value && proto.ByteSizeLong() == 0 && TypeOfBare(*value, name, schema) == type)
    return std::move(*value);
  Json object(Kind::kObject);
  object.Add("type", Json::OfString(absl::AsciiStrToLower(AttributeProto::AttributeType_Name(type))));
  if (value) object.Add("value", std::move(*value));
  WriteFields(proto, kFields, object);
  return object;
}

}  // namespace

void ReadAttributes(const Json& object, const Schema* schema, Attributes& attributes,
                    const GraphReader& read_graph) {
  for (const Json& member : object.Members()) ReadAttribute(member, schema, *attributes.Add(), read_graph);
}

std::optional<Json> WriteAttributes(Attributes& attributes, const Schema* schema,
                                    const GraphWriter& write_graph) {
  std::set<std::string> names;
  const auto can_be_key = [&](const AttributeProto& a) {
    return IsUtf8(a.name()) && names.insert(a.name()).second;
  };
  if (attributes.empty() || !std::ranges::all_of(attributes, can_be_key)) return {};
  Json object(Kind::kObject);
  for (AttributeProto& attribute : attributes) {
    std::string name = attribute.name();
    object.Add(std::move(name), WriteAttribute(attribute, schema, write_graph));
  }
  attributes.Clear();
  return object;
}

}  // namespace graphweld::json_graph
