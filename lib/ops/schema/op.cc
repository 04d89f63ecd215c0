#include "ops/schema/op.h"

#include <algorithm>

#include "ops/schema/schema.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The one parameter that changed its name when it became an input.
std::string_view AttributeName(const Node& node, std::string_view name) {
  return name == "constant_value" && node.op == "Pad" ? "value" : name;
}

// The value of a parameter that is an input, if that is given and known.
Tensor KnownParameter(const Op& op, std::string_view name) {
  const int index = op.InputIndex(name);
  const Tensor tensor = index >= 0 ? op.Known(index) : Tensor();
  return IsPlain(tensor.type()) ? tensor : Tensor();
}

template <typename T>
T Needed(std::optional<T> value, const Op& op, std::string_view name) {
  Require(value.has_value(), op.node().op, " has no usable '", name, "'");
  return *std::move(value);
}

template <typename T>
T AttributeOr(const Op& op, std::string_view name, T otherwise) {
  const T* value = std::get_if<T>(op.AttributeOrDefault(name));
  return value ? *value : otherwise;
}

}  // namespace

int NormalizeAxis(int64_t axis, int rank) {
  Require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for rank ", rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

bool Op::Has(std::string_view name) const {
  if (node_.FindAttribute(AttributeName(node_, name))) return true;
  const int index = InputIndex(name);
  return index >= 0 && HasInput(index);
}

int Op::InputIndex(std::string_view name) const {
  const Schema* schema = SchemaOf(node_);
  if (!schema) return -1;
  const auto found = std::ranges::find(schema->inputs, name);
  return found == schema->inputs.end() ? -1 : static_cast<int>(found - schema->inputs.begin());
}

const AttributeValue* Op::AttributeOrDefault(std::string_view name) const {
  name = AttributeName(node_, name);
  if (const AttributeValue* given = node_.FindAttribute(name)) return given;
  const Schema* schema = SchemaOf(node_);
  if (!schema) return nullptr;
  const auto found = std::ranges::find(schema->defaults, name, &Attribute::name);
  return found == schema->defaults.end() ? nullptr : &found->value;
}

std::optional<int64_t> Op::FindInt(std::string_view name) const {
  if (const auto* value = std::get_if<int64_t>(AttributeOrDefault(name))) return *value;
  const Tensor tensor = KnownParameter(*this, name);
  return tensor && tensor.size() == 1 ? std::optional(tensor.IntAt(0)) : std::nullopt;
}

std::optional<double> Op::FindFloat(std::string_view name) const {
  if (const auto* value = std::get_if<float>(AttributeOrDefault(name))) return *value;
  const Tensor tensor = KnownParameter(*this, name);
  return tensor && tensor.size() == 1 ? std::optional(tensor.DoubleAt(0)) : std::nullopt;
}

std::optional<std::vector<int64_t>> Op::FindInts(std::string_view name) const {
  if (const auto* values = std::get_if<std::vector<int64_t>>(AttributeOrDefault(name))) return *values;
  const Tensor tensor = KnownParameter(*this, name);
  return tensor ? std::optional(tensor.ToInts()) : std::nullopt;
}

std::optional<std::vector<double>> Op::FindFloats(std::string_view name) const {
  if (const auto* values = std::get_if<std::vector<float>>(AttributeOrDefault(name))) {
    return std::vector<double>(values->begin(), values->end());
  }
  const Tensor tensor = KnownParameter(*this, name);
  return tensor ? std::optional(tensor.ToDoubles()) : std::nullopt;
}

std::optional<std::vector<Expr>> Op::FindExprs(std::string_view name) const {
  if (const auto values = FindInts(name)) return ToShape(*values);
  const int index = InputIndex(name);
  return index >= 0 && HasInput(index) ? node_.inputs[index]->type.elements : std::nullopt;
}

int64_t Op::Int(std::string_view name) const { return Needed(FindInt(name), *this, name); }
double Op::Float(std::string_view name) const { return Needed(FindFloat(name), *this, name); }
std::vector<int64_t> Op::Ints(std::string_view name) const { return Needed(FindInts(name), *this, name); }

std::string Op::String(std::string_view name) const { return AttributeOr(*this, name, std::string()); }

std::vector<std::string> Op::Strings(std::string_view name) const {
  return AttributeOr(*this, name, std::vector<std::string>());
}

Tensor Op::TensorAttribute(std::string_view name) const { return AttributeOr(*this, name, Tensor()); }
Graph* Op::Subgraph(std::string_view name) const { return AttributeOr<Graph*>(*this, name, nullptr); }

Tensor Op::Known(int index) const {
  const Value* value = node_.input(index);
  if (!value) return {};
  if (value->is_constant()) return value->constant;
  if (!value->type.elements) return {};
  const auto values = ToConstants(*value->type.elements);
  const auto dims = value->type.StaticDims();
  return values && dims ? Tensor::FromInts(value->type.element, *dims, *values) : Tensor();
}

}  // namespace graphweld
