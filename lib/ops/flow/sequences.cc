// Sequences of tensors, and optionals.
#include <algorithm>
#include <utility>

#include "ops/flow/bodies.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "ops/tensor/elementwise.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// An unknown in a sequence's shape may differ between its tensors, so each one that is taken out gets its
// own.
Type MemberOf(const Type& sequence) {
  Type member = Type::OfTensor(sequence.element, sequence.shape);
  for (int axis = 0; member.shape && axis < member.rank(); ++axis) {
    Expr& dim = (*member.shape)[axis];
    if (dim.HasUnknown()) dim = Expr::Unknown();
  }
  return member;
}

Type SequenceOf(const Type& member) {
  return {.kind = TypeKind::kSequence, .element = member.element, .shape = member.shape};
}

const std::vector<Tensor>& SequenceInput(const Evaluation& op) {
  Require(op.datum(0).is_sequence, "its first input is no sequence");
  return op.datum(0).sequence;
}

// The position given by an input, or else the last; `slots` is one more than the length when inserting.
int64_t PositionIn(const Evaluation& op, int64_t slots) {
  const int64_t length = std::ssize(SequenceInput(op));
  const int64_t stated = op.Has("position") ? op.Int("position") : slots - 1;
  const int64_t position = stated < 0 ? stated + length : stated;
  Require(position >= 0 && position < slots, "a sequence of length ", length, " has no position ", stated);
  return position;
}

void InferSequenceEmpty(Inference& op) {
  const std::optional<ElementType> type = ElementTypeFromNumber(op.FindInt("dtype").value_or(1));
  Require(type.has_value(), "dtype is no element type");
  op.Set(0, SequenceOf(Type::OfTensor(*type)));
}

void InferSequenceConstruct(Inference& op) {
  Type member = op.input(0);
  for (int i = 1; i < op.input_count(); ++i) member = EitherType(member, op.input(i));
  op.Set(0, SequenceOf(member));
}

void EvaluateSequenceConstruct(Evaluation& op) {
  std::vector<Tensor> tensors(op.input_count());
  for (int i = 0; i < op.input_count(); ++i) tensors[i] = op.input(i);
  op.Set(0, Datum::Sequence(std::move(tensors)));
}

void InferSequenceInsert(Inference& op) {
  const bool first = op.HasInput(0) && op.node().input(0)->ProducedBy("SequenceEmpty");
  op.Set(0, SequenceOf(first ? op.input(1) : EitherType(op.input(0), op.input(1))));
}

void EvaluateSequenceInsert(Evaluation& op) {
  std::vector<Tensor> tensors = SequenceInput(op);
  tensors.insert(tensors.begin() + PositionIn(op, std::ssize(tensors) + 1), op.input(1));
  op.Set(0, Datum::Sequence(std::move(tensors)));
}

void InferSequenceErase(Inference& op) { op.Set(0, SequenceOf(op.input(0))); }

void EvaluateSequenceErase(Evaluation& op) {
  std::vector<Tensor> tensors = SequenceInput(op);
  tensors.erase(tensors.begin() + PositionIn(op, std::ssize(tensors)));
  op.Set(0, Datum::Sequence(std::move(tensors)));
}

void InferSequenceAt(Inference& op) { op.Set(0, MemberOf(op.input(0))); }

void EvaluateSequenceAt(Evaluation& op) {
  op.Set(0, SequenceInput(op)[PositionIn(op, std::ssize(SequenceInput(op)))]);
}

void InferSequenceLength(Inference& op) { op.Set(0, ElementType::kInt64, Shape{}); }

void EvaluateSequenceLength(Evaluation& op) {
  op.Set(0, Tensor::Int64s({std::ssize(SequenceInput(op))}).Reshaped({}));
}

// The length of each part along an axis of this length.
Dims PartLengths(const Tensor& split, int64_t length) {
  if (split && split.rank() > 0) {
    int64_t total = 0;
    for (int64_t part : split.ToInts()) {
      Require(part >= 0, "a part cannot have length ", part);
      total = CheckedAdd(total, part);
    }
    Require(total == length, "the parts add up to ", total, ", not ", length);
    return split.ToInts();
  }
  const int64_t step = split ? split.IntAt(0) : 1;
  Require(step > 0, "a part cannot have length ", step);
  if (length / step > kMaxDimension / 64) Fail(ErrorKind::kLimit, "the sequence would be too long");
  Dims lengths(length / step, step);
  if (length % step != 0) lengths.push_back(length % step);
  return lengths;
}

void InferSplitToSequence(Inference& op) {
  Type member = op.input(0);
  if (member.shape) {
    const auto dim = member.shape->begin() + NormalizeAxis(op.Int("axis"), member.rank());
    const Tensor split = op.Known(1);
    if (!op.HasInput(1) && op.Int("keepdims") == 0) {
      member.shape->erase(dim);
    } else if (!op.HasInput(1)) {
      *dim = 1;
    } else {
      const Dims parts = split ? split.ToInts() : Dims{};
      const bool even = !parts.empty() && std::ranges::count(parts, parts[0]) == std::ssize(parts) &&
                        (split.rank() > 0 || (parts[0] > 0 && FloorMod(*dim, parts[0]) == 0));
      *dim = even ? Expr(parts[0]) : Expr::Unknown();
    }
  }
  op.Set(0, SequenceOf(member));
}

