#include "passes/resizing/size_follower.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "ops/infer/inference.h"
#include "ops/schema/definition.h"
#include "ops/schema/parameters.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"
#include "passes/resizing/baked_operands.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr const char* kMixesRows = "it would mix the rows of the batch";

// Operators that keep the shape, so that only their axis shows that they combine rows.
bool WorksAlongBatch(const Node& node, const FactoredShape& from) {
  const bool is_softmax = node.Is("Softmax") || node.Is("LogSoftmax") || node.Is("Hardmax");
  const bool takes_rest =
      node.Is("LayerNormalization") || node.Is("RMSNormalization") || (is_softmax && node.opset < 13);
  if (!is_softmax && !takes_rest && !node.Is("LpNormalization") && !node.Is("CumSum")) return false;
  const auto first = from.begin() + NormalizeAxis(Op(node).Int("axis"), static_cast<int>(from.size()));
  return CountBatches({first, takes_rest ? from.end() : first + 1}) > 0;
}

}  // namespace

std::string InferenceTrouble(Node& node) {
  for (Value* output : node.outputs) {
    if (output) output->type = {};
  }
  try {
    InferNode(node);
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInternal) throw;
    return error.what();
  }
  return "";
}

SizeFollower::SizeFollower(Model& model, const Model& baseline, bool keeps_rows_apart,
                           std::vector<AxisChoice>& choices)
    : model_(model), baseline_(baseline), choices_(choices) {
  for (Value* input : model.graph().inputs) {
    const Type& old = baseline.value(input->id).type;
    if (!keeps_rows_apart || batch_ || old.rank() < 2 || !IsResized(old.dim(0), input->type.dim(0))) continue;
    batch_ = {old.dim(0), input->type.dim(0), input, 0, true};
  }
  // An open batch is taken to be larger than it was, so that inference refuses whatever holds the old size.
  const Expr batch_size = batch_ ? batch_->size : Expr();
  if (batch_ && !batch_size.symbol().empty())
    batch_->size =
        Expr::Symbol(batch_size.symbol(), std::min(batch_->old_size.Range().low + 1, kMaxDimension));
  for (Value* input : model.graph().inputs) {
    const Type& old = baseline.value(input->id).type;
    FactoredShape shape;
    for (int axis = 0; axis < old.rank(); ++axis) {
      Expr& size = (*input->type.shape)[axis];
      const bool is_batch = batch_ && CountBatches(shape) == 0 && old.dim(axis) == batch_->old_size &&
                            input->declared.dim(axis) == batch_->source->declared.dim(0);
      if (is_batch) size = batch_->size;
      Factor& factor = shape.emplace_back(FactoredAxis::Unchanged(old.dim(axis))).factors[0];
      if (IsResized(old.dim(axis), size)) factor = {old.dim(axis), size, input, axis};
      if (is_batch) factor = *batch_;
    }
    if (std::ranges::any_of(shape, &FactoredAxis::Changes)) shapes_[input->id] = std::move(shape);
  }
}

FactoredShape SizeFollower::FactorsOf(const Node& node, int operand) const {
  const Value* old = Old(node).input(operand);
  const auto found = old ? shapes_.find(old->id) : shapes_.end();
  return found == shapes_.end() ? FactoredShape() : found->second;
}

// Whether the operand is a list of sizes that can be told.
bool SizeFollower::IsBaked(const Node& node, int operand) const {
  const Value* sizes = node.input(operand);
  return sizes && sizes->type.rank() == 1 && sizes->type.elements && !sizes->type.elements->empty();
}

void SizeFollower::Edit(Node& node, const std::function<void(Builder&)>& edit) {
  Editor editor(model_);
  Builder builder(editor, node);
  edit(builder);
  editor.Commit();
}

