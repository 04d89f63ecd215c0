// Newer operators in terms of those that opset 11 has. Where runtimes fuse a spelling, this is that one.
#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "rewrite/builder.h"

namespace graphweld {

// The node's results, if the model's opset lacks its operator or its types and there is a spelling for it.
// Otherwise none.
std::vector<Value*> SpeltOut(Builder& builder, const Node& node);

std::vector<Value*> SpeltOutAttention(Builder& builder, const Node& node);
Value* SpeltOutRotaryEmbedding(Builder& builder, const Node& node);

// What the spellings share. Each refuses where it lacks a type or a size.
inline constexpr int64_t kToTheEnd = std::numeric_limits<int64_t>::max();
int KnownRank(const Value& value);
int64_t KnownSize(const Value& value, int axis);
Value* NumberLike(Builder& builder, const Value& like, double number);
Value* CastTo(Builder& builder, Value* value,
              ElementType type);  // Adds no node where there is nothing to do.
Value* SliceOf(Builder& builder, Value* value, int64_t axis, int64_t start, int64_t end);
Value* LengthOf(Builder& builder, Value* value, int64_t axis);  // As a scalar.
Value* CountTo(Builder& builder, Value* length);                // 0, 1, ..., length - 1
Value* Unsqueezed(Builder& builder, Value* value, std::vector<int64_t> axes);

}  // namespace graphweld
