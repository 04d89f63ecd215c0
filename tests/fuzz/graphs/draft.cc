#include "fuzz/graphs/draft.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "ops/reference/interpreter.h"
#include "ops/schema/definition.h"
#include "ops/schema/schema.h"
#include "proto/conversions.h"
#include "proto/model_message.h"
#include "support/error.h"

namespace graphweld::fuzz {
namespace {

using enum ElementType;

constexpr int64_t kMaxElements = 20000;

// An operator's near miss is another of its group.
const std::vector<std::vector<std::string>> kSiblings = {
    {"Add", "Sub", "Mul", "Max", "Min"},
    {"Mul", "Div"},
    {"Relu", "Abs", "Neg", "Sigmoid", "Tanh", "Erf", "Softplus", "Identity"},
    {"Sqrt", "Reciprocal", "Log"},
    {"ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin"},
    {"Softmax", "LogSoftmax"},
    {"Greater", "Less", "GreaterOrEqual", "LessOrEqual"},
    {"And", "Or", "Xor"},
    {"Sin", "Cos"},
    {"LayerNormalization", "RMSNormalization"}};

std::vector<Datum> Evaluate(const std::string& op, int opset, const Terms& inputs,
                            const Parameters& parameters, int output_count, int sample) {
  static const Model scratch;
  Node node{.op = op, .opset = opset};
  std::vector<Value> values(inputs.size() + output_count);
  std::vector<Datum> operands;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Datum& operand = operands.emplace_back(inputs[i].samples[sample]);
    Require(!operand.is_sequence || op != "Identity" || opset >= 14, "too old");
    if (operand.tensor) values[i].type = Type::OfTensor(operand.tensor.type());
    node.inputs.push_back(inputs[i] ? &values[i] : nullptr);
  }
  for (size_t i = inputs.size(); i < values.size(); ++i) node.outputs.push_back(&values[i]);
  for (const Parameter& parameter : parameters) node.attributes.push_back({parameter.name, parameter.value});
  const std::string why = SchemaViolation(node);
  Require(why.empty(), why);
  return EvaluateNode(scratch, node, operands);
}

// Masks may hold huge negative numbers. Anything else that large would hide errors.
bool IsTame(const Tensor& tensor) {
  if (!tensor || !IsFloat(tensor.type())) return true;
  return std::ranges::all_of(tensor.ToDoubles(), [](double value) { return value < 1e4; });
}

void Declare(const Term& term, bool with_dims, onnx::ValueInfoProto& info) {
  info.set_name(term.name);
  if (const Datum& sample = term.samples[0]; sample.is_sequence)
    return TypeToProto({TypeKind::kSequence, sample.sequence.front().type()}, *info.mutable_type());
  auto& tensor = *info.mutable_type()->mutable_tensor_type();
  tensor.set_elem_type(static_cast<int>(term.type()));
  auto& shape = *tensor.mutable_shape();
  for (const Size size : term.sizes()) {
    auto& dim = *shape.add_dim();
    if (!with_dims) continue;
    size.fixed() ? dim.set_dim_value(size.first)
                 : dim.set_dim_param(StrCat("d", size.first, "_", size.second));
  }
}

void AddNode(onnx::GraphProto& graph, const std::string& op, const Terms& inputs, const Terms& outputs,
             const Parameters& parameters) {
  onnx::NodeProto& node = *graph.add_node();
  node.set_op_type(op);
  for (const Term& input : inputs) node.add_input(input.name);
  for (const Term& output : outputs) node.add_output(output.name);
  for (const Parameter& parameter : parameters)
    AttributeToProto({parameter.name, parameter.value}, *node.add_attribute());
}

onnx::NodeProto& LastNode(onnx::GraphProto& graph) { return *graph.mutable_node(graph.node_size() - 1); }

void NoteReads(const onnx::GraphProto& graph, std::set<std::string>& names) {
  for (const onnx::NodeProto& node : graph.node()) {
    names.insert(node.input().begin(), node.input().end());
    for (const onnx::AttributeProto& attribute : node.attribute()) NoteReads(attribute.g(), names);
  }
}

void ImportOpset(const char* domain, int version, onnx::OperatorSetIdProto& entry) {
  entry.set_domain(domain);
  entry.set_version(version);
}

}  // namespace

struct Draft::Messages {
  ModelMessage model;
  onnx::GraphProto& main = *model.proto().mutable_graph();
  onnx::GraphProto* current = &main;
};

Size Term::size(int64_t axis) const {
  const int index = NormalizeAxis(axis, static_cast<int>(rank()));
  return {samples[0].tensor.dims()[index], samples[1].tensor.dims()[index]};
}