void SizeFollower::ReplaceResult(Node& node, const FactoredShape& shape,
                                 const std::function<Value*(Builder&)>& operand) {
  Edit(node, [&](Builder& builder) {
    Value* result = ReshapeToFactors(builder, operand(builder), shape);
    if (result->name.empty()) result->name = node.output()->name;
    builder.editor().ReplaceAllUses(*node.output(), *result);
  });
  shapes_[Old(node).output()->id] = shape;
}

// An axis of 1 is the factor's own. Without one, it joins a neighbour: what the node gives by itself is tried
// first, and the last axis, which holds features, last.
int SizeFollower::ChooseAxis(std::vector<int> axes, const Shape& old_result,
                             const std::optional<Shape>& given, const std::vector<int>& earlier) {
  std::erase_if(axes, [&](int axis) { return !earlier.empty() && axis < earlier.back(); });
  if (axes.empty()) return -1;
  const auto is_free = [&](int axis) {
    return old_result[axis] == 1 && std::ranges::count(earlier, axis) == 0;
  };
  if (std::ranges::any_of(axes, is_free)) std::erase_if(axes, std::not_fn(is_free));
  std::ranges::stable_sort(axes, {}, [&](int axis) {
    if (given && IsResized(old_result[axis], (*given)[axis])) return 0;
    return is_free(axis) ? 1 : axis + 1 == std::ssize(old_result) ? 4 : axis == axes.back() ? 2 : 3;
  });
  if (axes.size() == 1) return axes[0];
  if (choices_made_ == choices_.size()) choices_.push_back({0, static_cast<int>(axes.size())});
  return axes.at(choices_[choices_made_++].taken);
}

// Empty where a changing factor is split between axes.
std::optional<FactoredShape> SizeFollower::Regrouped(const FactoredShape& from, const Shape& old_result,
                                                     const std::optional<Shape>& given) {
  const std::vector<PlacedFactor> placed = ChangingFactors(from);
  std::vector<int> axes;
  for (const PlacedFactor& factor : placed) {
    axes.push_back(ChooseAxis(AxesThatHold(factor, old_result), old_result, given, axes));
    if (axes.back() < 0) return std::nullopt;
  }
  return WithFactors(old_result, placed, axes);
}

// Returns false where the view cuts a changing axis by a target that follows it, and so needs no help.
bool SizeFollower::FollowView(Node& node, const FactoredShape& from) {
  const Shape &old_from = *Old(node).input(0)->type.shape, &old_result = *Old(node).output()->type.shape;
  std::optional<Shape> given = InferenceTrouble(node).empty() ? node.output()->type.shape : std::nullopt;
  if (given && given->size() != old_result.size()) given.reset();
  const auto refuse = [&] {
    throw Refusal{StrCat("it turns ", ShapeText(old_from), " into ", ShapeText(old_result),
                         ", which does not say what becomes of ", ShapeText(*node.input(0)->type.shape))};
  };
  const std::optional<FactoredShape> shape = Regrouped(from, old_result, given);
  if (!shape) {
    const auto stays = [](const Expr& old, const Expr& size) { return !IsResized(old, size); };
    const auto is_plausible = [](const Expr& old, const Expr& size) { return old != 1 || size == 1; };
    if (!given || std::ranges::equal(old_result, *given, stays) ||
        (CountBatches(from) == 0 && !std::ranges::equal(old_result, *given, is_plausible)))
      refuse();
    return false;
  }
  const auto agrees = [](const FactoredAxis& axis, const Expr& size) {
    return !IsResized(axis.Size(), size);
  };
  if (given && std::ranges::equal(*shape, *given, agrees)) {
    shapes_[Old(node).output()->id] = *shape;
    return true;
  }
  // A target that still takes all the elements may mean what it says, unless it did not expect a batch.
  if (given && CountBatches(from) == 0 && Product(*given) == Product(*node.input(0)->type.shape)) refuse();
  ReplaceResult(node, *shape, [&](Builder&) { return node.input(0); });
  return true;
}

