// Inputs for checking and timing a model, made from a seed. Sizes and values are found from the graph's
// structure, never from names: indices stay within their tables, masks hold 0 and 1.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "graph/graph.h"
#include "ops/reference/datum.h"

namespace graphweld {

// An entry for each input of the main graph; an empty one takes the input's default.
using Inputs = std::vector<Datum>;
using NamedShapes = std::map<std::string, Dims>;

// What the user said about the inputs.
struct InputRequest {
  NamedShapes shapes;
  Inputs data;  // None, or an entry for each input; empty entries are generated or take their defaults.
  uint64_t seed = 0;
};

// The sizes given to dimensions that the model leaves open, where it accepts them.
enum class Sizing {
  kTypical,   // For timing: a batch of 1, sequences of 128, images of 224.
  kDistinct,  // Small, and different for each symbol.
  kSmallest,  // 1.
};

enum class Filling {
  kNormal,
  kPositive,
  kNegative,
  kWide,  // Eight times as large, to reach the bounds of clips and saturating functions.
  kFlat,  // Rows of zeros, of one constant and of tiny values, among normal ones.
};

struct InputRecipe {
  Sizing sizing = Sizing::kTypical;
  Filling filling = Filling::kNormal;
  // Varies the draw, and steps switches through the values that the graph compares them with.
  int round = 0;
  bool override_defaults = false;
  bool masks_a_row = false;  // The last row of each mask is all zeros.
};

// Throws kUsage when a shape in the request does not fit its input's declaration.
void CheckRequest(const Model& model, const InputRequest& request);

// Shapes under which the inferred `model` is consistent, or else the nearest found, for each input without a
// default. Shapes in the request are kept. An unknown rank is guessed likewise.
NamedShapes ChooseShapes(const Model& model, const InputRequest& request, Sizing sizing = Sizing::kTypical);

// A clone whose inputs have these shapes and whose other inputs have their defaults', inferred.
Model WithShapes(const Model& model, const NamedShapes& shapes);

// Declares the inputs to have the shapes of these tensors, and infers.
void BindShapes(Model& model, const Inputs& inputs);

// Completes the request's data. Throws kUnsupported for an input of a type that cannot be made, and kLimit
// for one that is too large.
Inputs GenerateInputs(const Model& model, const InputRequest& request, const InputRecipe& recipe = {});

// The user's data where there is any, otherwise typical generated inputs.
Inputs TimingInputs(const Model& model, const InputRequest& request);

NamedShapes ShapesOf(const Model& model, const Inputs& inputs);  // Of the tensors among them.
std::string ShapesText(const NamedShapes& shapes);               // "ids[1,128] mask[1,128]"

}  // namespace graphweld
