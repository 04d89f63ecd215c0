#include "ops/expansion/expansion.h"

#include <algorithm>
#include <utility>

#include "ops/infer/inference.h"
#include "ops/schema/schema.h"

namespace graphweld {

ElementType KnownElement(const Value* value) {
  if (value->type.element == ElementType::kUnknown)
    throw OperandNotKnown("the element type of an operand is not known");
  return value->type.element;
}

int KnownRank(const Value* value) {
  if (!value->type.shape) throw OperandNotKnown("the rank of an operand is not known");
  return value->type.rank();
}

int64_t KnownSize(const Value* value, int axis) {
  const std::optional<int64_t> size = value->type.dim(NormalizeAxis(axis, KnownRank(value))).constant();
  if (!size)
    throw OperandNotKnown(StrCat("axis ", axis, " of ", value->type.ToString(), " has no fixed size"));
  return *size;
}

void Expansion::Set(int index, Value* value) {
  if (HasOutput(index)) outputs_[index] = value;
}

std::vector<Attribute> Expansion::Given(std::initializer_list<std::string_view> names) const {
  std::vector<Attribute> given;
  for (const Attribute& attribute : node().attributes) {
    if (std::ranges::count(names, attribute.name) > 0) given.push_back(attribute);
  }
  return given;
}

void Expansion::Exclude(std::initializer_list<std::string_view> names) const {
  for (const std::string_view name : names) {
    if (InputIndex(name) >= 0 ? Has(name) : FindInt(name).value_or(0) != 0)
      Fail(ErrorKind::kUnsupported, name, " is not supported");
  }
}

void Expansion::Equate(const Expr& a, const Expr& b) {
  if (a != b) equations_.push_back({a, b});
}

Node* Expansion::MakeNode(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes,
                          int output_count) {
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  const int opset = FirstOpsetWith(op, opset_);
  Ensure(opset != 0, "there is no operator ", op);
  Node* made = editor_.AddNode(*node().graph, {std::move(op), std::move(inputs), std::move(attributes),
                                               output_count, "", opset, node().name});
  made->absorbed = {node().id};
  if (const std::string why = SchemaViolation(*made); !why.empty()) Fail(ErrorKind::kUnsupported, why);
  InferNode(*made);
  return made;
}

Value* Expansion::Make(std::string op, std::vector<Value*> inputs, std::vector<Attribute> attributes) {
  return MakeNode(std::move(op), std::move(inputs), std::move(attributes), 1)->output();
}

Value* Expansion::Index(int64_t index) { return Constant(Tensor::Int64s({index}).Reshaped({})); }
Value* Expansion::List(const Dims& values) { return Constant(Tensor::Int64s(values)); }

Value* Expansion::Number(double number, const Value* like) {
  return Constant(Tensor::Scalar(KnownElement(like), number));
}

Value* Expansion::Cast(Value* value, ElementType type) {
  if (value->type.element == type) return value;
  return Make("Cast", {value}, {{"to", static_cast<int64_t>(type)}});
}

Value* Expansion::Plus(Value* value, Value* addend) { return addend ? Make("Add", {value, addend}) : value; }

Value* Expansion::Times(Value* value, double factor) {
  return factor == 1 ? value : Make("Mul", {value, Number(factor, value)});
}

Value* Expansion::Transpose(Value* value, const Dims& permutation) {
  if (std::ranges::is_sorted(permutation)) return value;
  return Make("Transpose", {value}, {{"perm", permutation}});
}

Value* Expansion::SizeAlong(Value* value, int axis) {
  if (const auto size = value->type.shape ? value->type.dim(axis).constant() : std::nullopt)
    return Index(*size);
  return Make("Gather", {Make("Shape", {value}), Index(axis)});
}

}  // namespace graphweld
