#include "formats/json_graph/fields.h"

#include <absl/strings/escaping.h>
#include <onnx/onnx_pb.h>
#include <utf8_validity.h>

#include <algorithm>
#include <optional>
#include <set>

namespace graphweld::json_graph {
namespace {

using google::protobuf::FieldDescriptor;
using Entry = onnx::StringStringEntryProto;

// Null for "protobuf".
const FieldDescriptor* FieldFor(std::string_view key, const Message& message) {
  static constexpr std::pair<std::string_view, std::string_view> kShortNames[] = {
      {"op", "op_type"},     {"doc", "doc_string"},    {"metadata", "metadata_props"},  {"inputs", "input"},
      {"outputs", "output"}, {"ref", "ref_attr_name"}, {"attribute_names", "attribute"}};
  if (key.starts_with("graph_")) key.remove_prefix(key.find('_') + 1);
  for (const auto& [short_name, name] : kShortNames) {
    if (key == short_name) key = name;
  }
  return message.GetDescriptor()->FindFieldByName(key);
}

void ReadField(const Json& json, const FieldDescriptor* field, Message& message) {
  const auto& reflection = *message.GetReflection();
  if (!field) {
    if (!message.MergeFromString(ReadBase64(json))) json.Reject("these are no serialized fields");
  } else if (field->message_type()) {
    for (const Json& member : json.Members()) {
      auto& entry = static_cast<Entry&>(*reflection.AddMessage(&message, field));
      entry.set_key(member.key());
      entry.set_value(member.String());
    }
  } else if (field->is_repeated()) {
    for (const Json& item : json.Items()) reflection.AddString(&message, field, item.String());
  } else if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT64) {
    reflection.SetInt64(&message, field, json.Integer());
  } else {
    reflection.SetString(&message, field, json.String());
  }
}

std::optional<Json> WriteMetadata(const Message& message, const FieldDescriptor* field) {
  Json object(Json::Kind::kObject);
  std::set<std::string> keys;
  for (const Entry& entry : message.GetReflection()->GetRepeatedFieldRef<Entry>(message, field)) {
    const bool plain = entry.has_key() && entry.has_value() && entry.unknown_fields().empty();
    if (!plain || !IsUtf8(entry.key()) || !IsUtf8(entry.value()) || !keys.insert(entry.key()).second)
      return {};
    object.Add(entry.key(), Json::OfString(entry.value()));
  }
  return object;
}

std::optional<Json> WriteField(const Message& message, const FieldDescriptor* field) {
  if (!field)
    return message.ByteSizeLong() ? std::optional(WriteBase64(message.SerializeAsString())) : std::nullopt;
  const auto& reflection = *message.GetReflection();
  if (field->is_repeated() ? reflection.FieldSize(message, field) == 0
                           : !reflection.HasField(message, field)) {
    return {};
  }
  if (field->message_type()) return WriteMetadata(message, field);
  if (field->cpp_type() == FieldDescriptor::CPPTYPE_INT64)
    return Json::OfInteger(reflection.GetInt64(message, field));
  if (!field->is_repeated()) {
    std::string text = reflection.GetString(message, field);
    return IsUtf8(text) ? std::optional(Json::OfString(std::move(text))) : std::nullopt;
  }
  Json list(Json::Kind::kArray);
  for (const std::string& text : reflection.GetRepeatedFieldRef<std::string>(message, field)) {
    if (!IsUtf8(text)) return {};
    list.Add(Json::OfString(text));
  }
  return list;
}

}  // namespace

Keys operator+(Keys keys, const Keys& more) {
  keys.insert(keys.end(), more.begin(), more.end());
  return keys;
}

void ReadFields(const Json& object, const Keys& keys, Message& message) {
  for (const std::string& key : keys) {
    if (const Json* json = object.Find(key)) ReadField(*json, FieldFor(key, message), message);
  }
}

void WriteFields(Message& message, const Keys& keys, Json& object) {
  for (const std::string& key : keys) {
    const FieldDescriptor* field = FieldFor(key, message);
    std::optional<Json> json = WriteField(message, field);
    if (!json) continue;
    object.Add(key, std::move(*json));
    if (field) message.GetReflection()->ClearField(&message, field);
  }
}

bool IsUtf8(std::string_view text) { return utf8_range::IsStructurallyValid(text); }

Json WriteBase64(std::string_view bytes) { return Json::OfString(absl::Base64Escape(bytes)); }

std::string ReadBase64(const Json& json) {
  std::string bytes;
  if (!absl::Base64Unescape(json.String(), &bytes)) json.Expect("base64");
  return bytes;
}

}  // namespace graphweld::json_graph