Sizes Term::sizes() const {
  Sizes all;
  for (int axis = 0; axis < rank(); ++axis) all.push_back(size(axis));
  return all;
}

Tensor RandomTensor(Random& random, ElementType type, const List& dims, double low, double high) {
  Tensor tensor(type, dims);
  Require(tensor.size() <= kMaxElements, "too large");
  if (type == kBool || IsUnsigned(type)) low = std::max(low, 0.0);
  if (type == kBool) low = std::min(low, high = 1);
  Require(low <= high, "no such values");
  std::vector<double> values(tensor.size());
  for (double& value : values) {
    value = IsFloat(type) ? random.Real(low, high)
                          : static_cast<double>(random.Int(std::lround(low), std::lround(high)));
  }
  return Tensor::FromDoubles(type, dims, values);
}

Draft::Draft(uint64_t seed)
    : Random(seed),
      messages_(std::make_unique<Messages>()),
      opset_(static_cast<int>(Chance(0.6) ? Int(13, kLastOpset) : Int(kFirstOpset, kLastOpset))),
      usual_type_(Chance(0.8)
                      ? kFloat32
                      : Pick({kFloat64, kFloat16, kFloat16, kInt64, kInt32, kBfloat16, kInt8, kUint8})),
      dynamic_(Chance(0.6)),
      large_(Chance(0.05)) {}

Draft::~Draft() = default;

Size Draft::AnySize() {
  if (dynamic_ && Chance(0.35)) return Pick({Size(2, 3), Size(3, 1), Size(4, 6), Size(5, 8), Size(1, 2)});
  return large_ && Chance() ? Int(7, 16) : Pick({1, 1, 2, 2, 3, 4, 4, 5, 6, 8});
}

Size Draft::Channels() { return large_ ? Pick({3, 8, 16, 17, 24, 32}) : Pick({1, 2, 3, 4, 4, 6, 8}); }

int64_t Draft::Spelling(int64_t axis, const Term& x) {
  return opset_ >= 11 && Chance(0.4) ? axis - x.rank() : axis;
}

Term Draft::Fresh(std::array<Datum, 2> samples) { return {this, StrCat("t", names_++), std::move(samples)}; }

Term Draft::Input(ElementType type, const Sizes& sizes, double low, double high) {
  Require(!in_function_, "a function has no access to the inputs");
  List first, second;
  for (const Size size : sizes) first.push_back(size.first), second.push_back(size.second);
  const Term input =
      Fresh({RandomTensor(*this, type, first, low, high), RandomTensor(*this, type, second, low, high)});
  inputs_.push_back(input);
  visible_.push_back(input);
  return input;
}

Term Draft::Constant(const Tensor& tensor) {
  const Term constant = Fresh({tensor, tensor});
  if (in_function_ || (opset_ >= 9 && Chance(0.1))) {
    AddNode(*messages_->current, "Constant", {}, {constant}, {{"value", tensor}});
  } else {
    onnx::TensorProto& proto = *(Chance(0.7) ? messages_->main : *messages_->current).add_initializer();
    TensorToProto(tensor, proto);
    proto.set_name(constant.name);
  }
  return constant;
}

Term Draft::Weights(ElementType type, const List& dims, double low, double high) {
  if (Misses()) return Input(type, Sizes(dims.begin(), dims.end()), low, high);
  Tensor tensor = RandomTensor(*this, type, dims, low, high);
  if (tensor.size() > 0 && Misses()) tensor.SetDouble(Int(0, tensor.size() - 1), 0);
  return Constant(tensor);
}

Term Draft::Number(ElementType type, double value) {
  List dims(Chance(0.15) ? 1 : 0, 1);
  if (Misses()) dims.resize(Int(2, 5), 1);
  if (Misses()) value = Pick({value * 1.01, value + 1, -value, value * 2, 0.0, value + 1e-3});
  if (Misses()) return Input(type, Sizes(dims.begin(), dims.end()), value, value + 1);
  return Constant(Tensor::Scalar(type, value).Reshaped(dims));
}

Term Draft::Earlier(const Term& like) {
  Terms candidates;
  for (const Term& term : visible_) {
    if (like.samples[0].tensor && term.type() == like.type() && term.sizes() == like.sizes())
      candidates.push_back(term);
  }
  return candidates.empty() ? like : Pick(candidates);
}

Term Draft::Twin(const Term& like) { return Chance() ? Earlier(like) : Input(like.type(), like.sizes()); }

