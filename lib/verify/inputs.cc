#include "verify/inputs.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "ops/expansion/expand.h"
#include "support/error.h"
#include "support/integers.h"
#include "support/tensor_elements.h"
#include "verify/categories.h"
#include "verify/input_use.h"

namespace graphweld {
namespace {

constexpr int64_t kMaxInputBytes = int64_t{2} << 30;
constexpr int kSequenceLength = 3;

class Filler {
 public:
  Filler(const InputRecipe& recipe, uint64_t seed, size_t input_index) : recipe_(recipe) {
    std::seed_seq seeds{seed, seed >> 32, uint64_t{input_index}, static_cast<uint64_t>(recipe.round)};
    random_.seed(seeds);
  }

  // A knob is a small parameter beside the real input, such as a speed or a temperature.
  Tensor Make(ElementType type, const Dims& dims, const InputUse& use, bool may_be_knob) {
    if (type == ElementType::kString) return Words(dims);
    Tensor tensor(type, dims);
    const bool is_bool = type == ElementType::kBool;
    if (IsNarrowInteger(type)) {
      FillIntegers(tensor, IntegerRangeOf(type).lowest, IntegerRangeOf(type).highest);
    } else if (IsNarrowFloat(type)) {
      FillFloats(tensor, /*near_one=*/false);
    } else if (tensor.size() == 1 && (is_bool || use.is_mask)) {
      tensor.SetInt(0, Pick({1, 0}));
    } else if (tensor.size() == 1 && !use.compared_with.empty() && !use.table_rows) {
      tensor.SetDouble(0, Pick(Around(use.compared_with)));
    } else if (use.table_rows) {
      FillIndices(tensor, use);
    } else if (use.longest) {
      FillIntegers(tensor, 1, *use.longest);
      if (tensor.size() > 0) tensor.SetInt(0, *use.longest);
    } else if (is_bool || use.is_mask) {
      FillMask(tensor);
    } else if (IsFloat(type)) {
      const bool knob = may_be_knob && tensor.rank() <= 1 && tensor.size() <= 4;
      FillFloats(tensor, knob && recipe_.sizing == Sizing::kTypical);
    } else {
      FillNumbers(tensor, use);
    }
    return tensor;
  }

  // Keeps signs and zeros, so that a variance stays one.
  Tensor Perturbed(const Tensor& original) {
    if (!IsFloat(original.type())) return original;
    Tensor tensor(original.type(), original.dims());
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.SetDouble(i, original.DoubleAt(i) * Uniform(0.5, 1.5));
    return tensor;
  }

 private:
  double Uniform(double low, double high) { return std::uniform_real_distribution(low, high)(random_); }
  int64_t Between(int64_t low, int64_t high) {
    return low + random_() % std::max<int64_t>(high - low + 1, 1);
  }

  Tensor Words(const Dims& dims) {
    std::vector<std::string> words(CheckedProduct(dims));
    for (std::string& word : words) word = StrCat("Word", Between(0, 9));
    return Tensor::Strings(dims, std::move(words));
  }

  // All switches step through their choices together, and then part ways.
  double Pick(const std::vector<double>& choices) {
    return choices[recipe_.round < std::ssize(choices) ? recipe_.round : random_() % choices.size()];
  }

  static std::vector<double> Around(std::vector<double> values) {
    values.insert(values.end(), {values.back() + 1, values.front() - 1});
    return values;
  }

  void FillIntegers(Tensor& tensor, int64_t low, int64_t high) {
    for (int64_t i = 0; i < tensor.size(); ++i) tensor.SetInt(i, Between(low, high));
  }

  void FillIndices(Tensor& tensor, const InputUse& use) {
    const int64_t rows = use.is_mask ? std::min<int64_t>(*use.table_rows, 2) : *use.table_rows;
    FillIntegers(tensor, 0, rows - 1);
    // A token that the graph looks for, such as the padding, ends the last row.
    for (double special : use.compared_with) {
      const bool fits = special >= 0 && special < rows && tensor.size() > 1;
      if (fits && recipe_.filling == Filling::kFlat) tensor.SetDouble(tensor.size() - 1, special);
    }
  }

  void FillNumbers(Tensor& tensor, const InputUse& use) {
    const bool bytes = SizeOf(tensor.type()) == 1;
    const bool is_signed = !IsUnsigned(tensor.type());
    const int64_t most = use.is_count ? 4 : !bytes ? 20 : is_signed ? 127 : 255;
    if (use.is_count || recipe_.filling == Filling::kNormal || recipe_.filling == Filling::kPositive) {
      FillIntegers(tensor, 1, most);
    } else if (recipe_.filling == Filling::kNegative && is_signed) {
      FillIntegers(tensor, -most, -1);
    } else {
      FillIntegers(tensor, is_signed ? -2 : 0, 2);
    }
  }

