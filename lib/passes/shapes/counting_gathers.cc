// A Gather or GatherND whose indices count through its operand in order is a view. Exporters index masks so.
#include "ops/schema/op.h"
#include "passes/layout/visit.h"
#include "passes/pipeline/entry_points.h"
#include "passes/shapes/contents.h"
#include "passes/transformers/tracing.h"

namespace graphweld {
namespace {

bool GathersAll(const Node& gather) {
  const Value& indices = *gather.input(1);
  return Product(*indices.type.shape) == gather.input(0)->type.dim(AxisOf(gather)) &&
         ProgressionOf(indices) == Counting(*indices.type.shape);
}

// The indices must be a Concat of one coordinate for each leading axis of the operand.
bool GathersAllTuples(const Node& gather) {
  const Node* tuples = gather.input(1)->ProducedBy("Concat");
  const Shape& data = *gather.input(0)->type.shape;
  if (!tuples || Op(gather).FindInt("batch_dims").value_or(0) != 0 || tuples->inputs.size() > data.size())
    return false;
  Shape shape = *gather.input(1)->type.shape;
  shape.back() = 1;
  Progression place{0, Shape(shape.size())};
  Expr stride = 1;
  for (size_t axis = tuples->inputs.size(); axis-- > 0; stride = stride * data[axis]) {
    const std::optional<Progression> coordinate = ProgressionOf(*tuples->inputs[axis]);
    if (!coordinate || coordinate->offset != 0 || tuples->inputs[axis]->type.shape != shape) return false;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (!ProvenLessEqual(0, coordinate->steps[i])) return false;  // It would count from the end.
      place.steps[i] = place.steps[i] + coordinate->steps[i] * stride;
    }
  }
  return AxisOf(*tuples) + 1 == std::ssize(shape) && Product(shape) == stride && place == Counting(shape);
}

}  // namespace

void CountingGathersPass(const PassContext& context) {
  ForEachStandardNode(context, [&](Node& node) {
    if (node.op != "Gather" && node.op != "GatherND") return;
    const Type& result = node.output()->type;
    if (!node.input(0)->type.shape || !node.input(1)->type.shape || !result.shape || result.elements) return;
    if (node.op == "Gather" ? !GathersAll(node) : !GathersAllTuples(node)) return;
    ReplaceResult(context, node,
                  [&](Builder& builder) { return ViewOnce(builder, node.input(0), *result.shape); });
  });
}

}  // namespace graphweld