// A Gather or a Slice along an axis into which a batch of 1 was merged selects from each row of the batch.
bool SizeFollower::SelectInEachRow(Node& node, const FactoredShape& from) {
  const auto axes = node.Is("Gather") || node.Is("Slice") ? AxesOf(node) : std::nullopt;
  if (!axes || axes->size() != 1 || !FactorsOf(node, 1).empty()) return false;
  const int64_t axis = axes->front();
  const std::vector<Factor>& factors = from[axis].factors;
  if (factors.size() != 2 || !factors[0].is_batch || factors[0].old_size != 1 || factors[1].changes())
    return false;
  const Shape& old_result = *Old(node).output()->type.shape;
  FactoredShape apart = from, selected(from.begin(), from.begin() + axis);
  apart[axis] = {{factors[1]}};
  apart.insert(apart.begin() + axis, {{factors[0]}});
  selected.push_back({{factors[0]}});
  const int64_t trailing = std::ssize(from) - axis - 1;
  for (int64_t i = axis; i < std::ssize(old_result) - trailing; ++i)
    selected.push_back(FactoredAxis::Unchanged(old_result[i]));
  selected.insert(selected.end(), from.end() - trailing, from.end());
  const std::optional<FactoredShape> shape = Regrouped(selected, old_result, std::nullopt);
  if (!shape) return false;
  ReplaceResult(node, *shape, [&](Builder& builder) {
    std::vector<Value*> inputs = node.inputs;
    inputs[0] = ReshapeToFactors(builder, inputs[0], apart);
    return RemakeWithAxes(builder, node, inputs, [](int64_t old) { return old + 1; })->output();
  });
  return true;
}

// Exporters write an adaptive pool as a window the size of the image.
bool SizeFollower::PoolWholeImage(Node& node, const FactoredShape& from) {
  if ((!node.Is("AveragePool") && !node.Is("MaxPool")) || node.outputs.size() > 1 || from.size() < 3)
    return false;
  const Shape &old = *Old(node).input(0)->type.shape, &old_result = *Old(node).output()->type.shape;
  const Dims pads = Op(node).FindInts("pads").value_or(Dims());
  if (std::none_of(from.begin() + 2, from.end(), std::mem_fn(&FactoredAxis::Changes)) ||
      ToShape(Op(node).Ints("kernel_shape")) != Shape(old.begin() + 2, old.end()) ||
      Product(std::span(old_result).subspan(2)) != 1 || std::ranges::count(pads, 0) != std::ssize(pads))
    return false;
  FactoredShape shape(from.size(), FactoredAxis::Unchanged(1));
  std::copy_n(from.begin(), 2, shape.begin());
  ReplaceResult(node, shape,
                [&](Builder& builder) { return builder.Make("Global" + node.op, {node.input(0)}); });
  return true;
}

void SizeFollower::FitOperands(Node& node) {
  for (const LinedUpAxes& group : LinedUpAxesOf(Old(node))) {
    std::optional<FactoredAxis> wanted;
    std::vector<LinedUpAxes::Member> unchanged;
    for (const LinedUpAxes::Member& member : group.members) {
      const FactoredShape shape = FactorsOf(node, member.operand);
      if (shape.empty() || !shape[member.axis].Changes()) {
        unchanged.push_back(member);
      } else if (!wanted) {
        wanted = shape[member.axis];
      } else if (wanted->OutsideBatch() != shape[member.axis].OutsideBatch()) {
        throw Refusal{kMixesRows};
      }
    }
    for (const auto [operand, axis] : wanted ? unchanged : std::vector<LinedUpAxes::Member>()) {
      const Type& type = node.input(operand)->type;
      if (type.rank() <= axis || !type.dim(axis).is_constant() || type.dim(axis) != wanted->OldSize())
        continue;
      if (group.broadcasts && type.dim(axis) == 1) continue;
      Edit(node, [&](Builder& builder) {
        builder.editor().SetInput(node, operand,
                                  Stretched(builder, node.input(operand), axis, *wanted, group.broadcasts));
      });
    }
  }
}