  // Rows padded at the end, or with holes.
  void FillMask(Tensor& tensor) {
    const int64_t width = tensor.rank() > 0 ? tensor.dims().back() : 1;
    const bool holes = recipe_.filling != Filling::kNormal;
    for (int64_t start = 0; start < tensor.size(); start += width) {
      if (recipe_.masks_a_row && start + width == tensor.size()) break;
      const int64_t length = start == 0 || holes ? width : Between(width / 2 + 1, width);
      for (int64_t i = 0; i < length; ++i) tensor.SetInt(start + i, i == 0 || !holes || Between(0, 1) == 1);
    }
  }

  void FillFloats(Tensor& tensor, bool near_one) {
    const int64_t width = std::max<int64_t>(tensor.rank() > 0 ? tensor.dims().back() : 1, 1);
    std::normal_distribution<double> normal;
    for (int64_t i = 0; i < tensor.size(); ++i) {
      double value = near_one ? Uniform(0.75, 1.25) : normal(random_);
      if (recipe_.filling == Filling::kPositive) value = std::abs(value) + 0.05;
      if (recipe_.filling == Filling::kNegative) value = -std::abs(value) - 0.05;
      if (recipe_.filling == Filling::kFlat) {
        // The constant is a power of two, so that a row's mean is exact.
        const double flat[] = {0, 0.5, value / 1024, value};
        value = flat[(i / width + recipe_.round) % 4];
      }
      tensor.SetDouble(i, recipe_.filling == Filling::kWide ? value * 8 : value);
    }
  }

  InputRecipe recipe_;
  std::mt19937_64 random_;
};

void RequireMakeable(const Value& input, const Dims& dims) {
  const Type& type = input.type;
  const bool holds_strings = type.element == ElementType::kString;
  if (type.kind == TypeKind::kUnknown || type.kind == TypeKind::kOther ||
      !(IsNumeric(type.element) || holds_strings)) {
    Fail(ErrorKind::kUnsupported, "values of type ", type.ToString(), " cannot be generated for the input '",
         input.name, "'");
  }
  if ((holds_strings ? CheckedMultiply(CheckedProduct(dims), sizeof(std::string))
                     : ByteSizeOf(type.element, dims)) > kMaxInputBytes) {
    Fail(ErrorKind::kLimit, "the input '", input.name, "' of shape ", ListText(dims),
         " is too large to generate");
  }
}

}  // namespace

Inputs GenerateInputs(const Model& model, const InputRequest& request, const InputRecipe& recipe) {
  const NamedShapes shapes = ChooseShapes(model, request, recipe.sizing);
  Model shaped = WithShapes(model, shapes);
  ExpandOperators(shaped);  // Only standard operators show what an input is for.
  const std::vector<Value*>& declared = shaped.graph().inputs;
  Inputs inputs = request.data;
  inputs.resize(declared.size());
  for (size_t i = 0; i < declared.size(); ++i) {
    if (inputs[i]) continue;
    const Value& input = *declared[i];
    Filler filler(recipe, request.seed, i);
    const auto shape = shapes.find(input.name);
    if (shape == shapes.end()) {
      if (recipe.override_defaults) inputs[i] = filler.Perturbed(input.default_value);
      continue;
    }
    RequireMakeable(input, shape->second);
    const InputUse use = FindUse(input);
    const auto make = [&] { return filler.Make(input.type.element, shape->second, use, shapes.size() > 1); };
    if (input.type.kind == TypeKind::kSequence || input.type.kind == TypeKind::kOptionalSequence) {
      inputs[i].is_sequence = true;
      std::generate_n(std::back_inserter(inputs[i].sequence), kSequenceLength, make);
    } else {
      inputs[i] = make();
      if (model.OpsetOf("ai.onnx.ml") != 0)
        inputs[i] = WithCategories(inputs[i].tensor, shaped, input,
                                   request.seed + recipe.round * declared.size() + i);
    }
  }
  return inputs;
}

Inputs TimingInputs(const Model& model, const InputRequest& request) {
  return GenerateInputs(model, request);
}

NamedShapes ShapesOf(const Model& model, const Inputs& inputs) {
  NamedShapes shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (inputs[i].tensor) shapes[model.graph().inputs[i]->name] = inputs[i].tensor.dims();
  }
  return shapes;
}

std::string ShapesText(const NamedShapes& shapes) {
  constexpr size_t kMaxShown = 4;
  std::vector<std::string> parts;
  for (const auto& [name, dims] : shapes) {
    if (parts.size() < kMaxShown) parts.push_back(name + ListText(dims));
  }
  if (shapes.size() > kMaxShown) parts.push_back(StrCat("and ", shapes.size() - kMaxShown, " more"));
  return Join(parts, " ");
}

}  // namespace graphweld
