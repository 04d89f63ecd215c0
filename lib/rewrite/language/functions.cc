#include "rewrite/language/functions.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "rewrite/fusion/linear_layer.h"

namespace graphweld {
namespace {

using List = std::vector<Expr>;
using Call = const RuleCall&;
using IntegerOperation = Expr (*)(const Expr&, const Expr&);

bool IsSymbolic(const RuleValue& value) {
  return std::holds_alternative<Expr>(value) || std::holds_alternative<List>(value);
}

RuleValue CombineIntegers(const RuleValue& a, const RuleValue& b, IntegerOperation operation) {
  if (!std::holds_alternative<List>(a) && !std::holds_alternative<List>(b))
    return operation(AsExpr(a), AsExpr(b));
  const List left = AsList(a), right = AsList(b);
  if (left.size() != right.size() && left.size() != 1 && right.size() != 1) {
    RefuseMatch(Describe(a), " and ", Describe(b), " differ in length");
  }
  List result(left.size() == 1 ? right.size() : left.size());
  for (size_t i = 0; i < result.size(); ++i)
    result[i] = operation(left[i % left.size()], right[i % right.size()]);
  return result;
}

bool AllFinite(const Numbers& numbers) {
  return std::ranges::all_of(numbers.values, [](double number) { return std::isfinite(number); });
}

// Integers stay symbolic where there is an operation for them.
RuleValue Arithmetic(const RuleValue& a, const RuleValue& b, IntegerOperation on_integers,
                     double (*on_numbers)(double, double)) {
  if (on_integers && IsSymbolic(a) && IsSymbolic(b)) return CombineIntegers(a, b, on_integers);
  Numbers result = Combine(AsNumbers(a), AsNumbers(b), on_numbers);
  if (!AllFinite(result)) RefuseMatch("arithmetic on ", Describe(a), " and ", Describe(b), " is not finite");
  return result;
}

RuleValue Map(const RuleValue& value, double (*operation)(double)) {
  Numbers numbers = AsNumbers(value);
  std::ranges::transform(numbers.values, numbers.values.begin(), operation);
  return numbers;
}

// An omitted operand counts as zero, and a multiple of it stays omitted.
RuleValue Plus(Call c) {
  if (IsAbsent(c[0]) || IsAbsent(c[1])) return c[IsAbsent(c[0])];
  return Arithmetic(c[0], c[1], operator+, [](double a, double b) { return a + b; });
}
RuleValue Minus(Call c) {
  const RuleValue& last = c.arguments.back();
  if (IsAbsent(last)) return c[0];
  if (c.arguments.size() == 2 && !IsAbsent(c[0])) {
    return Arithmetic(c[0], last, operator-, [](double a, double b) { return a - b; });
  }
  return IsSymbolic(last) ? CombineIntegers(Expr(0), last, operator-)
                          : Map(last, [](double a) { return -a; });
}
RuleValue Times(Call c) {
  if (IsAbsent(c[0]) || IsAbsent(c[1])) return {};
  return Arithmetic(c[0], c[1], operator*, [](double a, double b) { return a * b; });
}
RuleValue Over(Call c) {
  if (IsAbsent(c[0])) return {};
  return Arithmetic(c[0], c[1], nullptr, [](double a, double b) { return a / b; });
}
RuleValue Quotient(Call c, IntegerOperation operation) {
  for (const Expr& divisor : AsList(c[1])) {
    if (!ProvenDifferent(divisor, 0)) RefuseMatch("the divisor ", divisor.ToString(), " may be zero");
  }
  return CombineIntegers(c[0], c[1], operation);
}

// An omitted bound bounds nothing. NaN stays.
RuleValue Extreme(Call c, IntegerOperation on_integers, double (*on_numbers)(double, double)) {
  if (IsAbsent(c[0]) || IsAbsent(c[1])) return c[IsAbsent(c[0])];
  if (IsSymbolic(c[0]) && IsSymbolic(c[1])) return CombineIntegers(c[0], c[1], on_integers);
  return Combine(AsNumbers(c[0]), AsNumbers(c[1]), on_numbers);
}
double Least(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }
double Greatest(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }

// Proven for every element.
RuleValue Ordered(const RuleValue& a, const RuleValue& b, bool strictly) {
  if (IsSymbolic(a) && IsSymbolic(b)) {
    const List gaps = AsList(CombineIntegers(b, a, operator-));
    return Truth(std::ranges::all_of(gaps, [&](const Expr& gap) { return ProvenLessEqual(strictly, gap); }));
  }
  const Numbers holds = Combine(
      AsNumbers(a), AsNumbers(b),
      strictly ? +[](double x, double y) -> double { return x < y; }
               : +[](double x, double y) -> double { return x <= y; });
  return Truth(!std::ranges::count(holds.values, 0.0));
}

RuleValue Different(Call c) {
  if (!IsSymbolic(c[0]) || !IsSymbolic(c[1])) return Truth(!Equal(c[0], c[1]));
  if (c[0].index() == c[1].index() && AsList(c[0]).size() != AsList(c[1]).size()) return Truth(true);
  const List gaps = AsList(CombineIntegers(c[0], c[1], operator-));
  return Truth(std::ranges::any_of(gaps, [](const Expr& gap) { return ProvenDifferent(gap, 0); }));
}

ElementType ElementOf(const RuleValue& value) {
  const Tensor* tensor = FindConstant(value);
  return tensor ? tensor->type() : AsGraphValue(value).type.element;
}

// A negative index counts from the end.
Expr Item(const List& list, const RuleValue& index) {
  const int64_t i = AsInteger(index), size = std::ssize(list);
  if (i < -size || i >= size) RefuseMatch(ShapeText(list), " has no entry ", i);
  return list[i < 0 ? i + size : i];
}

RuleValue Part(Call c) {
  const List list = AsList(c[0]);
  const auto bound = [&](const RuleValue& index) {
    const int64_t i = AsInteger(index);
    return std::clamp<int64_t>(i < 0 ? i + std::ssize(list) : i, 0, std::ssize(list));
  };
  const int64_t begin = bound(c[1]), end = c.arguments.size() > 2 ? bound(c[2]) : std::ssize(list);
  return List(list.begin() + begin, list.begin() + std::max(begin, end));
}

RuleValue Concatenate(Call c) {
  List joined;
  for (const RuleValue& part : c.arguments) {
    for (const Expr& item : AsList(part)) joined.push_back(item);
  }
  return joined;
}

RuleValue Range(Call c) {
  const int64_t begin = AsInteger(c[0]), end = AsInteger(c[1]);
  List list;
  for (int64_t i = begin; i < end; ++i) {
    if (std::ssize(list) == kMaxRank) RefuseMatch("the range is longer than ", kMaxRank);
    list.emplace_back(i);
  }
  return list;
}

RuleValue Sorted(Call c) {
  std::vector<int64_t> integers = AsTensor(AsList(c[0]), ElementType::kInt64).ToInts();
  std::ranges::sort(integers);
  return ToShape(integers);
}

RuleValue BroadcastsTo(Call c) {
  if (IsAbsent(c[0])) return Truth(true);
  const Shape from = ShapeOf(c[0]), to = AsList(c[1]);
  const auto fits = [](const Expr& dim, const Expr& target) { return dim == 1 || dim == target; };
  return Truth(from.size() <= to.size() && std::equal(from.rbegin(), from.rend(), to.rbegin(), fits));
}

RuleValue Spread(Call c) {
  if (IsAbsent(c[0])) return {};
  const Dims dims = AsTensor(AsList(c[1]), ElementType::kInt64).ToInts();
  Numbers numbers = AsNumbers(c[0]);
  while (numbers.dims.size() > dims.size() && numbers.dims[0] == 1) numbers.dims.erase(numbers.dims.begin());
  if (ByteSizeOf(ElementType::kInt8, dims) > 1 << 24)
    RefuseMatch("the shape ", ListText(dims), " is too large");
  Numbers result =
      Combine(numbers, AsNumbers(Tensor(ElementType::kInt8, dims)), [](double a, double) { return a; });
  if (result.dims != dims) RefuseMatch(Describe(c[0]), " does not broadcast to ", ListText(dims));
  return result;
}

RuleValue Reshape(Call c) {
  if (IsAbsent(c[0])) return {};
  if (std::holds_alternative<Value*>(c[0])) return c.builder->ReshapeTo(&AsGraphValue(c[0]), AsList(c[1]));
  Numbers numbers = AsNumbers(c[0]);
  numbers.dims = AsTensor(AsList(c[1]), ElementType::kInt64).ToInts();
  if (ByteSizeOf(ElementType::kInt8, numbers.dims) != std::ssize(numbers.values)) {
    RefuseMatch(Describe(c[0]), " cannot have the shape ", ListText(numbers.dims));
  }
  return numbers;
}

RuleValue Typed(Call c) {
  const auto* name = std::get_if<std::string>(&c[1]);
  const auto type = name ? ElementTypeFromName(*name) : std::nullopt;
  if (!type) RefuseMatch(Describe(c[1]), " is not an element type");
  return AsTensor(c[0], *type);
}

// A factor for ScaleOutputs and its kin: one number for each channel.
std::vector<double> Vector(const RuleValue& value) { return AsNumbers(value).values; }
RuleValue FromVector(std::vector<double> values) { return Numbers{{std::ssize(values)}, std::move(values)}; }

RuleValue PerChannel(const RuleValue& factor, int axis_from_end, int64_t channels) {
  if (IsAbsent(factor)) return {};
  return FromVector(AlongAxis(AsNumbers(factor), axis_from_end, channels));
}

RuleValue Along(Call c) {
  const Shape shape = ShapeOf(c[1]);
  const int64_t channels = AsInteger(Item(shape, c[2])), axis = AsInteger(c[2]);
  return PerChannel(c[0], static_cast<int>(axis < 0 ? -axis : std::ssize(shape) - axis), channels);
}

RuleValue Largest(Call c) {
  double largest = 0;
  for (double number : Vector(c[0])) largest = Greatest(largest, std::abs(number));
  return Number(largest);
}

// clang-format off
constexpr RuleFunction kFunctions[] = {
    {"+", "a + b", 2, 2, Plus},
    {"-", "a - b", 1, 2, Minus},
    {"*", "a * b", 2, 2, Times},
    {"/", "a / b", 2, 2, Over},
    {"//", "a // b", 2, 2, [](Call c) { return Quotient(c, FloorDiv); }},
    {"%", "a % b", 2, 2, [](Call c) { return Quotient(c, FloorMod); }},
    {"==", "a == b", 2, 2, [](Call c) { return Truth(Equal(c[0], c[1])); }},
    {"!=", "a != b", 2, 2, Different},
    {"<", "a < b", 2, 2, [](Call c) { return Ordered(c[0], c[1], true); }},
    {"<=", "a <= b", 2, 2, [](Call c) { return Ordered(c[0], c[1], false); }},
    {">", "a > b", 2, 2, [](Call c) { return Ordered(c[1], c[0], true); }},
    {">=", "a >= b", 2, 2, [](Call c) { return Ordered(c[1], c[0], false); }},
    {"not", "not a", 1, 1, [](Call c) { return Truth(!IsTrue(c[0])); }},
    {".", "y.name", 2, 2, [](Call c) { return ReadParameter(AsNode(c[0]), std::get<std::string>(c[1])); }},

    {"min", "min(a, b)", 2, 2, [](Call c) { return Extreme(c, Min, Least); }},
    {"max", "max(a, b)", 2, 2, [](Call c) { return Extreme(c, Max, Greatest); }},
    {"abs", "abs(a)", 1, 1, [](Call c) { return Map(c[0], [](double a) { return std::abs(a); }); }},
    {"sqrt", "sqrt(a)", 1, 1, [](Call c) { return Map(c[0], [](double a) { return std::sqrt(a); }); }},
    {"near", "near(a, b)", 2, 2, [](Call c) { return Truth(Near(c[0], AsNumber(c[1]))); }},
    {"scalar", "scalar(c)", 1, 1, [](Call c) { return IsAbsent(c[0]) ? c[0] : Number(AsNumber(c[0])); }},
    {"largest", "largest(c)", 1, 1, Largest},
    {"along", "along(c, x, axis)", 3, 3, Along},
    {"spread", "spread(c, shape)", 2, 2, Spread},
    {"typed", "typed(c, type)", 2, 2, Typed},

    {"present", "present(x)", 1, 1, [](Call c) { return Truth(!IsAbsent(c[0])); }},
    {"is_float", "is_float(x)", 1, 1, [](Call c) { return Truth(IsFloat(ElementOf(c[0]))); }},
    {"is_integer", "is_integer(x)", 1, 1, [](Call c) { return Truth(IsInteger(ElementOf(c[0]))); }},
    {"type", "type(x)", 1, 1, [](Call c) { return RuleValue(std::string(NameOf(ElementOf(c[0])))); }},
    {"shape", "shape(x)", 1, 1, [](Call c) { return RuleValue(ShapeOf(c[0])); }},
    {"rank", "rank(x)", 1, 1, [](Call c) { return RuleValue(Expr(std::ssize(ShapeOf(c[0])))); }},
    {"dim", "dim(x, axis)", 2, 2, [](Call c) { return RuleValue(Item(ShapeOf(c[0]), c[1])); }},
    {"size", "size(x)", 1, 1, [](Call c) { return RuleValue(Product(ShapeOf(c[0]))); }},
    {"readers", "readers(x)", 1, 1, [](Call c) { return RuleValue(Expr(std::ssize(AsGraphValue(c[0]).uses))); }},
    {"broadcasts_to", "broadcasts_to(x, shape)", 2, 2, BroadcastsTo},
    {"reshape", "reshape(x, shape)", 2, 2, Reshape, true},
    {"opset", "opset()", 0, 0, [](Call c) { return RuleValue(Expr(c.model.OpsetOf())); }},
    {"portable", "portable()", 0, 0, [](Call c) { return Truth(c.model.portable); }},

    {"item", "item(list, index)", 2, 2, [](Call c) { return RuleValue(Item(AsList(c[0]), c[1])); }},
    {"part", "part(list, from, to)", 2, 3, Part},
    {"join", "join(lists...)", 1, kMaxRank, Concatenate},
    {"range", "range(from, to)", 2, 2, Range},
    {"sorted", "sorted(list)", 1, 1, Sorted},
    {"product_of", "product_of(list)", 1, 1, [](Call c) { return RuleValue(Product(AsList(c[0]))); }},

    {"weights", "weights(layer)", 1, 1, [](Call c) { return RuleValue(Layer(AsNode(c[0])).weights()); }},
    {"per_output", "per_output(layer, c)", 2, 2, [](Call c) {
       const Layer layer(AsNode(c[0]));
       return PerChannel(c[1], layer.channel_axis_from_end(), layer.outputs()); }},
    {"per_input", "per_input(layer, c)", 2, 2, [](Call c) {
       const Layer layer(AsNode(c[0]));
       return PerChannel(c[1], layer.channel_axis_from_end(), layer.inputs()); }},
    {"scale_outputs", "scale_outputs(layer, factors)", 2, 2, [](Call c) {
       return RuleValue(Layer(AsNode(c[0])).ScaleOutputs(Vector(c[1]))); }},
    {"scale_inputs", "scale_inputs(layer, factors)", 2, 2, [](Call c) {
       return RuleValue(Layer(AsNode(c[0])).ScaleInputs(Vector(c[1]))); }},
    {"response", "response(layer, values)", 2, 2, [](Call c) {
       return FromVector(Layer(AsNode(c[0])).Response(Vector(c[1]))); }},
};
// clang-format on

}  // namespace

std::span<const RuleFunction> AllRuleFunctions() { return kFunctions; }

const RuleFunction* FindRuleFunction(std::string_view name) {
  const auto* found = std::ranges::find(kFunctions, name, &RuleFunction::name);
  return found == std::end(kFunctions) ? nullptr : found;
}

}  // namespace graphweld