// `new_size` gives null for an element that stays.
void SizeFollower::SetSizes(Node& node, int operand,
                            const std::function<Value*(Builder&, int index)>& new_size) {
  if (!IsBaked(node, operand)) return;
  Edit(node, [&](Builder& builder) {
    Value* old = node.input(operand);
    const std::vector<Expr> elements = *old->type.elements;
    std::vector<Value*> sizes;
    for (int i = 0; i < std::ssize(elements); ++i)
      sizes.push_back(elements[i].is_constant() ? new_size(builder, i) : nullptr);
    if (std::ranges::count(sizes, nullptr) == std::ssize(sizes)) return;
    for (int i = 0; i < std::ssize(elements); ++i) {
      if (sizes[i]) continue;
      sizes[i] = elements[i].is_constant() ? builder.Ints({*elements[i].constant()})
                                           : builder.Make("Gather", {old, builder.Ints({i})});
    }
    builder.editor().SetInput(node, operand, JoinedSizes(builder, sizes));
  });
}

// A Resize to the size of an input, or to a whole multiple of its operand's, follows that. Any other size is
// taken to be meant.
std::optional<FactoredAxis> SizeFollower::ResampledAxis(const FactoredAxis& from, int axis,
                                                        const Expr& old_result) const {
  if (from.Changes() && from.OldSize() == old_result) return from;
  for (const Value* input : baseline_.graph().inputs) {
    const auto shape = shapes_.find(input->id);
    if (axis < 2 || shape == shapes_.end() || std::ssize(shape->second) <= axis) continue;
    if (shape->second[axis].Changes() && shape->second[axis].OldSize() == old_result)
      return shape->second[axis];
  }
  const std::optional<Expr> scale = from.Changes() ? ExactDiv(old_result, from.OldSize()) : std::nullopt;
  if (!scale) return std::nullopt;
  FactoredAxis scaled = from;
  scaled.factors.push_back({*scale, *scale});
  return scaled;
}

void SizeFollower::FitParameters(Node& node, const FactoredShape& from) {
  const auto old_element = [&](int operand, int i) {
    const auto& elements = Old(node).input(operand)->type.elements;
    return elements && (*elements)[i] == (*node.input(operand)->type.elements)[i] ? (*elements)[i] : Expr(-1);
  };
  if (node.Is("Expand") && !from.empty()) {
    SetSizes(node, 1, [&](Builder& builder, int i) {
      const int64_t axis = i + std::ssize(from) - std::ssize(*node.input(1)->type.elements);
      const bool copies = axis >= 0 && from[axis].Changes() && from[axis].OldSize() == old_element(1, i);
      return copies && from[axis].OldSize() != 1 ? builder.Ints({1}) : nullptr;
    });
  } else if (const auto axes = node.Is("Slice") && !from.empty() ? AxesOf(node) : std::nullopt) {
    SetSizes(node, 2, [&](Builder& builder, int i) {
      const FactoredAxis& axis = from[axes->at(i)];
      const bool reaches_end = axis.Changes() && axis.OldSize() == old_element(2, i);
      return reaches_end ? builder.Ints({std::numeric_limits<int64_t>::max()}) : nullptr;
    });
  } else if (node.Is("Resize") && node.input(0)->type.shape) {
    const Shape& old = *Old(node).input(0)->type.shape;
    const Dims listed = Op(node).FindInts("axes").value_or(IdentityPermutation(static_cast<int>(old.size())));
    SetSizes(node, 3, [&](Builder& builder, int i) {
      const int axis = NormalizeAxis(listed.at(i), static_cast<int>(old.size()));
      const auto size = old_element(3, i) == -1
                            ? std::nullopt
                            : ResampledAxis(from.empty() ? FactoredAxis::Unchanged(old[axis]) : from[axis],
                                            axis, old_element(3, i));
      return size ? SizeTensor(builder, *size) : nullptr;
    });
  } else if (node.Is("Gather") && !from.empty() && node.input(1)->is_constant()) {
    const FactoredAxis& axis = from[AxesOf(node)->front()];
    if (axis.Changes() && axis.OldSize() != 1 && axis.OldSize() == node.input(1)->constant.size())
      throw Refusal{StrCat("its indices reorder exactly ", axis.OldSize().ToString(), " positions")};
  }
}