void Draft::Mutate(std::string& op, Terms& inputs, Parameters& parameters) {
  const int64_t kind = Int(0, 3);
  if (kind == 0) {
    for (const auto& group : kSiblings) {
      if (std::ranges::count(group, op)) return void(op = Pick(group));
    }
  } else if (kind == 1 && inputs.size() >= 2 && inputs.back().type() == inputs.end()[-2].type() &&
             op != "Expand" && op != "Tile") {
    std::swap(inputs.back(), inputs.end()[-2]);
  } else if (kind == 2 && !parameters.empty() && op != "Cast") {
    AttributeValue& value = parameters[Int(0, std::ssize(parameters) - 1)].value;
    if (auto* number = std::get_if<int64_t>(&value)) *number = *number > 0 ? *number - 1 : 1;
    if (auto* number = std::get_if<float>(&value)) *number *= 1.5F;
    if (auto* list = std::get_if<List>(&value); list && !list->empty()) {
      Chance() ? std::swap(list->front(), list->back()) : void(++list->back());
    }
  } else if (!inputs.empty()) {
    Term& input = inputs[Int(0, std::ssize(inputs) - 1)];
    if (input.type() != kInt64) input = Earlier(input);  // Shapes stay independent of the data.
  }
}

void Draft::MoveParametersToInputs(const std::string& op, Terms& inputs, Parameters& parameters) {
  const Schema* schema = FindSchema(op, opset_);
  Require(schema && !schema->deprecated, "there is no ", op);
  std::erase_if(parameters, [&](const Parameter& parameter) {
    const size_t index = std::ranges::find(schema->inputs, parameter.name) - schema->inputs.begin();
    if (index == schema->inputs.size()) return false;
    inputs.resize(std::max(inputs.size(), index + 1));
    if (const auto* list = std::get_if<List>(&parameter.value)) inputs[index] = Ints(*list);
    if (const auto* number = std::get_if<int64_t>(&parameter.value)) inputs[index] = Ints({*number});
    if (const auto* number = std::get_if<float>(&parameter.value))
      inputs[index] = Constant(Tensor::Scalar(inputs[0].type(), *number));
    return true;
  });
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
}

Terms Draft::Node(std::string op, Terms inputs, Parameters parameters, int output_count) {
  if (Misses()) Mutate(op, inputs, parameters);
  MoveParametersToInputs(op, inputs, parameters);
  if ((FindOperator(op)->traits & kCommutative) && Chance()) std::ranges::reverse(inputs);
  const std::vector<Datum> first = Evaluate(op, opset_, inputs, parameters, output_count, 0);
  const std::vector<Datum> second = Evaluate(op, opset_, inputs, parameters, output_count, 1);
  Terms outputs;
  for (int i = 0; i < output_count; ++i) {
    const Tensor &a = first[i].tensor, &b = second[i].tensor;
    Require(a.rank() == b.rank() && a.rank() <= 6 && std::max(a.size(), b.size()) <= kMaxElements,
            "too large");
    Require((IsTame(a) && IsTame(b)) || corners_ || Chance(0.02), "not finite");
    Require(!a || (a.size() > 0 && b.size() > 0) || corners_ || Chance(0.2), "empty");
    outputs.push_back(Fresh({first[i], second[i]}));
    if (!a) continue;
    visible_.push_back(outputs.back());
    if (messages_->current == &messages_->main && Chance(miss_rate_ / 2)) leaked_.push_back(outputs.back());
  }
  AddNode(*messages_->current, op, inputs, outputs, parameters);
  return outputs;
}

Term Draft::operator()(const std::string& op, Terms inputs, Parameters parameters) {
  return Node(op, std::move(inputs), std::move(parameters), 1)[0];
}

Terms Draft::ControlFlow(const std::string& op, const Terms& inputs, const std::vector<Subgraph>& subgraphs,
                         const std::function<Terms(const Terms&)>& results, const Parameters& parameters) {
  onnx::GraphProto* const outer = messages_->current;
  std::vector<onnx::GraphProto> graphs(subgraphs.size());
  Terms inner;
  for (size_t i = 0; i < subgraphs.size(); ++i) {
    const size_t visible = visible_.size();
    messages_->current = &graphs[i];
    graphs[i].set_name(subgraphs[i].attribute);
    Terms formals;
    for (const Term& input : subgraphs[i].inputs) {
      Declare(formals.emplace_back(Fresh(input.samples)), false, *graphs[i].add_input());
    }
    for (const Term& output : subgraphs[i].body(formals)) {
      // Before opset 14 no Identity takes a sequence, which must then come straight from a node of the
      // subgraph.
      const bool is_own = std::ranges::any_of(
          graphs[i].node(), [&](const onnx::NodeProto& node) { return node.output(0) == output.name; });
      const bool is_direct = output.samples[0].is_sequence && opset_ < 14;
      Require(is_own || !is_direct, "too old");
      inner.push_back(is_direct ? output : Fresh(output.samples));
      if (!is_direct) AddNode(graphs[i], "Identity", {output}, {inner.back()}, {});
      Declare(inner.back(), false, *graphs[i].add_output());
    }
    visible_.resize(visible);
  }
  messages_->current = outer;
  Terms outputs;
  for (const Term& result : results(inner)) outputs.push_back(Fresh(result.samples));
  AddNode(*outer, op, inputs, outputs, parameters);
  for (onnx::GraphProto& graph : graphs) {
    onnx::AttributeProto& attribute = *LastNode(*outer).add_attribute();
    attribute.set_name(graph.name());
    attribute.set_type(onnx::AttributeProto::GRAPH);
    *attribute.mutable_g() = std::move(graph);
  }
  return outputs;
}

