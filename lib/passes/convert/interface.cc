#include "passes/convert/interface.h"

#include <algorithm>
#include <set>

#include "graph/editor.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "ops/infer/input_dimensions.h"
#include "support/error.h"

namespace graphweld {
namespace {

[[noreturn]] void FailUnknown(std::string_view what, const std::string& name,
                              const std::vector<std::string>& names) {
  const std::string near = NearestName(name, names);
  Fail(ErrorKind::kUsage, "the model has no ", what, " '", name, "'",
       near.empty() ? "" : StrCat("; did you mean '", near, "'?"),
       "\n'graphweld inspect' shows its interface.");
}

Value& FindInput(const Model& model, const std::string& name) {
  std::vector<std::string> names;
  std::vector<Value*> required;
  for (Value* input : model.graph().inputs) {
    if (input->name == name) return *input;
    names.push_back(input->name);
    if (!input->default_value) required.push_back(input);
  }
  if (!name.empty()) FailUnknown("input", name, names);
  if (required.size() != 1)
    Fail(ErrorKind::kUsage, "the model has ", required.size(), " inputs; give the shape as NAME:SIZES");
  return *required[0];
}

// A tensor of the main graph, by its own name or by that of the output that it fills.
Value& FindTensor(const Model& model, const std::string& name) {
  const Graph& graph = model.graph();
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    if (graph.output_declarations[i].name == name) return *graph.outputs()[i];
  }
  std::vector<std::string> names;
  for (int id = 0; id < model.value_count(); ++id) {
    Value& value = model.value(id);
    if (!value.alive || (value.graph != &graph && !value.is_constant())) continue;
    if (value.name == name) return value;
    names.push_back(value.name);
  }
  FailUnknown("tensor", name, names);
}

// Removes a suffix such as ":fp16" from each name, and returns the types by name. TensorFlow's names end in
// a colon and a number, which names no type.
std::map<std::string, ElementType> TakeElementTypes(std::vector<std::string>& names) {
  std::map<std::string, ElementType> types;
  for (std::string& name : names) {
    const size_t colon = name.rfind(':');
    if (colon == std::string::npos) continue;
    std::string suffix = name.substr(colon + 1);
    if (suffix.starts_with("fp")) suffix.replace(0, 2, "float");
    const std::optional<ElementType> type = ElementTypeFromName(suffix);
    if (!type || !IsPlain(*type)) continue;
    name.resize(colon);
    types[name] = *type;
  }
  return types;
}

Value& AddCast(Editor& editor, Value& value, ElementType to) {
  const NodeSpec spec{"Cast", {&value}, {{"to", static_cast<int64_t>(to)}}};
  return *editor.AddNode(editor.model().graph(), spec)->output();
}

// Gives inputs and outputs these element types. The graph between them computes as before.
void CastInterface(Model& model, const std::map<std::string, ElementType>& inputs,
                   const std::map<std::string, ElementType>& outputs) {
  Graph& graph = model.graph();
  Editor editor(model);
  for (Value* input : graph.inputs) {
    const auto wanted = inputs.find(input->name);
    if (wanted == inputs.end() || wanted->second == input->declared.element) continue;
    if (input->default_value)
      Fail(ErrorKind::kUsage, "the input '", input->name, "' has a default value, so its type stays");
    editor.ReplaceAllUses(*input, AddCast(editor, *input, input->declared.element));
    input->declared.element = wanted->second;
  }
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
    OutputDeclaration& output = graph.output_declarations[i];
    const auto wanted = outputs.find(output.name);
    if (wanted == outputs.end() || wanted->second == output.declared.element) continue;
    editor.SetInput(*graph.sink, i, &AddCast(editor, *graph.outputs()[i], wanted->second));
    output.declared.element = wanted->second;
  }
  if (!editor.Commit().empty()) InferModel(model);
}

// What can be promised about a tensor that joins the interface.
Type Declaration(const Value& value) {
  Type type = value.type;
  type.elements.reset();
  if (type.element == ElementType::kUnknown) type.element = value.declared.element;
  if (!type.shape) type.shape = value.declared.shape;
  if (type.element == ElementType::kUnknown)
    Fail(ErrorKind::kUsage, "the model cannot be cut at '", value.name, "', whose type is not known");
  if (type.kind == TypeKind::kUnknown) type.kind = value.declared.kind;
  return type;
}