void EvaluateSplitToSequence(Evaluation& op) {
  const Tensor& x = op.input(0);
  const int axis = NormalizeAxis(op.Int("axis"), x.rank());
  Dims squeezed = x.dims();
  squeezed.erase(squeezed.begin() + axis);
  const bool squeezes = !op.HasInput(1) && op.Int("keepdims") == 0;
  std::vector<Tensor> parts;
  int64_t start = 0;
  for (int64_t length : PartLengths(op.Known(1), x.dims()[axis])) {
    const Tensor part = Sliced(x, axis, start, length);
    parts.push_back(squeezes ? part.Reshaped(squeezed) : part);
    start += length;
  }
  op.Set(0, Datum::Sequence(std::move(parts)));
}

void InferConcatFromSequence(Inference& op) {
  Type type = MemberOf(op.input(0));
  if (type.shape) {
    const bool stacks = op.Int("new_axis") != 0;
    const int axis = NormalizeAxis(op.Int("axis"), type.rank() + stacks);
    if (stacks) type.shape->emplace(type.shape->begin() + axis);
    (*type.shape)[axis] = Expr::Unknown();
  }
  op.Set(0, type);
}

void EvaluateConcatFromSequence(Evaluation& op) {
  const std::vector<Tensor>& parts = SequenceInput(op);
  Require(!parts.empty(), "the sequence is empty");
  const int64_t axis = op.Int("axis");
  op.Set(0, op.Int("new_axis") != 0 ? Stacked(parts, axis, {})
                                    : Concatenated(parts, NormalizeAxis(axis, parts[0].rank())));
}

Graph& MappedBody(const Op& op) {
  Graph& body = BodyOf(op, "body");
  Require(body.outputs().size() == op.output_count(), "the body has another number of outputs than its node");
  return body;
}

void InferSequenceMap(Inference& op) {
  std::vector<Type> inputs(op.input_count());
  for (int i = 0; i < op.input_count(); ++i)
    inputs[i] = op.input(i).is_tensor() ? op.input(i) : MemberOf(op.input(i));
  op.InferSubgraph(MappedBody(op), inputs);
  for (int i = 0; i < op.output_count(); ++i) op.Set(i, SequenceOf(MappedBody(op).outputs()[i]->type));
}

void EvaluateSequenceMap(Evaluation& op) {
  const size_t length = SequenceInput(op).size();
  op.outputs().assign(op.output_count(), Datum::Sequence({}));
  std::vector<Datum> arguments(op.input_count());
  for (size_t position = 0; position < length; ++position) {
    for (int i = 0; i < op.input_count(); ++i) {
      const Datum& input = op.datum(i);
      Require(!input.is_sequence || input.sequence.size() == length, "its sequences differ in length");
      arguments[i] = input.is_sequence ? input.sequence[position] : input.tensor;
    }
    const std::vector<Datum> results = op.Run(MappedBody(op), arguments);
    for (int i = 0; i < op.output_count(); ++i) {
      Require(static_cast<bool>(results[i].tensor), "its body must give tensors");
      op.outputs()[i].sequence.push_back(results[i].tensor);
    }
  }
}

std::optional<double> UnknownFlops(const Op&) { return std::nullopt; }

// An empty optional has its type in an attribute, which ONNX's inference reads.
void InferOptional(Inference& op) {
  const Type& content = op.input(0);
  if (content.kind == TypeKind::kUnknown) return;
  op.Set(0, {.kind = content.is_tensor() ? TypeKind::kOptionalTensor : TypeKind::kOptionalSequence,
             .element = content.element,
             .shape = content.shape});
}

void EvaluateOptional(Evaluation& op) { op.Set(0, op.datum(0)); }

void InferOptionalGetElement(Inference& op) {
  Type type = op.input(0);
  if (type.kind == TypeKind::kOptionalTensor) type.kind = TypeKind::kTensor;
  if (type.kind == TypeKind::kOptionalSequence) type.kind = TypeKind::kSequence;
  op.Set(0, type);
}

void EvaluateOptionalGetElement(Evaluation& op) {
  Require(static_cast<bool>(op.datum(0)), "the optional is empty");
  op.Set(0, op.datum(0));
}

void InferOptionalHasElement(Inference& op) { op.Set(0, ElementType::kBool, Shape{}); }

void EvaluateOptionalHasElement(Evaluation& op) {
  op.Set(0, Tensor::Scalar(ElementType::kBool, op.datum(0) ? 1 : 0));
}

constexpr Operator kSequenceOperators[] = {
    {"ConcatFromSequence", 0, InferConcatFromSequence, EvaluateConcatFromSequence, NoFlops},
    {"Optional", 0, InferOptional, EvaluateOptional, NoFlops},
    {"OptionalGetElement", 0, InferOptionalGetElement, EvaluateOptionalGetElement, NoFlops},
    {"OptionalHasElement", 0, InferOptionalHasElement, EvaluateOptionalHasElement, NoFlops},
    {"SequenceAt", 0, InferSequenceAt, EvaluateSequenceAt, NoFlops},
    {"SequenceConstruct", 0, InferSequenceConstruct, EvaluateSequenceConstruct, NoFlops},
    {"SequenceEmpty", 0, InferSequenceEmpty, EvaluateSequenceConstruct, NoFlops},
    {"SequenceErase", 0, InferSequenceErase, EvaluateSequenceErase, NoFlops},
    {"SequenceInsert", 0, InferSequenceInsert, EvaluateSequenceInsert, NoFlops},
    {"SequenceLength", 0, InferSequenceLength, EvaluateSequenceLength, NoFlops},
    {"SequenceMap", 0, InferSequenceMap, EvaluateSequenceMap, UnknownFlops},
    {"SplitToSequence", 0, InferSplitToSequence, EvaluateSplitToSequence, NoFlops},
};

}  // namespace

OperatorFamily SequenceOperators() { return kSequenceOperators; }

}  // namespace graphweld