// An operand's axis of the same old and new size, the one in the same place if there are several.
FactoredAxis SizeFollower::DeriveAxis(const Node& node, Value& result, int axis) const {
  const Expr &old = baseline_.value(result.id).type.dim(axis), &size = result.type.dim(axis);
  if (!IsResized(old, size)) return FactoredAxis::Unchanged(old);
  const int rank = result.type.rank();
  const auto fits = [&](const FactoredAxis& other) {
    return other.Changes() && other.OldSize() == old &&
           (other.Size() == size || HasTrait(node, kElementwise));
  };
  bool reads_batch = false;
  for (int operand = 0; operand < std::ssize(node.inputs); ++operand) {
    const FactoredShape from = FactorsOf(node, operand);
    reads_batch |= CountBatches(from) > 0;
    const int64_t place =
        node.Is("Transpose") ? PermutationOf(Op(node), rank)[axis] : axis + std::ssize(from) - rank;
    if (place >= 0 && place < std::ssize(from) && fits(from[place])) return from[place];
  }
  for (int operand = 0; operand < std::ssize(node.inputs) && !HasTrait(node, kElementwise); ++operand) {
    const FactoredShape from = FactorsOf(node, operand);
    if (const auto found = std::ranges::find_if(from, fits); found != from.end()) return *found;
  }
  // A size that was computed from the batch, as by an Expand to another tensor's shape.
  const auto rest = batch_ ? ExactDiv(old, batch_->old_size) : std::nullopt;
  if (rest && *rest == 1 && size == batch_->size && !node.Is("Concat")) return {{*batch_}};
  if (rest && !reads_batch && size == *rest * batch_->size) return {{*batch_, {*rest, *rest}}};
  return {{{old, size, &result, axis}}};
}

void SizeFollower::DeriveResults(Node& node) {
  bool reads_batch = false;
  for (int operand = 0; operand < std::ssize(node.inputs); ++operand)
    reads_batch |= CountBatches(FactorsOf(node, operand)) > 0;
  for (Value* result : node.outputs) {
    if (!result || !result->type.is_tensor() || !result->type.shape) continue;
    if (result->type.rank() != baseline_.value(result->id).type.rank()) continue;
    FactoredShape shape;
    for (int axis = 0; axis < result->type.rank(); ++axis) shape.push_back(DeriveAxis(node, *result, axis));
    const bool is_told = std::ranges::none_of(*result->type.shape, &Expr::HasUnknown) && !node.Is("Shape") &&
                         !node.Is("Size") && !result->uses.empty() && node.Subgraphs().empty();
    if (CountBatches(shape) > 1 || (CountBatches(shape) == 0 && reads_batch && is_told))
      throw Refusal{kMixesRows};
    if (std::ranges::any_of(shape, &FactoredAxis::Changes)) shapes_[result->id] = std::move(shape);
  }
}

void SizeFollower::Visit(Node& node) {
  const FactoredShape from = FactorsOf(node, 0);
  const Node& old = Old(node);
  if (!shapes_.empty() && node.is_standard() && old.output() && old.output()->type.shape && old.input(0) &&
      old.input(0)->type.shape) {
    if (!from.empty() && node.input(0)->type.rank() == std::ssize(from)) {
      if (IsView(&node) ? FollowView(node, from) : SelectInEachRow(node, from) || PoolWholeImage(node, from))
        return;
      if (WorksAlongBatch(node, from)) throw Refusal{kMixesRows};
    }
    FitParameters(node, from);
    FitOperands(node);
  }
  if (std::string trouble = InferenceTrouble(node); !trouble.empty()) throw Refusal{std::move(trouble)};
  if (!shapes_.empty()) DeriveResults(node);
}

}  // namespace graphweld
