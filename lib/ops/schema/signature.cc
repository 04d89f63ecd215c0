#include "ops/schema/signature.h"

#include <onnx/defs/schema.h>

#include <charconv>
#include <iterator>
#include <map>
#include <sstream>
#include <string>

namespace graphweld {
namespace {

std::vector<std::string> WordsOf(std::string_view list) {
  std::istringstream stream{std::string(list)};
  return {std::istream_iterator<std::string>(stream), {}};
}

// Removes the mark from the end of the word.
onnx::OpSchema::FormalParameterOption TakeOption(std::string& word) {
  const auto option = word.ends_with("?")     ? onnx::OpSchema::Optional
                      : word.ends_with("...") ? onnx::OpSchema::Variadic
                                              : onnx::OpSchema::Single;
  word.erase(word.find_last_not_of("?.") + 1);
  return option;
}

onnx::OpSchema::Attribute ParseAttribute(std::string word) {
  using Proto = onnx::AttributeProto;
  static const std::map<std::string, Proto::AttributeType> kKinds = {
      {"int", Proto::INT},   {"float", Proto::FLOAT},   {"string", Proto::STRING},
      {"ints", Proto::INTS}, {"floats", Proto::FLOATS}, {"strings", Proto::STRINGS}};
  const bool required = TakeOption(word) == onnx::OpSchema::Single;
  const size_t mark = word.find_first_of(":=");
  const std::string name = word.substr(0, mark), rest = word.substr(mark + 1);
  if (word.at(mark) == ':') return {name, "", kKinds.at(rest), required};
  Proto value;
  value.set_name(name);
  if (rest.find('.') == std::string::npos) {
    value.set_type(Proto::INT);
    value.set_i(std::stoll(rest));
  } else {
    float number = 0;
    std::from_chars(rest.data(), rest.data() + rest.size(), number);
    value.set_type(Proto::FLOAT);
    value.set_f(number);
  }
  return {name, "", value};
}

}  // namespace

void DeclareSignature(const OperatorSignature& signature, onnx::OpSchema& schema) {
  int index = 0;
  for (std::string& word : WordsOf(signature.inputs)) {
    const auto option = TakeOption(word);
    schema.Input(index++, word, std::string(), std::string("T"), option, /*is_homogeneous=*/false);
  }
  index = 0;
  for (std::string& word : WordsOf(signature.outputs)) {
    const auto option = TakeOption(word);
    schema.Output(index++, word, std::string(), std::string("T"), option, /*is_homogeneous=*/false);
  }
  for (const std::string& word : WordsOf(signature.attributes)) schema.Attr(ParseAttribute(word));
  schema.TypeConstraint(std::string("T"), onnx::OpSchema::all_tensor_types_ir13(), std::string());
}

}  // namespace graphweld
