#include "passes/convert/resized_inputs.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "graph/editor.h"
#include "graph/traversal.h"
#include "ops/infer/inference.h"
#include "passes/convert/interface.h"
#include "rewrite/builder.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Unknowns of two inferences cannot be compared.
bool IsResized(const Expr& old_size, const Expr& size) {
  return ProvenDifferent(old_size, size) ||
         (old_size != size && !old_size.HasUnknown() && !size.HasUnknown());
}

Expr ProductBetween(const Shape& shape, size_t begin, size_t end) {
  return Product(std::span(shape).subspan(begin, end - begin));
}

// A boundary lies before an axis or after the last. These have this many elements before them.
std::vector<size_t> BoundariesAt(const Shape& shape, const Expr& elements) {
  std::vector<size_t> boundaries;
  for (size_t i = 0; i <= shape.size(); ++i) {
    if (ProductBetween(shape, 0, i) == elements) boundaries.push_back(i);
  }
  return boundaries;
}

// A Reshape as it was, and its operand as it is now.
struct ResizedReshape {
  Shape old_from, old_to, from;

  // Whether each boundary that the operand shared with the inside of the result is shared with `to` as well.
  bool KeepsBoundaries(const Shape& to) const {
    for (size_t i = 0; i <= from.size(); ++i) {
      const std::vector<size_t> places = BoundariesAt(old_to, ProductBetween(old_from, 0, i));
      const auto is_inside = [&](size_t j) { return j > 0 && j < to.size(); };
      const auto is_kept = [&](size_t j) { return ProductBetween(to, 0, j) == ProductBetween(from, 0, i); };
      if (std::ranges::any_of(places, is_inside) && std::ranges::none_of(places, is_kept)) return false;
    }
    for (size_t j = 1; j < to.size(); ++j) {
      const std::vector<size_t> places = BoundariesAt(old_from, ProductBetween(old_to, 0, j));
      const auto is_kept = [&](size_t i) { return ProductBetween(to, 0, j) == ProductBetween(from, 0, i); };
      if (!places.empty() && std::ranges::none_of(places, is_kept)) return false;
    }
    return !ProvenDifferent(Product(to), Product(from));
  }

  // The result's shape, if each resized axis is copied or merged with its neighbours. One that is split, or
  // an axis of 1 that has several places to go, has more than one reading.
  std::optional<Shape> Followed() const {
    Shape to = old_to;
    for (size_t j = 1, last_i = 0, last_j = 0; j <= to.size(); ++j) {
      const Expr elements = ProductBetween(old_to, 0, j);
      const std::vector<size_t> ours = BoundariesAt(old_to, elements),
                                theirs = BoundariesAt(old_from, elements);
      if (theirs.empty() && j < to.size()) continue;
      if (theirs.empty()) return std::nullopt;
      const bool pair_up = ours.size() == theirs.size();
      if (!pair_up && ProductBetween(from, theirs.front(), theirs.back()) != 1) return std::nullopt;
      const size_t i = pair_up ? theirs[j - ours.front()] : theirs.back();
      const Expr size = ProductBetween(from, last_i, i);
      if (j == last_j + 1) {
        to[last_j] = size;
      } else if (size != ProductBetween(old_to, last_j, j)) {
        return std::nullopt;
      }
      last_i = i;
      last_j = j;
    }
    return to;
  }
};

class SizeFollower {
 public:
  // The baseline is the same graph with the sizes that were constants before.
  SizeFollower(Model& model, const Model& before) : model_(model), before_(before), baseline_(model.Clone()) {
    for (Value* input : baseline_.graph().inputs) {
      const Type old = FormerType(*input);
      for (int axis = 0; axis < old.rank() && old.rank() == input->declared.rank(); ++axis) {
        Expr& size = (*input->declared.shape)[axis];
        if (!old.dim(axis).is_constant() || size == old.dim(axis)) continue;
        if (axis == 0 && old.rank() > 1) batch_ = {old.dim(0), size};
        size = old.dim(axis);
      }
    }
    InferModel(baseline_);
  }

