#include "verify/data_flow.h"

#include <algorithm>

#include "executor/prepare/partition.h"
#include "verify/input_use.h"

namespace graphweld {
namespace {

bool IsDataInput(const Value& input) {
  const ElementType type = input.type.element;
  const bool is_bytes = IsInteger(type) && SizeOf(type) == 1;
  if (input.is_constant() || !(IsFloat(type) || is_bytes)) return false;
  const InputUse use = FindUse(input);
  return !use.is_mask && !use.table_rows;
}

// The node gives data whatever its operands are: rows of a table of floats, or what an unknown operator
// makes.
bool MakesData(const Node& node) {
  if (!node.is_standard()) return true;
  const Value* first = node.input(0);
  if (!first) return false;
  return (node.Is("Gather") && IsFloat(first->type.element) && first->is_constant()) ||
         node.Is("DequantizeLinear");
}

}  // namespace

DataFlow::Facts& DataFlow::EntryOf(const Value& value) {
  if (value.id >= std::ssize(facts_)) facts_.resize(2 * value.id + 1);
  return facts_[value.id];
}

DataFlow::Facts DataFlow::FactsOf(const Value& value) {
  for (std::vector<const Value*> pending = {&value}; !pending.empty();) {
    const Value& next = *pending.back();
    const size_t height = pending.size();
    if (EntryOf(next).depth < 0 && !next.producer) EntryOf(next) = {0, IsDataInput(next)};
    if (EntryOf(next).depth < 0) {
      const Node& node = *next.producer;
      Facts facts{1, MakesData(node)};
      for (const Value* operand : OperandsOf(node)) {
        const Facts theirs = EntryOf(*operand);
        if (theirs.depth < 0) pending.push_back(operand);
        facts = {std::max(facts.depth, theirs.depth + 1), facts.is_data || theirs.is_data};
      }
      if (pending.size() > height) continue;
      if (node.Is("Shape") || node.Is("Size") || next.type.elements) facts.is_data = false;
      EntryOf(next) = facts;
    }
    pending.pop_back();
  }
  return EntryOf(value);
}

}  // namespace graphweld