bool Substitute(Type& type, const std::string& symbol, const Expr& size) {
  if (!type.shape) return false;
  bool found = false;
  for (Expr& dim : *type.shape) {
    if (dim.symbol() != symbol) continue;
    dim = size;
    found = true;
  }
  return found;
}

// Returns whether an input has the symbol.
bool SubstituteEverywhere(Model& model, const std::string& symbol, const Expr& size) {
  bool found = false;
  for (Value* input : model.graph().inputs) found |= Substitute(input->declared, symbol, size);
  for (OutputDeclaration& output : model.graph().output_declarations)
    Substitute(output.declared, symbol, size);
  return found;
}

// Declarations other than the inputs' cannot say which of the name's sizes they meant.
void ForgetDeclaredName(Model& model, const std::string& symbol) {
  for (Graph* graph : AllGraphs(model.graph())) {
    for (OutputDeclaration& output : graph->output_declarations)
      Substitute(output.declared, symbol, Expr::Unknown());
  }
  for (int id = 0; id < model.value_count(); ++id) {
    Value& value = model.value(id);
    if (value.producer || value.graph != &model.graph()) Substitute(value.declared, symbol, Expr::Unknown());
  }
}

// Drops the nodes that no output needs, and the inputs that only they read.
void Prune(Model& model, const std::set<int>& kept_inputs) {
  EraseUnusedNodes(model);
  std::erase_if(model.graph().inputs, [&](Value* input) {
    input->alive = !input->uses.empty() || kept_inputs.contains(input->id);
    return !input->alive;
  });
  InferModel(model);
}

Value& MakeInput(Model& model, Value& value, const std::string& name) {
  if (!value.producer && !value.is_constant()) return value;
  Value& input = model.NewValue(name);
  input.declared = Declaration(value);
  for (int axis = 0; axis < input.declared.rank(); ++axis) {
    // An expression in the old inputs' sizes becomes a size of its own.
    Expr& dim = (*input.declared.shape)[axis];
    if (!dim.is_constant() && dim.symbol().empty()) dim = Expr::Symbol(StrCat(name, "_dim", axis));
  }
  Model::AddInput(model.graph(), input);
  value.name += "_unused";  // Its producer may stay for another output.
  for (const Use& use : std::vector(value.uses)) Relink(*use.node, use.index, &input);
  return input;
}

// The first axes that are opened without a name are one batch. Each other axis gets a name of its own.
std::string NameForOpenedAxis(const Model& model, const Value& input, int axis) {
  constexpr const char* kBatch = "batch";
  const auto has_batch_elsewhere = [&](const Value* other) {
    const Shape shape = other->declared.shape.value_or(Shape());
    return !shape.empty() && std::ranges::count(shape.begin() + 1, shape.end(), kBatch, &Expr::symbol) > 0;
  };
  const bool is_batch = axis == 0 && input.declared.rank() > 1 &&
                        std::ranges::none_of(model.graph().inputs, has_batch_elsewhere);
  return is_batch ? kBatch : StrCat(input.name, "_dim", axis);
}

}  // namespace

void InferAndRedeclare(Model& model) {
  InferModel(model);
  Graph& graph = model.graph();
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    Type& declared = graph.output_declarations[i].declared;
    const Type& inferred = graph.outputs()[i]->type;
    if (!inferred.is_tensor() || !inferred.shape) continue;
    if (declared.rank() != inferred.rank()) declared.shape = inferred.shape;
    for (int axis = 0; axis < inferred.rank(); ++axis) {
      if (inferred.dim(axis).is_constant()) (*declared.shape)[axis] = inferred.dim(axis);
    }
  }
}

void ReplaceOutputs(Model& model, std::span<Value* const> values,
                    std::vector<OutputDeclaration> declarations) {
  Graph& graph = model.graph();
  for (int i = 0; i < std::ssize(graph.outputs()); ++i) Relink(*graph.sink, i, nullptr);
  graph.sink->inputs.clear();
  graph.sink->use_slots.clear();
  graph.output_declarations.clear();
  for (size_t i = 0; i < values.size(); ++i) Model::AddOutput(graph, *values[i], std::move(declarations[i]));
}

