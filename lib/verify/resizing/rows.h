// Whether a model whose fixed input sizes were changed still computes what it did.
#pragma once

#include <string>
#include <vector>

#include "verify/verifier.h"

namespace graphweld {

// Runs `resized` on a batch of different rows, and `original` on those rows a few at a time, with every other
// size as it was. The two models have corresponding ids (see FollowResizedInputs). Throws kInput, naming the
// first node that differs. Adds a note on what could not be compared.
void VerifyNewSizes(const Model& original, const Model& resized, const VerifyOptions& options,
                    std::vector<std::string>& notes);

}  // namespace graphweld
