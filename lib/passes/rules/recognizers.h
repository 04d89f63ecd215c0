// Rules that a pattern cannot state, because they follow chains of any length. They are listed in
// recognizers.cc; the engine runs, lists and explains them like any other rule.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rewrite/language/rule.h"

namespace graphweld {

struct RecognizerRule {
  std::string pass;
  Rule rule;
};

std::vector<RecognizerRule> RecognizerRules();

std::optional<Recognition> RecognizeAttention(const Model& model, Node& root);
std::optional<Recognition> RecognizeAttentionOperands(const Model& model, Node& root);
std::optional<Recognition> RecognizeAttentionHeads(const Model& model, Node& root);
std::optional<Recognition> RecognizeAttentionCache(const Model& model, Node& root);
std::optional<Recognition> RecognizeRotary(const Model& model, Node& root);
std::optional<Recognition> RecognizeSiblingRotations(const Model& model, Node& split);
std::optional<Recognition> RecognizeRepeatedHeads(const Model& model, Node& root);
std::optional<Recognition> RecognizeSplitHeads(const Model& model, Node& split);
std::optional<Recognition> RecognizeDistantScale(const Model& model, Node& root);
std::optional<Recognition> RecognizeResidualBias(const Model& model, Node& add);
std::optional<Recognition> RecognizeGroupedQueries(const Model& model, Node& root);
std::optional<Recognition> RecognizeUnalignedChannels(const Model& model, Node& root);

// The tensor that a rotary embedding, spelt out or not, turns into this node's result, if nothing else reads
// it.
Value* RotatedOperand(const Node& node);

}  // namespace graphweld
