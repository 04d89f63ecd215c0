// The change of layout that push_reshapes and row_gemms move through a region: other leading axes.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "passes/layout/gather_indices.h"
#include "passes/layout/rearrangement.h"
#include "passes/layout/region.h"

namespace graphweld {

// A value of shape old_lead + trailing is held as new_lead + trailing.
class Regrouping : public Relayout {
 public:
  Regrouping(const Shape& from, const Shape& to, int64_t index_budget, int most_trailing = kMaxRank)
      : index_budget_(index_budget) {
    const auto limit = from.rbegin() + std::min<int64_t>(most_trailing, std::ssize(from));
    const auto [old_end, new_end] = std::mismatch(from.rbegin(), limit, to.rbegin(), to.rend());
    old_lead_.assign(from.begin(), old_end.base());
    new_lead_.assign(to.begin(), new_end.base());
    trailing_ = static_cast<int>(old_end - from.rbegin());
  }

  uint64_t Hash() const override {
    uint64_t hash = trailing_;
    for (const Expr& dim : new_lead_) hash = hash * 31 + dim.Hash();
    return hash;
  }
  bool Accepts(const Node& node) const override;
  Node* Rebuild(Builder& builder, const Node& node, std::vector<Value*> inputs) const override;

  bool IsConverter(const Node* node) const override {
    return IsView(node) && node->input(0)->type.shape && node->output()->type.shape;
  }
  bool ConvertersCopy() const override { return false; }
  bool EntersFreely(const Value& value) const override {
    const Shape shape = NewShape(value);
    const Value& source = IsConverter(value.producer) ? *value.producer->input(0) : value;
    return shape == source.type.shape || GatherDims(value, shape);
  }
  bool LeavesFreely(const Node& converter) const override {
    return converter.output()->type.shape == NewShape(*converter.input(0));
  }

  Value* Enter(Builder& builder, Value& value) const override {
    const Shape shape = NewShape(value);
    if (const auto dims = GatherDims(value, shape))
      return GatherWithIndexDims(builder, *value.producer, *dims);
    return ViewAs(builder, IsConverter(value.producer) ? value.producer->input(0) : &value, shape);
  }
  Value* Leave(Builder& builder, Value* converted, const Value& old, const Node* converter) const override {
    return ViewAs(builder, converted, *(converter ? *converter->output() : old).type.shape);
  }

 protected:
  int old_rank() const { return static_cast<int>(old_lead_.size()) + trailing_; }
  int new_rank() const { return static_cast<int>(new_lead_.size()) + trailing_; }
  int64_t NewAxis(int64_t axis) const { return axis + new_rank() - old_rank(); }

  bool HasLead(const Value* value) const {
    return value->type.rank() == old_rank() &&
           std::equal(old_lead_.begin(), old_lead_.end(), value->type.shape->begin());
  }
  // Whether the value is broadcast along all the leading axes.
  bool IsShared(const Value* value) const {
    const int lead = std::max(value->type.rank() - trailing_, 0);
    return value->type.shape &&
           std::count(value->type.shape->begin(), value->type.shape->begin() + lead, 1) == lead;
  }
  Shape NewShape(const Value& value) const {
    Shape shape = HasLead(&value) ? new_lead_ : Shape();
    const Shape& old = *value.type.shape;
    shape.insert(shape.end(), old.end() - std::min(value.type.rank(), trailing_), old.end());
    return shape;
  }
  std::optional<Dims> GatherDims(const Value& value, const Shape& shape) const {
    if (!value.producer || value.uses.size() != 1) return std::nullopt;
    return IndexDimsFor(*value.producer, shape, index_budget_);
  }

  Shape old_lead_, new_lead_;
  int trailing_;
  int64_t index_budget_;
};

}  // namespace graphweld
