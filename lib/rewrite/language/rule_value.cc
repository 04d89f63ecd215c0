#include "rewrite/language/rule_value.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/reference/broadcast.h"
#include "ops/schema/op.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr double kLargestExactInteger = 9007199254740992.0;  // 2^53
// Broadcasting two constants may not make a large one out of them.
constexpr int64_t kMaxBroadcastElements = 1 << 20;

[[noreturn]] void RefuseAs(const RuleValue& value, std::string_view what) {
  RefuseMatch(Describe(value), " is not ", what);
}

double RoundTo(double number, ElementType type) {
  switch (type) {
    case ElementType::kFloat32:
      return static_cast<float>(number);
    case ElementType::kFloat16:
      return Float16ToFloat(ToFloat16(number));
    case ElementType::kBfloat16:
      return Bfloat16ToFloat(ToBfloat16(number));
    default:
      return number;
  }
}

std::optional<double> FindNumber(const RuleValue& value) {
  if (const auto* integer = std::get_if<Expr>(&value)) return integer->constant();
  const auto* numbers = std::get_if<Numbers>(&value);
  return numbers && numbers->dims.empty() ? std::optional(numbers->values[0]) : std::nullopt;
}

// The number that every element is, and the type that it was stored in.
std::optional<std::pair<double, ElementType>> FindUniform(const RuleValue& value) {
  if (const auto* integer = std::get_if<Expr>(&value); integer && integer->is_constant()) {
    return std::pair(static_cast<double>(*integer->constant()), ElementType::kInt64);
  }
  if (const auto* numbers = std::get_if<Numbers>(&value); numbers && !numbers->values.empty()) {
    const double first = numbers->values[0];
    if (std::ranges::count(numbers->values, first) != std::ssize(numbers->values)) return std::nullopt;
    // Attributes are float32.
    return std::pair(first,
                     static_cast<float>(first) == first ? ElementType::kFloat32 : ElementType::kFloat64);
  }
  const Tensor* tensor = FindConstant(value);
  if (!tensor || tensor->size() == 0 || !IsPlain(tensor->type())) return std::nullopt;
  const double first = tensor->DoubleAt(0);
  if (!IsFloat(tensor->type()) && std::abs(first) >= kLargestExactInteger) return std::nullopt;
  for (int64_t i = 1; i < tensor->size(); ++i) {
    if (tensor->DoubleAt(i) != first) return std::nullopt;
  }
  return std::pair(first, tensor->type());
}

bool HoldsOnly(const RuleValue& value, double number) {
  if (const auto* list = std::get_if<std::vector<Expr>>(&value)) {
    return !list->empty() &&
           std::ranges::all_of(*list, [&](const Expr& e) { return e.constant() == number; });
  }
  const auto uniform = FindUniform(value);
  if (!uniform) return false;
  // A literal that rounds to zero or to infinity is not that constant.
  const bool lost = uniform->first == 0 || std::isinf(uniform->first);
  return uniform->first == (lost ? number : RoundTo(number, uniform->second));
}

}  // namespace

bool IsTrue(const RuleValue& value) {
  if (const auto* integer = std::get_if<Expr>(&value)) return ProvenDifferent(*integer, 0);
  const auto* text = std::get_if<std::string>(&value);
  return text ? !text->empty() : !IsAbsent(value);
}

const Tensor* FindConstant(const RuleValue& value) {
  if (Value* const* known = std::get_if<Value*>(&value)) {
    return (*known)->is_constant() ? &(*known)->constant : nullptr;
  }
  return std::get_if<Tensor>(&value);
}

Value& AsGraphValue(const RuleValue& value) {
  if (!std::holds_alternative<Value*>(value)) RefuseAs(value, "a tensor of the graph");
  return *std::get<Value*>(value);
}

const Node& AsNode(const RuleValue& value) {
  const Node* producer = AsGraphValue(value).producer;
  if (!producer) RefuseAs(value, "the result of a node");
  return *producer;
}

Shape ShapeOf(const RuleValue& value) {
  if (const Tensor* tensor = FindConstant(value)) return ToShape(tensor->dims());
  if (const auto* list = std::get_if<std::vector<Expr>>(&value)) return {std::ssize(*list)};
  if (!std::holds_alternative<Value*>(value)) return ToShape(AsNumbers(value).dims);
  const Type& type = AsGraphValue(value).type;
  if (!type.shape) RefuseMatch("the rank of ", Describe(value), " is not known");
  return *type.shape;
}

Expr AsExpr(const RuleValue& value) {
  if (const auto* integer = std::get_if<Expr>(&value)) return *integer;
  const std::vector<Expr> list = AsList(value);
  if (list.size() != 1) RefuseAs(value, "one integer");
  return list[0];
}

int64_t AsInteger(const RuleValue& value) {
  const auto integer = AsExpr(value).constant();
  if (!integer) RefuseAs(value, "known");
  return *integer;
}