void EraseUnusedNodes(Model& model) {
  Editor editor(model);
  const std::vector<Node*> nodes = SortedNodes(model.graph());
  std::for_each(nodes.rbegin(), nodes.rend(), [&](Node* node) {
    if (IsUnused(*node)) editor.Erase(*node);
  });
  editor.Commit();
}

void FixInputShape(Model& model, const std::string& name, const Dims& dims) {
  Value& input = FindInput(model, name);
  const Type old = input.declared;
  const auto refuse = [&](std::string_view why) {
    Fail(ErrorKind::kUsage, "the shape ", ListText(dims), " does not fit the input '", input.name, "', ",
         old.ToString(), why);
  };
  if (!old.is_tensor() || (old.shape && old.rank() != std::ssize(dims))) refuse("");
  const auto keeps = [](int64_t size, int64_t wanted) { return wanted == size || wanted == kKeptDimension; };
  if (input.default_value && !std::ranges::equal(input.default_value.dims(), dims, keeps))
    refuse(", which has a default value");
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] == kKeptDimension) continue;
    if (dims[axis] < 0 || dims[axis] > kMaxDimension) refuse(": a size is out of range");
    const std::string symbol = old.shape ? old.dim(axis).symbol() : "";
    if (symbol.empty()) continue;
    for (int earlier = 0; earlier < axis; ++earlier) {
      if (input.type.dim(earlier) == input.type.dim(axis) && !keeps(dims[axis], dims[earlier]))
        refuse(StrCat(": ", symbol, " would have two sizes"));
    }
    SubstituteEverywhere(model, symbol, dims[axis]);
  }
  Shape shape = ToShape(dims);
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (dims[axis] != kKeptDimension) continue;
    shape[axis] = old.shape ? input.declared.dim(axis) : Expr::Symbol(StrCat(input.name, "_dim", axis));
  }
  input.declared.shape = std::move(shape);
  InferAndRedeclare(model);
}

void SetInputShape(Model& model, const std::string& name, const RequestedShape& shape) {
  Dims fixed;
  for (const RequestedAxis& axis : shape)
    fixed.push_back(axis.size == kOpenDimension ? kKeptDimension : axis.size);
  FixInputShape(model, name, fixed);
  if (std::ranges::count(shape, kOpenDimension, &RequestedAxis::size) == 0) return;
  Value& input = FindInput(model, name);
  if (input.default_value)
    Fail(ErrorKind::kUsage, "the input '", input.name,
         "' has a default value, so its shape cannot be opened");
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    const Expr old = input.declared.dim(axis);
    std::string symbol = shape[axis].name;
    if (shape[axis].size != kOpenDimension || (symbol.empty() && !old.is_constant())) continue;
    if (symbol.empty()) symbol = NameForOpenedAxis(model, input, axis);
    (*input.declared.shape)[axis] = Expr::Symbol(symbol, 0);
    const auto has_old_name = [&](const Value* other) {
      return other->declared.shape && std::ranges::count(*other->declared.shape, old) > 0;
    };
    // The outputs follow a name that no input has any more.
    if (!old.symbol().empty() && std::ranges::none_of(model.graph().inputs, has_old_name))
      SubstituteEverywhere(model, old.symbol(), Expr::Symbol(symbol, 0));
  }
  InferAndRedeclare(model);
}

void FixDimension(Model& model, const std::string& symbol, int64_t size) {
  if (size < 0 || size > kMaxDimension)
    Fail(ErrorKind::kUsage, "the size ", size, " for '", symbol, "' is out of range");
  if (symbol.empty() || !SubstituteEverywhere(model, symbol, size)) {
    std::vector<std::string> names;
    for (const Value* input : model.graph().inputs) {
      for (const Expr& dim : input->declared.shape.value_or(Shape())) names.push_back(dim.symbol());
    }
    FailUnknown("open dimension", symbol, names);
  }
  InferAndRedeclare(model);
}

