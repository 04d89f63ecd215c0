// Lets a model be inferred under other input shapes without a clone, which would double its memory.
#pragma once

#include <utility>
#include <vector>

#include "graph/graph.h"

namespace graphweld {

// While it lives, the types of the model's values may be set at will, and a computed value may be given a
// `constant`. In the end all that is put back, so the model counts as unchanged; until then no other thread
// may read it. The nodes' outputs start with unknown types, and the graphs' inputs with those that they had.
class SavedTypes {
 public:
  explicit SavedTypes(const Model& model) {
    types_.reserve(model.value_count());
    for (int id = 0; id < model.value_count(); ++id) {
      Value& value = model.value(id);
      if (!value.alive || value.is_constant()) continue;
      types_.emplace_back(&value, value.producer ? std::exchange(value.type, {}) : value.type);
    }
  }
  SavedTypes(const SavedTypes&) = delete;
  ~SavedTypes() {
    for (auto& [value, type] : types_) {
      value->type = std::move(type);
      value->constant = {};
    }
  }

 private:
  std::vector<std::pair<Value*, Type>> types_;
};

}  // namespace graphweld
