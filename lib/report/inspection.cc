#include "report/inspection.h"

#include <algorithm>
#include <set>

#include "graph/traversal.h"
#include "ops/reference/interpreter.h"
#include "report/document.h"
#include "report/terminal.h"
#include "support/text.h"

namespace graphweld {
namespace {

constexpr int kInspectionVersion = 1;

std::string DomainOf(const OpsetImport& opset) { return opset.domain.empty() ? "ai.onnx" : opset.domain; }

// A dimension is a number, the name of a symbol, or null.
Document PortJson(const Port& port) {
  const auto dimension = [](const Expr& dim) {
    return dim.is_constant() ? Document(*dim.constant()) : OrNull(dim.symbol());
  };
  return {{"name", port.name},
          {"type", port.type.ToString()},
          {"dtype",
           port.type.element == ElementType::kUnknown ? Document() : Document(NameOf(port.type.element))},
          {"shape", port.type.shape ? ArrayOf(*port.type.shape, dimension) : Document()},
          {"has_default", port.has_default}};
}

std::string InterfaceText(const Inspection& inspection) {
  Table table({"", "", ""});
  int defaults = 0;
  constexpr int kMostDefaults = 8;  // Old exporters list every weight as an input.
  for (const Port& port : inspection.inputs) {
    if (port.has_default && ++defaults > kMostDefaults) continue;
    table.AddRow({port.has_default ? "Default" : "Input", port.name, port.type.ToString()});
  }
  if (defaults > kMostDefaults)
    table.AddRow({"", StrCat("and ", defaults - kMostDefaults, " more with defaults")});
  for (const Port& port : inspection.outputs) table.AddRow({"Output", port.name, port.type.ToString()});
  return table.Text();
}

std::string HistogramText(const GraphFigures& figures) {
  std::vector<std::pair<std::string, int64_t>> counts(figures.operators.begin(), figures.operators.end());
  std::ranges::stable_sort(counts, std::greater(), [](const auto& entry) { return entry.second; });
  Table table({"Operator", ">Count", ""});
  for (const auto& [op, count] : counts) {
    table.AddRow({op, CountText(count), std::string(1 + 29 * count / counts[0].second, '#')});
  }
  return table.Text();
}

}  // namespace

Inspection Inspect(const Model& model, const InputRequest& request) {
  Inspection inspection{
      .ir_version = model.ir_version, .opsets = model.opsets, .figures = CountFigures(model)};
  const Graph& graph = model.graph();
  const auto count_weight = [&](const Tensor& tensor) {
    if (tensor) inspection.weight_bytes_by_type[std::string(NameOf(tensor.type()))] += tensor.byte_size();
  };
  for (const Value* input : graph.inputs) {
    inspection.inputs.push_back({input->name, input->declared, static_cast<bool>(input->default_value)});
    count_weight(input->default_value);
  }
  for (const Value* constant : model.Constants()) count_weight(constant->constant);
  for (size_t i = 0; i < graph.outputs().size(); ++i) {
    const OutputDeclaration& output = graph.output_declarations[i];
    inspection.outputs.push_back(
        {output.name, output.declared.shape ? output.declared : graph.outputs()[i]->type});
  }
  inspection.test_shapes = ChooseShapes(model, request);
  AtShapes(model, inspection.test_shapes, [&](const Model& shaped) { AddCosts(shaped, inspection.figures); });
  std::set<std::string> missing;
  for (const Node* node : AllNodes(graph)) missing.insert(MissingKernel(model, *node));
  missing.erase("");
  inspection.missing_kernels.assign(missing.begin(), missing.end());
  return inspection;
}

std::string InspectionText(const Inspection& inspection) {
  const GraphFigures& figures = inspection.figures;
  std::vector<std::string> opsets, types;
  for (const OpsetImport& opset : inspection.opsets)
    opsets.push_back(StrCat(DomainOf(opset), " ", opset.version));
  for (const auto& [type, bytes] : inspection.weight_bytes_by_type)
    types.push_back(StrCat(BytesText(bytes), " ", type));
  Table table({"", ""});
  table.AddRow({"File", StrCat(inspection.path, ", ", BytesText(figures.file_bytes))});
  table.AddRow({"Versions", StrCat("IR ", inspection.ir_version, ", ", Join(opsets, ", "))});
  table.AddRow({"Operators", CountText(figures.operations)});
  table.AddRow({"Weights", CountText(figures.weights) + (types.empty() ? "" : " in " + Join(types, ", "))});
  table.AddRow({"At shapes", ShapesText(inspection.test_shapes)});
  table.AddRow({"  FLOPs", FlopsText(figures.flops)});
  table.AddRow({"  Peak activations", BytesText(figures.peak_activation_bytes)});
  table.AddRow({"  Bytes moved", BytesText(figures.bytes_moved)});
  if (!inspection.missing_kernels.empty())
    table.AddRow({"No kernel for", Join(inspection.missing_kernels, ", ")});
  return StrCat(table.Text(), "\n", InterfaceText(inspection), "\n", HistogramText(figures));
}

std::string InspectionJson(const Inspection& inspection) {
  const GraphFigures& figures = inspection.figures;
  Document opsets = Document::object();
  for (const OpsetImport& opset : inspection.opsets) opsets[DomainOf(opset)] = opset.version;
  return Dump({{"schema_version", kInspectionVersion},
               {"model", inspection.path},
               {"file_bytes", OrNull(figures.file_bytes)},
               {"ir_version", inspection.ir_version},
               {"opsets", opsets},
               {"inputs", ArrayOf(inspection.inputs, PortJson)},
               {"outputs", ArrayOf(inspection.outputs, PortJson)},
               {"operations", figures.operations},
               {"operators", figures.operators},
               {"missing_kernels", inspection.missing_kernels},
               {"weights", figures.weights},
               {"weight_bytes", figures.weight_bytes},
               {"weight_bytes_by_type", inspection.weight_bytes_by_type},
               {"test_shapes", inspection.test_shapes},
               {"flops", OrNull(figures.flops)},
               {"peak_activation_bytes", OrNull(figures.peak_activation_bytes)},
               {"bytes_moved", OrNull(figures.bytes_moved)}});
}

}  // namespace graphweld
