// What happens to attention scores between the product of queries and keys and the Softmax.
#pragma once

#include <optional>
#include <vector>

#include "rewrite/builder.h"

namespace graphweld {

// One node that masks the scores or adds to them.
struct MaskStep {
  enum class Kind {
    kAdd,      // scores + operand
    kKeep,     // Where(operand, scores, fill)
    kDrop,     // Where(operand, fill, scores)
    kAtLeast,  // Max(scores, fill)
  };
  Kind kind;
  Value* operand;
  Value* fill;
  double factor;  // By which the scores are multiplied after it.
  Shape shape;    // Of the scores at this point.
};

struct Scores {
  Node* product = nullptr;  // The MatMul.
  double scale = 1;
  double softcap = 0;
  bool widened = false;         // Cast from half precision to float32 on the way.
  std::vector<MaskStep> steps;  // In the order in which they are applied.
  std::vector<Node*> nodes;
};

// Follows the operand of a Softmax up to a MatMul. Gives nothing if there is none.
std::optional<Scores> TraceScores(Value& logits);

// Whether the steps do no more than hide from each query the keys after it.
bool IsCausal(const Scores& scores);

// One addend for the product that does what the steps do, with its rank; null if there are no steps.
Value* BuildMask(Builder& builder, const Scores& scores);

// The mask with no element that is its type's lowest finite number. ONNX Runtime's Attention gives zeros for
// a row of those, where a Softmax gives equal weights. Infinities and the order of the elements stay.
Value* AboveLowest(Builder& builder, Value* mask);

}  // namespace graphweld
