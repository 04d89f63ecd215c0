#include "harness/sketch.h"

#include <algorithm>
#include <map>
#include <optional>
#include <random>
#include <utility>
#include <vector>

#include "formats/model_file.h"
#include "ops/infer/inference.h"
#include "rewrite/builder.h"
#include "rewrite/language/lexer.h"
#include "support/error.h"

namespace graphweld {
namespace {

class Sketch {
 public:
  Sketch(int opset, ElementType type) : type_(type) {
    model_.ir_version = 10;
    model_.portable = false;  // A test may hold what no rewrite would write.
    model_.opsets = {{"", opset}};
    model_.graph().name = "test";
  }

  void ReadInputs(const std::string& text) {
    for (Start(text); !AtEnd(); Accept(",")) {
      const ElementType element = TypeAhead().value();
      Take();
      const std::optional<Shape> shape = ReadShape();
      Value& input = model_.NewValue(Take());
      input.declared = Type::OfTensor(element, shape);
      Model::AddInput(model_.graph(), input);
      names_[input.name] = &input;
    }
    InferModel(model_);
  }

  std::string ReadNodes(const std::string& text) {
    for (Start(text); !AtEnd();) {
      std::vector<std::string> names = {Take()};
      while (Accept(",")) names.push_back(Take());
      Expect("=");
      const std::vector<Value*> results =
          names.size() > 1 ? ReadCall(names.size()) : std::vector{ReadValue()};
      for (size_t i = 0; i < names.size(); ++i) (names_[names[i]] = results[i])->name = names[i];
    }
    for (const auto& [name, value] : names_) {
      if (name[0] == 'y') Model::AddOutput(model_.graph(), *value, {name, Declared(value->type)});
    }
    editor_.Commit();
    return ModelText(model_);
  }

 private:
  static Type Declared(const Type& type) { return {.kind = type.kind, .element = type.element}; }

  void Start(const std::string& text) {
    tokens_ = Tokenize(text, "sketch");
    next_ = 0;
  }
  bool AtEnd() const { return tokens_[next_].kind == Token::Kind::kEnd; }
  std::string_view Ahead(size_t skip = 0) const {
    return tokens_[std::min(next_ + skip, tokens_.size() - 1)].text;
  }
  std::string Take() {
    Require(!AtEnd(), "the sketch ends early");
    return std::string(tokens_[next_++].text);
  }
  bool Accept(std::string_view word) { return Ahead() == word && ++next_; }
  void Expect(std::string_view word) {
    Require(Accept(word), "expected '", word, "', found '", Ahead(), "'");
  }
  bool AtNumber() const {
    return tokens_[next_].kind == Token::Kind::kNumber || Ahead() == "-" || Ahead() == "inf";
  }
  std::optional<ElementType> TypeAhead() const {
    return Ahead() == "T" ? type_ : ElementTypeFromName(Ahead());
  }

  std::optional<Shape> ReadShape() {
    Shape shape;
    if (!Accept("[")) return shape;
    if (Accept("...") && Accept("]")) return std::nullopt;
    for (; !Accept("]"); Accept(",")) {
      shape.push_back(AtNumber()    ? Expr(std::stoll(Take()))
                      : Accept("?") ? Expr::Unknown()
                                    : Expr::Symbol(Take()));
    }
    return shape;
  }

  // int64 unless it has a point or an exponent.
  Tensor ReadNumber() {
    const std::string sign = Accept("-") ? "-" : "", digits = Take();
    if (digits.find_first_of(".ei") != std::string::npos)
      return Tensor::Scalar(ElementType::kFloat64, std::stod(sign + digits));
    return Tensor::Int64s({std::stoll(sign + digits)}).Reshaped({});
  }

