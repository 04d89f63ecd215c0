#include "rewrite/language/evaluator.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/schema/definition.h"
#include "ops/schema/schema.h"
#include "rewrite/fusion/matcher.h"
#include "rewrite/language/functions.h"

namespace graphweld {
namespace {

using Kind = Term::Kind;

bool IsFinite(const Tensor& tensor) {
  return !IsFloat(tensor.type()) ||
         std::ranges::all_of(tensor.ToDoubles(), [](double number) { return std::isfinite(number); });
}

// What would make a large tensor from small operands is left to constant folding and its budget.
bool FoldsAtOnce(const std::string& name, const std::vector<Value*>& inputs) {
  const Operator* op = FindOperator(name);
  const bool grows = name == "ConstantOfShape" || name == "Expand" || name == "Tile" || name == "Range";
  return op && !(op->traits & (kRandom | kQuantization)) && !grows && !inputs.empty() &&
         std::ranges::all_of(inputs, [](const Value* input) { return !input || input->is_constant(); });
}

bool HasFloatDefault(const Schema& schema, const std::string& name) {
  const auto found = std::ranges::find(schema.defaults, name, &Attribute::name);
  return found != schema.defaults.end() && std::holds_alternative<float>(found->value);
}

// The same operator on the same data, with constants of the same shapes or one more of them: a bias.
bool KeepsShape(const Node& original, const Node& copy) {
  if (original.attributes != copy.attributes) return false;
  const bool has_weights =
      copy.op == "Conv" || copy.op == "ConvTranspose" || copy.op == "Gemm" || copy.op == "MatMul";
  return has_weights && original.input(0) == copy.input(0) &&
         SameType(original.input(1)->type, copy.input(1)->type);
}

}  // namespace

std::vector<RuleValue> Evaluator::EvaluateAll(const std::vector<Term>& terms) {
  std::vector<RuleValue> values;
  values.reserve(terms.size());
  for (const Term& term : terms) values.push_back(Evaluate(term));
  return values;
}

RuleValue Evaluator::EvaluateList(const Term& term) {
  const std::vector<RuleValue> items = EvaluateAll(term.operands);
  std::vector<Expr> integers;
  for (const RuleValue& item : items) {
    if (const auto* integer = std::get_if<Expr>(&item)) integers.push_back(*integer);
  }
  if (integers.size() == items.size()) return integers;
  Numbers numbers{{std::ssize(items)}};
  for (const RuleValue& item : items) numbers.values.push_back(AsNumber(item));
  return numbers;
}

RuleValue Evaluator::Evaluate(const Term& term) {
  switch (term.kind) {
    case Kind::kInteger:
      return Expr(term.integer);
    case Kind::kNumber:
      return Number(term.number);
    case Kind::kString:
      return term.text;
    case Kind::kList:
      return EvaluateList(term);
    case Kind::kVariable:
      return bindings_[term.slot];
    case Kind::kCall:
      return term.function->call({model_, builder_, EvaluateAll(term.operands)});
    case Kind::kAnd:
    case Kind::kOr: {
      RuleValue first = Evaluate(term.operands[0]);
      return IsTrue(first) == (term.kind == Kind::kOr) ? first : Evaluate(term.operands[1]);
    }
    case Kind::kIs: {
      const RuleValue value = Evaluate(term.operands[0]);
      return Truth(Matcher(model_).Resembles(rule_, bindings_, term.operands[1], value));
    }
    case Kind::kOperator:
      return Make(term, 1)[0];
    case Kind::kRemake:
      return Remake(term);
    default:
      return {};
  }
}

void Evaluator::Assign(const Statement& statement) {
  if (statement.slots.size() == 1) {
    bindings_[statement.slots[0]] = Evaluate(statement.term);
    return;
  }
  const std::vector<Value*> results = Make(statement.term, static_cast<int>(statement.slots.size()));
  for (size_t i = 0; i < results.size(); ++i) bindings_[statement.slots[i]] = results[i];
}

Value* Evaluator::Operand(const RuleValue& value, ElementType type, const Value* replaces) {
  if (IsAbsent(value)) return nullptr;
  if (Value* const* known = std::get_if<Value*>(&value)) return *known;
  if (const auto* tensor = std::get_if<Tensor>(&value)) type = tensor->type();
  if (std::holds_alternative<std::vector<Expr>>(value)) type = ElementType::kInt64;
  return builder_->Constant(AsTensor(value, type), replaces && replaces->is_constant() ? replaces->name : "");
}

std::vector<Value*> Evaluator::Operands(const Term& call, const Node* original) {
  const std::vector<RuleValue> values = EvaluateAll(call.operands);
  // Numbers take the type of the first tensor beside them, not counting the condition of a Where.
  ElementType type = fallback_;
  for (size_t i = values.size(); i > (call.text == "Where" ? 1 : 0); --i) {
    if (Value* const* known = std::get_if<Value*>(&values[i - 1])) {
      if ((*known)->type.element != ElementType::kUnknown) type = (*known)->type.element;
    } else if (const auto* tensor = std::get_if<Tensor>(&values[i - 1])) {
      type = tensor->type();
    }
  }
  std::vector<Value*> inputs;
  for (size_t i = 0; i < values.size(); ++i) {
    inputs.push_back(Operand(values[i], type, original ? original->input(i) : nullptr));
  }
  return inputs;
}

void Evaluator::SetParameters(const Term& call, const std::string& op, std::vector<Value*>& inputs,
                              std::vector<Attribute>& attributes) {
  const Schema* schema = FindSchema(op, FirstOpsetWith(op, model_.OpsetOf()));
  if (!schema) RefuseMatch("there is no ", op, " at opset ", model_.OpsetOf());
  for (const Term& parameter : call.parameters) {
    const std::string& name = parameter.parameter_name;
    RuleValue value = Evaluate(parameter);
    std::erase_if(attributes, [&](const Attribute& attribute) { return attribute.name == name; });
    if (IsAbsent(value)) continue;
    const size_t index = std::ranges::find(schema->inputs, name) - schema->inputs.begin();
    if (index < schema->inputs.size()) {
      inputs.resize(std::max(inputs.size(), index + 1));
      inputs[index] = Operand(value, inputs[0] ? inputs[0]->type.element : fallback_);
      continue;
    }
    attributes.push_back(
        {name, AsAttribute(HasFloatDefault(*schema, name) ? Number(AsNumber(value)) : value)});
  }
}

std::vector<Value*> Evaluator::Make(const Term& call, int output_count) {
  std::vector<Value*> inputs = Operands(call, nullptr);
  std::vector<Attribute> attributes;
  SetParameters(call, call.text, inputs, attributes);
  if (output_count > 1 || !FoldsAtOnce(call.text, inputs)) {
    return builder_->MakeNode(call.text, std::move(inputs), std::move(attributes), output_count)->outputs;
  }
  Value* folded = builder_->Fold(call.text, inputs, std::move(attributes));
  if (!IsFinite(folded->constant) &&
      std::ranges::all_of(inputs, [](const Value* input) { return !input || IsFinite(input->constant); })) {
    RefuseMatch(call.text, " of the constants overflows ", NameOf(folded->type.element));
  }
  return {folded};
}

Value* Evaluator::Remake(const Term& call) {
  const Node& original = AsNode(bindings_[call.slot]);
  if (!original.is_standard() || !original.Subgraphs().empty()) RefuseMatch(original.op, " cannot be remade");
  std::vector<Value*> inputs = Operands(call, &original);
  std::vector<Attribute> attributes = original.attributes;
  SetParameters(call, original.op, inputs, attributes);
  Node* copy = builder_->MakeNode(original.op, std::move(inputs), std::move(attributes));
  copy->name = original.name;
  copy->extras = original.extras;
  // Inference would give it unknown dimensions of its own, which nothing could prove equal.
  if (KeepsShape(original, *copy)) copy->output()->type = original.output()->type;
  return copy->output();
}

}  // namespace graphweld