Term Draft::Call(const Term& argument, const std::function<Term(const Term&)>& body) {
  Require(!in_function_ && opset_ >= 13, "no function here");
  onnx::GraphProto graph;
  onnx::GraphProto* const outer = std::exchange(messages_->current, &graph);
  const Term formal = Fresh(argument.samples);
  Terms hidden = std::exchange(visible_, {formal});
  in_function_ = true;
  const Term inner = body(formal), result = Fresh(inner.samples);
  in_function_ = false;
  visible_ = std::move(hidden);
  messages_->current = outer;
  AddNode(graph, "Identity", {inner}, {result}, {});

  onnx::FunctionProto& function = *messages_->model.proto().add_functions();
  function.set_domain("local");
  function.set_name(StrCat("F", names_++));
  function.add_input(formal.name);
  function.add_output(result.name);
  *function.mutable_node() = graph.node();
  ImportOpset("", opset_, *function.add_opset_import());
  const Term output = Fresh(result.samples);
  AddNode(*outer, function.name(), {argument}, {output}, {});
  LastNode(*outer).set_domain("local");
  return output;
}

bool Draft::Attempt(const std::function<Term()>& build) {
  onnx::GraphProto& main = messages_->main;
  auto& functions = *messages_->model.proto().mutable_functions();
  const int nodes = main.node_size(), constants = main.initializer_size(), function_count = functions.size();
  const Terms inputs = inputs_, visible = visible_, leaked = leaked_;
  corners_ = false;
  miss_rate_ = Pick({0.0, 0.0, 0.04, 0.15});
  try {
    results_.push_back(build());
    return true;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
  }
  main.mutable_node()->DeleteSubrange(nodes, main.node_size() - nodes);
  main.mutable_initializer()->DeleteSubrange(constants, main.initializer_size() - constants);
  functions.DeleteSubrange(function_count, functions.size() - function_count);
  inputs_ = inputs, visible_ = visible, leaked_ = leaked;
  messages_->current = &main;
  in_function_ = false;
  return false;
}

ModelMessage Draft::Finish() {
  onnx::ModelProto& model = messages_->model.proto();
  onnx::GraphProto& main = messages_->main;
  model.set_ir_version(opset_ < 13 ? 7 : 10);
  ImportOpset("", opset_, *model.add_opset_import());
  if (model.functions_size() > 0) ImportOpset("local", 1, *model.add_opset_import());
  main.set_name("random");
  for (const Term& input : inputs_) Declare(input, true, *main.add_input());
  std::set<std::string> read, declared;
  NoteReads(main, read);
  Terms outputs = leaked_;
  for (const Term& result : results_) {
    if (!read.contains(result.name) || &result == &results_.back()) outputs.push_back(result);
  }
  for (const Term& output : outputs) {
    if (declared.insert(output.name).second) Declare(output, false, *main.add_output());
  }
  return std::move(messages_->model);
}

Term operator+(const Term& a, const Term& b) { return (*a.draft)("Add", {a, b}); }
Term operator-(const Term& a, const Term& b) { return (*a.draft)("Sub", {a, b}); }
Term operator*(const Term& a, const Term& b) { return (*a.draft)("Mul", {a, b}); }
Term operator/(const Term& a, const Term& b) { return (*a.draft)("Div", {a, b}); }
Term operator+(const Term& a, double b) { return a + a.draft->Number(a.type(), b); }
Term operator-(const Term& a, double b) { return a - a.draft->Number(a.type(), b); }
Term operator*(const Term& a, double b) { return a * a.draft->Number(a.type(), b); }
Term operator/(const Term& a, double b) { return a / a.draft->Number(a.type(), b); }
Term operator/(double a, const Term& b) { return b.draft->Number(b.type(), a) / b; }

}  // namespace graphweld::fuzz