std::vector<Expr> AsList(const RuleValue& value) {
  if (const auto* list = std::get_if<std::vector<Expr>>(&value)) return *list;
  if (const auto* integer = std::get_if<Expr>(&value)) return {*integer};
  if (Value* const* known = std::get_if<Value*>(&value); known && (*known)->type.elements) {
    return *(*known)->type.elements;
  }
  return ToShape(AsTensor(AsNumbers(value), ElementType::kInt64).ToInts());
}

Numbers AsNumbers(const RuleValue& value) {
  if (const auto* numbers = std::get_if<Numbers>(&value)) return *numbers;
  Tensor tensor;
  if (const Tensor* constant = FindConstant(value)) {
    tensor = *constant;
  } else if (const auto* integer = std::get_if<Expr>(&value); integer && integer->is_constant()) {
    tensor = Tensor::Int64s({*integer->constant()}).Reshaped({});
  } else if (const auto* list = std::get_if<std::vector<Expr>>(&value); list && ToConstants(*list)) {
    tensor = Tensor::Int64s(*ToConstants(*list));
  }
  if (!IsPlain(tensor.type())) RefuseAs(value, "a constant number");
  Numbers numbers{tensor.dims(), tensor.ToDoubles()};
  const auto too_large = [](double number) { return std::abs(number) >= kLargestExactInteger; };
  if (!IsFloat(tensor.type()) && std::ranges::any_of(numbers.values, too_large))
    RefuseAs(value, "below 2^53");
  return numbers;
}

double AsNumber(const RuleValue& value) {
  if (Product(ShapeOf(value)) != 1) RefuseAs(value, "one number");
  return AsNumbers(value).values[0];
}

bool FitsRange(double largest_magnitude, ElementType type) {
  const double smallest_normal = type == ElementType::kFloat16   ? 0x1p-14
                                 : type == ElementType::kFloat64 ? std::numeric_limits<double>::min()
                                                                 : std::numeric_limits<float>::min();
  const double rounded = RoundTo(largest_magnitude, type);
  return std::isfinite(rounded) && (rounded == largest_magnitude || largest_magnitude >= smallest_normal);
}

Tensor AsTensor(const RuleValue& value, ElementType type) {
  if (const Tensor* tensor = FindConstant(value); tensor && tensor->type() == type) return *tensor;
  if (const auto* list = std::get_if<std::vector<Expr>>(&value); list && type == ElementType::kInt64) {
    if (const auto integers = ToConstants(*list)) return Tensor::Int64s(*integers);
  }
  if (!IsPlain(type)) RefuseMatch("the element type for ", Describe(value), " is not known");
  const Numbers numbers = AsNumbers(value);
  const Tensor tensor = Tensor::FromDoubles(type, numbers.dims, numbers.values);
  double largest = 0;
  for (double number : numbers.values)
    largest = std::isinf(number) ? largest : std::max(largest, std::abs(number));
  if (IsFloat(type) ? !FitsRange(largest, type) : tensor.ToDoubles() != numbers.values) {
    RefuseMatch(Describe(value), " does not fit ", NameOf(type));
  }
  return tensor;
}

AttributeValue AsAttribute(const RuleValue& value) {
  if (std::holds_alternative<Expr>(value)) return AsInteger(value);
  if (std::holds_alternative<std::vector<Expr>>(value)) return AsTensor(value, ElementType::kInt64).ToInts();
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* tensor = std::get_if<Tensor>(&value)) return *tensor;
  const std::vector<double> numbers = AsTensor(value, ElementType::kFloat32).ToDoubles();
  const bool is_list = std::holds_alternative<Numbers>(value) && !std::get<Numbers>(value).dims.empty();
  if (!is_list && numbers.size() == 1) return static_cast<float>(numbers[0]);
  return std::vector<float>(numbers.begin(), numbers.end());
}

Numbers Combine(const Numbers& a, const Numbers& b, double (*operation)(double, double)) {
  if (a.dims.empty() && b.dims.empty()) return {{}, {operation(a.values[0], b.values[0])}};
  Numbers result{BroadcastDims(a.dims, b.dims)};
  const int64_t size = CheckedProduct(result.dims);
  if (size > std::max({kMaxBroadcastElements, std::ssize(a.values), std::ssize(b.values)})) {
    RefuseMatch("the constants broadcast to ", size, " elements");
  }
  result.values.reserve(size);
  const Dims strides[] = {BroadcastStrides(a.dims, result.dims), BroadcastStrides(b.dims, result.dims)};
  const StridedRuns runs(result.dims, strides);
  runs.ForEach([&](std::span<const int64_t> offsets) {
    for (int64_t i = 0; i < runs.length(); ++i) {
      result.values.push_back(
          operation(a.values[offsets[0] + i * runs.step(0)], b.values[offsets[1] + i * runs.step(1)]));
    }
  });
  return result;
}

