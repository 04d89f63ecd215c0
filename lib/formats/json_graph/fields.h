// The keys of a JSON graph that stand for one field of an ONNX message as it is: names, doc strings,
// metadata. Whatever has no key goes, serialized, under "protobuf", so that nothing is lost.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "support/json.h"

namespace google::protobuf {
class Message;
}

namespace graphweld::json_graph {

using Keys = std::vector<std::string>;
using google::protobuf::Message;

Keys operator+(Keys keys, const Keys& more);

// A key may start with "graph_", to tell the main graph's fields from the model's.
void ReadFields(const Json& object, const Keys& keys, Message& message);
// Takes the fields out of the message. One that JSON cannot hold, such as a name that is not UTF-8, stays.
void WriteFields(Message& message, const Keys& keys, Json& object);

bool IsUtf8(std::string_view text);
Json WriteBase64(std::string_view bytes);
std::string ReadBase64(const Json& json);

}  // namespace graphweld::json_graph