  Tensor ReadList(std::string_view close, std::optional<ElementType> type = std::nullopt) {
    std::vector<double> numbers;
    std::vector<int64_t> integers;
    for (; !Accept(close); Accept(",")) {
      const Tensor number = ReadNumber();
      numbers.push_back(number.DoubleAt(0));
      if (IsInteger(number.type())) integers.push_back(number.IntAt(0));
    }
    const Dims dims = {std::ssize(numbers)};
    return integers.size() == numbers.size()
               ? Tensor::FromInts(type.value_or(ElementType::kInt64), dims, integers)
               : Tensor::FromDoubles(type.value_or(ElementType::kFloat32), dims, numbers);
  }

  Tensor ReadTensor() {
    if (Accept("[")) return ReadList("]");
    const std::optional<ElementType> element = TypeAhead();
    const std::string name = Take();
    Require(element.has_value(), "'", name, "' is not defined");
    const Dims dims = ToConstants(ReadShape().value()).value();
    if (Accept("{")) return ReadList("}", element).Reshaped(dims);
    Tensor tensor(*element, dims);
    const double unit = IsFloat(*element) ? 1.0 / 256 : 1.0 / 64;
    for (int64_t i = 0; i < tensor.size(); ++i)
      tensor.SetDouble(i, unit * static_cast<double>(32 + random_() % 200));
    return tensor;
  }

  AttributeValue ReadAttribute() {
    if (Ahead()[0] == '"') {
      const std::string quoted = Take();
      return quoted.substr(1, quoted.size() - 2);
    }
    if (const auto element = TypeAhead()) {
      if (Ahead(1) == "[" || Ahead(1) == "{") return ReadTensor();
      Take();
      return static_cast<int64_t>(*element);
    }
    const Tensor value = AtNumber() ? ReadNumber() : ReadTensor();
    const std::vector<double> numbers = value.ToDoubles();
    if (IsInteger(value.type())) return value.rank() == 0 ? AttributeValue(value.IntAt(0)) : value.ToInts();
    if (value.rank() == 0) return static_cast<float>(numbers[0]);
    return std::vector<float>(numbers.begin(), numbers.end());
  }

  Value* ReadValue() {
    if (Accept("_")) return nullptr;
    if (names_.contains(std::string(Ahead()))) return names_[Take()];
    return Ahead(1) == "(" || Ahead(1) == "<" ? ReadCall(1)[0] : builder_.Constant(ReadTensor());
  }

  std::vector<Value*> ReadCall(size_t results) {
    const std::string op = Take();
    std::vector<Attribute> attributes;
    for (const bool any = Accept("<"); any && !Accept(">"); Accept(",")) {
      std::string name = Take();
      Expect("=");
      attributes.push_back({std::move(name), ReadAttribute()});
    }
    std::vector<Value*> inputs;
    std::map<size_t, double> numbers;
    std::optional<ElementType> element;
    for (Expect("("); !Accept(")"); Accept(",")) {
      if (AtNumber()) numbers[inputs.size()] = ReadNumber().DoubleAt(0);
      const Value* input = inputs.emplace_back(numbers.contains(inputs.size()) ? nullptr : ReadValue());
      if (input && !element && (op != "Where" || inputs.size() > 1)) element = input->type.element;
    }
    for (const auto& [index, number] : numbers) {
      inputs[index] = builder_.Constant(Tensor::Scalar(element.value_or(type_), number));
    }
    try {
      return builder_.MakeNode(op, inputs, attributes, static_cast<int>(results))->outputs;
    } catch (const Refusal& refusal) {
      Fail(ErrorKind::kInput, op, ": ", refusal.reason);
    }
  }

  ElementType type_;
  Model model_;
  Editor editor_{model_};
  Builder builder_{editor_, *model_.graph().sink};
  std::map<std::string, Value*> names_;
  std::vector<Token> tokens_;
  size_t next_ = 0;
  std::mt19937 random_{1};
};

}  // namespace

std::string SketchText(const std::string& inputs, const std::string& nodes, int opset, ElementType type) {
  Sketch sketch(opset, type);
  sketch.ReadInputs(inputs);
  return sketch.ReadNodes(nodes);
}

}  // namespace graphweld