bool Equal(const RuleValue& a, const RuleValue& b) {
  if (IsAbsent(a) || IsAbsent(b)) return a.index() == b.index();
  if (std::holds_alternative<Expr>(a) && std::holds_alternative<Expr>(b)) return AsExpr(a) == AsExpr(b);
  if (const auto number = FindNumber(b)) return HoldsOnly(a, *number);
  if (const auto number = FindNumber(a)) return HoldsOnly(b, *number);
  if (std::holds_alternative<Value*>(a) && std::holds_alternative<Value*>(b)) {
    const Value &first = AsGraphValue(a), &second = AsGraphValue(b);
    return &first == &second || (first.is_constant() && first.constant == second.constant);
  }
  const auto *text_a = std::get_if<std::string>(&a), *text_b = std::get_if<std::string>(&b);
  if (text_a || text_b) return text_a && text_b && *text_a == *text_b;
  const auto *list_a = std::get_if<std::vector<Expr>>(&a), *list_b = std::get_if<std::vector<Expr>>(&b);
  if (list_a && list_b) return *list_a == *list_b;
  const RuleValue &stored = FindConstant(b) ? b : a, &other = FindConstant(b) ? a : b;
  if (Value* const* known = std::get_if<Value*>(&stored); known && !(*known)->is_constant()) return false;
  if (ShapeOf(stored) != ShapeOf(other)) return false;
  const Tensor* tensor = FindConstant(stored);
  return AsNumbers(stored).values ==
         (tensor ? AsTensor(other, tensor->type()).ToDoubles() : AsNumbers(other).values);
}

bool Near(const RuleValue& actual, double wanted) {
  const auto uniform = FindUniform(actual);
  if (!uniform) return false;
  const auto [number, type] = *uniform;
  if (!IsFloat(type)) return number == wanted;
  return number == RoundTo(wanted, type) || std::abs(number - wanted) <= 2e-5 * std::abs(wanted);
}

RuleValue FromAttribute(const AttributeValue* attribute) {
  if (!attribute) return {};
  if (const auto* integer = std::get_if<int64_t>(attribute)) return Expr(*integer);
  if (const auto* number = std::get_if<float>(attribute)) return Number(*number);
  if (const auto* text = std::get_if<std::string>(attribute)) return *text;
  if (const auto* tensor = std::get_if<Tensor>(attribute)) return *tensor;
  if (const auto* integers = std::get_if<std::vector<int64_t>>(attribute)) return ToShape(*integers);
  if (const auto* texts = std::get_if<std::vector<std::string>>(attribute)) return Join(*texts, ",");
  const auto* numbers = std::get_if<std::vector<float>>(attribute);
  if (!numbers) RefuseMatch("a rule cannot read a graph");
  return Numbers{{std::ssize(*numbers)}, {numbers->begin(), numbers->end()}};
}

RuleValue ReadParameter(const Node& node, std::string_view name) {
  const Op op(node);
  RuleValue value;
  const int index = op.InputIndex(name);
  if (index < 0) {
    value = FromAttribute(op.AttributeOrDefault(name));
  } else if (Value* input = node.input(index)) {
    const bool is_list = input->type.elements && input->type.rank() == 1 && IsInteger(input->type.element);
    value = is_list ? RuleValue(*input->type.elements) : RuleValue(input);
  }
  const Value* data = node.op == "Unsqueeze" ? node.output() : node.input(0);
  const int rank = data ? data->type.rank() : -1;
  if (rank < 0) return value;
  if (name == "perm" && IsAbsent(value)) {
    std::vector<Expr> reversed;
    for (int axis = rank - 1; axis >= 0; --axis) reversed.emplace_back(axis);
    return reversed;
  }
  const auto from_front = [&](Expr& axis) { axis = ProvenLess(axis, 0) ? axis + rank : axis; };
  if (auto* axis = std::get_if<Expr>(&value); axis && name == "axis" && node.op != "OneHot")
    from_front(*axis);
  if (auto* axes = std::get_if<std::vector<Expr>>(&value); axes && name == "axes") {
    std::ranges::for_each(*axes, from_front);
  }
  return value;
}

std::string Describe(const RuleValue& value) {
  if (IsAbsent(value)) return "nothing";
  if (const auto* integer = std::get_if<Expr>(&value)) return integer->ToString();
  if (const auto* list = std::get_if<std::vector<Expr>>(&value)) return ShapeText(*list);
  if (const auto* text = std::get_if<std::string>(&value)) return StrCat('"', *text, '"');
  if (const auto uniform = FindUniform(value)) return StrCat(uniform->first);
  if (Value* const* known = std::get_if<Value*>(&value)) {
    return StrCat('\'', (*known)->name, "' (", (*known)->type.ToString(), ')');
  }
  return StrCat("a constant of shape ", ShapeText(ShapeOf(value)));
}

}  // namespace graphweld