void FreezeDefaults(Model& model, const std::vector<std::string>& except) {
  const size_t frozen = std::erase_if(model.graph().inputs, [&](Value* input) {
    if (!input->default_value || std::ranges::count(except, input->name) > 0) return false;
    Value& constant = model.NewConstant(input->name, input->default_value);
    constant.tensor_extras = input->tensor_extras;
    for (const Use& use : std::vector(input->uses)) Relink(*use.node, use.index, &constant);
    input->alive = false;
    return true;
  });
  if (frozen > 0) InferModel(model);
}

void SeparateDimensions(Model& model, const std::map<std::string, Dims>& shapes) {
  std::map<std::string, std::map<int64_t, std::string>> names;         // By the declared name and the size.
  std::map<std::pair<std::string, std::string>, std::string> renamed;  // By the declared name and the symbol.
  std::vector<std::pair<Expr*, std::pair<std::string, std::string>>> unsized;
  for (Value* input : model.graph().inputs) {
    const auto given = shapes.find(input->name);
    const bool is_given = given != shapes.end() && std::ssize(given->second) == input->declared.rank();
    for (int axis = 0; axis < input->declared.rank(); ++axis) {
      Expr& dim = (*input->declared.shape)[axis];
      const std::pair group(dim.symbol(), input->type.dim(axis).symbol());
      if (dim.symbol().empty()) continue;
      if (!is_given) {
        unsized.emplace_back(&dim, group);
        continue;
      }
      std::map<int64_t, std::string>& by_size = names[dim.symbol()];
      const int64_t size = given->second[axis];
      if (!by_size.contains(size)) {
        const std::string name = by_size.empty() ? dim.symbol() : OwnDimensionName(model, *input, axis);
        by_size[size] = name;
      }
      renamed.try_emplace(group, by_size[size]);
      dim = Expr::Symbol(by_size[size], 0);
    }
  }
  std::erase_if(names, [](const auto& name) { return name.second.size() == 1; });
  if (names.empty()) return;
  // An axis without a given size goes with the first given one that the graph combines it with.
  for (const auto& [dim, group] : unsized) {
    if (renamed.contains(group)) *dim = Expr::Symbol(renamed[group], 0);
  }
  for (const auto& [name, by_size] : names) ForgetDeclaredName(model, name);
  InferModel(model);
}

void CutGraph(Model& model, const std::vector<std::string>& typed_inputs,
              const std::vector<std::string>& typed_outputs) {
  if (typed_inputs.empty() && typed_outputs.empty()) return;
  std::vector<std::string> inputs = typed_inputs, outputs = typed_outputs;
  const auto input_types = TakeElementTypes(inputs), output_types = TakeElementTypes(outputs);
  const std::vector<OutputDeclaration>& declared = model.graph().output_declarations;
  std::vector<Value*> values;
  std::vector<OutputDeclaration> declarations;
  for (const std::string& name : outputs) {
    if (std::ranges::count(outputs, name) > 1)
      Fail(ErrorKind::kUsage, "the output '", name, "' is named twice");
    values.push_back(&FindTensor(model, name));
    const auto old = std::ranges::find(declared, name, &OutputDeclaration::name);
    declarations.push_back(old != declared.end() ? *old
                                                 : OutputDeclaration{name, Declaration(*values.back())});
  }
  if (!outputs.empty()) ReplaceOutputs(model, values, std::move(declarations));
  std::set<int> kept;
  for (const std::string& name : inputs) kept.insert(MakeInput(model, FindTensor(model, name), name).id);
  Prune(model, kept);
  CastInterface(model, input_types, output_types);
}

void DropOutputs(Model& model, const std::vector<std::string>& outputs) {
  if (outputs.empty()) return;
  std::vector<std::string> names;
  for (const OutputDeclaration& output : model.graph().output_declarations) names.push_back(output.name);
  std::vector<std::string> kept = names;
  for (const std::string& name : outputs) {
    if (std::ranges::find(names, name) == names.end()) FailUnknown("output", name, names);
    std::erase(kept, name);
  }
  if (kept.empty()) Fail(ErrorKind::kUsage, "no output would be left");
  std::vector<std::string> inputs;
  for (const Value* input : model.graph().inputs) inputs.push_back(input->name);
  CutGraph(model, inputs, kept);
}

}  // namespace graphweld
