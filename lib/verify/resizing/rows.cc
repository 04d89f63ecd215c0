#include "verify/resizing/rows.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "executor/session.h"
#include "graph/traversal.h"
#include "ops/reference/copy.h"
#include "ops/schema/definition.h"
#include "passes/convert/interface.h"
#include "support/error.h"
#include "verify/memory.h"

namespace graphweld {
namespace {

constexpr int64_t kDifferentRuns = 3;  // Of the original. A larger batch repeats them.
// Another batch size takes other paths through the kernels, which round differently.
constexpr double kToleranceFactor = 10;

struct Batching {
  int64_t old_rows = 1, rows = 1;
  std::vector<int> axes;      // For each input, the axis that holds the batch; -1 for none.
  bool opens_length = false;  // An axis other than the batch was opened.
  bool fixes_length = false;  // Or it was given another size, at which the original cannot run.

  int64_t runs() const { return std::min(kDifferentRuns, (rows + old_rows - 1) / old_rows); }
};

Batching BatchingOf(const Model& original, const Model& resized) {
  Batching batching;
  std::optional<std::pair<Expr, Expr>> batch;
  for (const Value* input : resized.graph().inputs) {
    const Type& old = original.value(input->id).declared;
    if (!batch && old.rank() > 1 && old.dim(0) != input->declared.dim(0) && ProvenLess(0, old.dim(0)))
      batch = {old.dim(0), input->declared.dim(0)};
  }
  for (const Value* input : resized.graph().inputs) {
    const Type& old = original.value(input->id).declared;
    int& batch_axis = batching.axes.emplace_back(-1);
    for (int axis = 0; axis < old.rank(); ++axis) {
      const Expr& size = input->declared.dim(axis);
      if (batch_axis < 0 && batch == std::pair(old.dim(axis), size)) {
        batch_axis = axis;
      } else if (size != old.dim(axis)) {
        (size.is_constant() ? batching.fixes_length : batching.opens_length) = true;
      }
    }
  }
  if (!batch) return batching;
  batching.old_rows = *batch->first.constant();
  batching.rows =
      batch->second.constant().value_or(batching.old_rows == 1 ? kDifferentRuns : 2 * batching.old_rows);
  return batching;
}

// The tensors, over and over, joined along the axis and cut off at `length`.
Tensor Stacked(const std::vector<Tensor>& tensors, int axis, int64_t length) {
  std::vector<Tensor> parts;
  for (int64_t left = length; left > 0; left -= parts.back().dims()[axis]) {
    const Tensor& next = tensors[parts.size() % tensors.size()];
    parts.push_back(Sliced(next, axis, 0, std::min(left, next.dims()[axis])));
  }
  return Concatenated(parts, axis);
}

std::vector<Tensor> Column(const std::vector<std::vector<Datum>>& runs, size_t index) {
  std::vector<Tensor> tensors;
  tensors.reserve(runs.size());
  for (const std::vector<Datum>& run : runs) tensors.push_back(run[index].tensor);
  return tensors;
}

// Each run's inputs. Those without a batch are the same in all.
std::vector<Inputs> RowInputs(const Model& original, const Batching& batching, uint64_t seed) {
  std::vector<Inputs> runs;
  for (int64_t run = 0; run < batching.runs(); ++run) {
    Inputs inputs = GenerateInputs(original, {.seed = seed + run});
    for (size_t i = 0; i < inputs.size() && run > 0; ++i) {
      if (batching.axes[i] < 0) inputs[i] = runs[0][i];
    }
    runs.push_back(std::move(inputs));
  }
  return runs;
}

Inputs BatchInputs(const std::vector<Inputs>& runs, const Batching& batching) {
  Inputs inputs = runs[0];
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (batching.axes[i] >= 0) inputs[i] = Stacked(Column(runs, i), batching.axes[i], batching.rows);
  }
  return inputs;
}

std::vector<std::vector<Datum>> RunEach(const Model& model, const std::vector<Inputs>& runs,
                                        const PlanOptions& plan) {
  Session session(model, plan);
  std::vector<std::vector<Datum>> outputs;
  outputs.reserve(runs.size());
  for (const Inputs& inputs : runs) outputs.push_back(session.Run(inputs));
  return outputs;
}

// An output holds the batch along the axis whose size changed. One without such an axis must be the same for
// every row.
std::string RowDifference(const std::vector<Tensor>& rows, const Tensor& actual, const Batching& batching,
                          const Tolerance& tolerance) {
  const Dims& dims = rows[0].dims();
  const auto axis = static_cast<int>(std::ranges::mismatch(dims, actual.dims()).in1 - dims.begin());
  const auto has_these_dims = [&](const Tensor& row) { return row.dims() == dims; };
  if (!std::ranges::all_of(rows, has_these_dims)) return "its size depends on the row";
  if (axis < std::ssize(dims) && dims[axis] > 0)
    return Compare(Stacked(rows, axis, dims[axis] * batching.rows / batching.old_rows), actual, tolerance)
        .difference;
  for (const Tensor& row : rows) {
    if (const Agreement agreement = Compare(row, actual, tolerance); !agreement.holds())
      return agreement.difference;
  }
  return "";
}

double MeanMagnitude(const std::vector<Tensor>& tensors) {
  double sum = 0, count = 0;
  for (const Tensor& tensor : tensors) {
    for (const double value : tensor.ToDoubles()) sum += std::isfinite(value) ? std::abs(value) : 0;
    count += static_cast<double>(tensor.size());
  }
  return sum / std::max(count, 1.0);
}

// The first node whose result has another mean magnitude, which does not depend on where the batch lies in
// it.
const Node* FirstDifferingNode(const Model& original, const Model& resized, const std::vector<Inputs>& runs,
                               const Batching& batching, const PlanOptions& plan) {
  constexpr double kVisibleShare = 1e-3;
  if (batching.rows % (batching.runs() * batching.old_rows) != 0) return nullptr;
  std::vector<int> ids;
  for (const Node* node : SortedNodes(original.graph())) {
    const Value* result = node->output();
    if (result && result->type.is_tensor() && IsFloat(result->type.element) && resized.node(node->id).alive)
      ids.push_back(result->id);
  }
  const auto exposed = [&](const Model& model) {
    Model copy = model.Clone();
    std::vector<Value*> values;
    std::vector<OutputDeclaration> declarations;
    for (const int id : ids) {
      values.push_back(&copy.value(id));
      declarations.push_back({StrCat("t", id)});
    }
    ReplaceOutputs(copy, values, std::move(declarations));
    return copy;
  };
  const auto rows = RunEach(exposed(original), runs, plan);
  const auto batch = RunEach(exposed(resized), {BatchInputs(runs, batching)}, plan);
  for (size_t i = 0; i < ids.size(); ++i) {
    const double expected = MeanMagnitude(Column(rows, i));
    if (std::abs(MeanMagnitude(Column(batch, i)) - expected) > kVisibleShare * expected)
      return original.value(ids[i]).producer;
  }
  return nullptr;
}

// Empty if the models agree. Throws when the original cannot be run.
std::string BatchFault(const Model& original, const Model& resized, const Batching& batching,
                       const VerifyOptions& options) {
  if (!std::ranges::all_of(AllNodes(original.graph()), [](const Node* node) {
        return IsDeterministic(*node) || !HasTrait(*node, kRandom);
      }))
    Fail(ErrorKind::kUnsupported, "the model draws random numbers");
  const std::vector<Inputs> runs = RowInputs(original, batching, options.request.seed);
  const double bytes = BytesToRun(WithShapes(original, ShapesOf(original, runs[0]))) *
                       static_cast<double>(batching.rows) / static_cast<double>(batching.old_rows);
  if (bytes > static_cast<double>(options.memory_budget))
    Fail(ErrorKind::kLimit, "it would take more than --memory-budget allows");
  const auto expected = RunEach(original, runs, options.trial.plan);
  std::vector<Datum> actual;
  try {
    actual = Session(resized, options.trial.plan).Run(BatchInputs(runs, batching));
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::kInput) throw;
    return error.what();
  }
  Tolerance tolerance = options.trial.tolerance;
  if (!tolerance.is_users()) tolerance.factor *= kToleranceFactor;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (!actual[i].tensor || !expected[0][i].tensor) continue;
    const std::string difference = RowDifference(Column(expected, i), actual[i].tensor, batching, tolerance);
    if (difference.empty()) continue;
    const Node* node = FirstDifferingNode(original, resized, runs, batching, options.trial.plan);
    if (!node) node = original.graph().outputs()[i]->producer;
    return StrCat(node ? StrCat("node '", node->Label(), "' gives other values: ") : "", "in the output '",
                  original.graph().output_declarations[i].name, "', ", difference);
  }
  return "";
}

}  // namespace

void VerifyNewSizes(const Model& original, const Model& resized, const VerifyOptions& options,
                    std::vector<std::string>& notes) {
  const Batching batching = BatchingOf(original, resized);
  if (batching.fixes_length || batching.rows == 0) {
    notes.emplace_back("the original does not run at the new sizes, so the two were not compared there");
    return;
  }
  std::string fault;
  try {
    fault = BatchFault(original, resized, batching, options);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    notes.push_back(StrCat("the new sizes were not compared with the original: ", error.what()));
    return;
  }
  if (!fault.empty() && batching.old_rows > 1) {
    notes.push_back("the first axis was taken as a length, not a batch, since its rows affect each other: " +
                    fault);
  } else if (!fault.empty()) {
    Fail(ErrorKind::kInput, "with the new input sizes, ", fault,
         "\nExport the model with open sizes; or, if its rows are meant to affect each other, add "
         "--no-verify.");
  } else if (batching.opens_length) {
    notes.emplace_back(
        "the original runs at its own lengths only, so the opened ones were compared with it there");
  }
}

}  // namespace graphweld