  void Visit(Node& node) {
    const bool ran = node.output() && node.id < before_.node_count() &&
                     before_.node(node.id).output()->type.kind != TypeKind::kUnknown;
    std::string trouble = Infer(node);
    if (node.Is("Reshape") && HasFixedOperand(node, 1)) {
      if (const std::optional<ResizedReshape> reshape = AsResized(node))
        return Follow(node, *reshape, trouble);
    } else if (node.Is("Resize") && HasFixedOperand(node, 3) && trouble.empty()) {
      const std::optional<ResizedReshape> resize = AsResized(node);
      if (resize && resize->old_from[0] == resize->old_to[0] &&
          IsResized(resize->from[0], node.output()->type.dim(0)))
        Refuse(node, "its constant sizes would resample the batch");
    }
    // A branch that cannot run may be one that these sizes never take.
    if (ran && !trouble.empty() && !node.graph->owner) Refuse(node, trouble);
  }

 private:
  [[noreturn]] static void Refuse(const Node& node, std::string_view why) {
    Fail(ErrorKind::kInput, "node '", node.Label(), "' does not allow the new input sizes: ", why,
         "\nExport the model with these sizes, or with open ones.");
  }

  // Returns why the node cannot run.
  static std::string Infer(Node& node) {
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

  // An input that a cut made is new, but has the name of the tensor that it replaces.
  Type FormerType(const Value& input) const {
    if (input.id < before_.value_count()) return before_.value(input.id).declared;
    for (int id = 0; id < before_.value_count(); ++id) {
      if (before_.value(id).name == input.name) return before_.value(id).type;
    }
    return {};
  }

  // One that does not follow the input sizes by itself.
  bool HasFixedOperand(const Node& node, int index) const {
    const Value* operand = node.input(index);
    return operand && operand->type.elements &&
           operand->type.elements == baseline_.node(node.id).input(index)->type.elements;
  }

  std::optional<ResizedReshape> AsResized(const Node& node) const {
    const Node& old = baseline_.node(node.id);
    const Type &old_from = old.input(0)->type, &old_to = old.output()->type, &from = node.input(0)->type;
    if (from.rank() < 1 || old_from.rank() != from.rank() || old_to.rank() < 1) return std::nullopt;
    if (std::ranges::equal(*old_from.shape, *from.shape, std::not_fn(IsResized))) return std::nullopt;
    return ResizedReshape{*old_from.shape, *old_to.shape, *from.shape};
  }

  // A target that names the old batch, for an operand in which the batch is merged with other axes, is meant
  // to take it out again. Which way round they were merged cannot be told from the sizes.
  bool LosesBatch(const Node& node, const ResizedReshape& reshape, const Shape& to) const {
    const auto has_batch = [&](const Shape& old_shape, const Shape& shape) {
      return !std::ranges::equal(old_shape, shape,
                                 [&](const Expr& a, const Expr& b) { return batch_ != std::pair(a, b); });
    };
    return batch_ && std::ranges::count(*node.input(1)->type.elements, batch_->first) > 0 &&
           !has_batch(reshape.old_from, reshape.from) && !has_batch(reshape.old_to, to);
  }

  void Follow(Node& node, const ResizedReshape& reshape, const std::string& trouble) {
    const std::optional<Shape> given = trouble.empty() ? node.output()->type.shape : std::nullopt;
    if (given && reshape.KeepsBoundaries(*given) && !LosesBatch(node, reshape, *given)) return;
    // A target that still runs may mean what it says, unless it is the batch that it did not expect.
    const std::optional<Shape> to = given && !batch_ ? std::nullopt : reshape.Followed();
    const auto target =
        to && !LosesBatch(node, reshape, *to) ? ConstantReshapeTarget(reshape.from, *to) : std::nullopt;
    if (!target && !given && node.graph->owner) return;
    if (!target) {
      Refuse(node, StrCat("its target ", ShapeText(*node.input(1)->type.elements), " was made for ",
                          ShapeText(reshape.old_from), ", and does not say what becomes of ",
                          ShapeText(reshape.from)));
    }
    Editor editor(model_);
    editor.SetInput(node, 1, editor.AddConstant(Tensor::Int64s(*target), node.input(1)->name));
    editor.RemoveAttribute(node, "allowzero");
    editor.Commit();
    if (const std::string why = Infer(node); !why.empty()) Refuse(node, why);
  }

  Model& model_;
  const Model& before_;
  Model baseline_;
  std::optional<std::pair<Expr, Expr>> batch_;  // The old and the new size of an input's first axis.
};

}  // namespace

void FollowResizedInputs(Model& model, const Model& before) {
  SizeFollower follower(model, before);
  for (Node* node : AllNodes(model.graph())) {
    if (node->alive) follower.Visit(*node);
  }
  InferAndRedeclare(model);
}

}  // namespace graphweld
