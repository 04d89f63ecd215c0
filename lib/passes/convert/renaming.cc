// New names for inputs, outputs and dimensions. The writer renames an inner tensor that is in the way.
#include <algorithm>
#include <map>
#include <vector>

#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "passes/convert/edits.h"
#include "support/error.h"

namespace graphweld {
namespace {

const std::string& NewNameOf(const NewNames& names, const std::string& old) {
  const auto found = names.find(old);
  return found == names.end() ? old : found->second;
}

// Returns whether the type has one of the names.
bool RenameDimensions(Type& type, const NewNames& names) {
  if (!type.shape) return false;
  bool found = false;
  for (Expr& dim : *type.shape) {
    const auto name = names.find(dim.symbol());
    if (name == names.end()) continue;
    dim = Expr::Symbol(name->second, dim.Range().low);
    found = true;
  }
  return found;
}

}  // namespace

void CheckNewNames(const Model& model, const NewNames& names) {
  if (names.empty()) return;
  std::vector<std::string> known;
  std::map<std::string, std::string> owners;  // The old name, by the new.
  const auto add = [&](const std::string& name, const Type& type) {
    known.push_back(name);
    for (const Expr& dim : type.shape.value_or(Shape())) {
      if (!dim.symbol().empty()) known.push_back(dim.symbol());
    }
    const auto owner = owners.try_emplace(NewNameOf(names, name), name).first;
    if (owner->second != name) {
      Fail(ErrorKind::kUsage, "--rename: '", owner->second, "' and '", name, "' would both be named '",
           owner->first, "'");
    }
  };
  for (const Value* input : model.graph().inputs) add(input->name, input->declared);
  for (const OutputDeclaration& output : model.graph().output_declarations) add(output.name, output.declared);
  for (const auto& [old, name] : names) {
    if (old.empty() || name.empty()) Fail(ErrorKind::kUsage, "--rename: a name is empty");
    if (std::ranges::count(known, old) > 0) continue;
    const std::string near = NearestName(old, known);
    Fail(ErrorKind::kUsage, "--rename: the model has no input, output or dimension '", old, "'",
         near.empty() ? "" : StrCat("; did you mean '", near, "'?"),
         "\n'graphweld inspect' shows its interface.");
  }
}

void Rename(Model& model, const NewNames& names) {
  if (names.empty()) return;
  Graph& graph = model.graph();
  for (Value* input : graph.inputs) input->name = NewNameOf(names, input->name);
  for (OutputDeclaration& output : graph.output_declarations) output.name = NewNameOf(names, output.name);
  bool renames_dimension = false;
  for (Graph* inner : AllGraphs(graph)) {
    for (OutputDeclaration& output : inner->output_declarations) RenameDimensions(output.declared, names);
  }
  for (int id = 0; id < model.value_count(); ++id)
    renames_dimension |= RenameDimensions(model.value(id).declared, names);
  if (renames_dimension) InferModel(model);
}

}  // namespace graphweld
