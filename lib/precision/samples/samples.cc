#include "precision/samples/samples.h"

#include <algorithm>
#include <cmath>

#include "support/error.h"

namespace graphweld::precision {
namespace {

constexpr int kGeneratedSamples = 8;
// Every fourth sample is held out, so that sorted samples are held out from every kind.
constexpr int64_t kHeldOutEvery = 4, kMostHeldOut = 64;

class GeneratedSource : public SampleSource {
 public:
  GeneratedSource(const Model& model, InputRequest request) : model_(model), request_(std::move(request)) {
    request_.shapes = ChooseShapes(model, request_);
    request_.data.clear();
  }

  std::string Name() const override { return "generated inputs"; }
  int64_t Count() const override { return kGeneratedSamples; }
  std::string NameOf(int64_t index) const override { return StrCat("generated inputs ", index + 1); }

  std::vector<NamedDatum> Read(int64_t index, const Graph& graph) const override {
    Inputs inputs = GenerateInputs(model_, request_, {.round = static_cast<int>(index)});
    std::vector<NamedDatum> sample;
    for (size_t i = 0; i < inputs.size(); ++i)
      sample.push_back({graph.inputs[i]->name, std::move(inputs[i])});
    return sample;
  }

 private:
  const Model& model_;
  InputRequest request_;
};

// Floats may round, as float64 does to float32. Anything else must keep its values.
Tensor InDeclaredType(const Tensor& tensor, const Value& input) {
  const ElementType type = input.declared.element;
  if (type == tensor.type() || type == ElementType::kUnknown) return tensor;
  const auto require = [&](bool holds) {
    Require(holds, "the input '", input.name, "' is ", NameOf(type), ", which cannot hold these ",
            NameOf(tensor.type()), " values");
  };
  require(IsPlain(type) && IsPlain(tensor.type()));
  const std::vector<double> values = tensor.ToDoubles();
  Tensor converted = Tensor::FromDoubles(type, tensor.dims(), values);
  require(IsFloat(type) || converted.ToDoubles() == values);
  return converted;
}

Tensor InDeclaredShape(const Tensor& tensor, const Value& input) {
  const Type& declared = input.declared;
  if (!declared.shape) return tensor;
  Dims dims = tensor.dims();
  if (tensor.rank() + 1 == declared.rank()) dims.insert(dims.begin(), 1);
  if (declared.rank() == 0 && tensor.size() == 1) dims.clear();
  const auto allows = [](const Expr& dim, int64_t size) { return dim.constant().value_or(size) == size; };
  Require(std::ranges::equal(*declared.shape, dims, allows), "the input '", input.name, "' is ",
          declared.ToString(), ", but the sample's shape is ", ListText(tensor.dims()));
  return tensor.Reshaped(std::move(dims));
}

// Masks may hold minus infinity.
void RequireNumbers(const Datum& datum, const Value& input) {
  if (!IsFloat(datum.tensor.type())) return;
  for (const double value : datum.tensor.ToDoubles())
    Require(value < INFINITY, "the input '", input.name, "' holds ", std::isnan(value) ? "NaN" : "infinity");
}

}  // namespace

std::shared_ptr<const SampleSource> GeneratedSamples(const Model& model, InputRequest request) {
  return std::make_shared<GeneratedSource>(model, std::move(request));
}

Samples::Samples(std::shared_ptr<const SampleSource> source, const Model& model, ShowProgress progress)
    : source_(std::move(source)), model_(model), progress_(std::move(progress)) {}

Inputs Samples::Read(int64_t index) const {
  const std::vector<NamedDatum> given = source_->Read(index, model_.graph());
  Inputs inputs;
  for (const Value* input : model_.graph().inputs) {
    const auto found = std::ranges::find(given, input->name, &NamedDatum::name);
    Require(found != given.end() || input->default_value, "it has no value for the input '", input->name,
            "'");
    Datum& datum = inputs.emplace_back(found == given.end() ? Datum() : found->datum);
    if (datum.tensor) datum.tensor = InDeclaredShape(InDeclaredType(datum.tensor, *input), *input);
  }
  return inputs;
}

void Samples::Sort(const std::function<void(const Inputs&, bool)>& run) {
  for (int64_t index = 0; index < source_->Count(); ++index) {
    progress_("reading samples", index, source_->Count());
    const bool is_held_out =
        (fitted_count() + held_out_count()) % kHeldOutEvery == 1 && held_out_count() < kMostHeldOut;
    try {
      const Inputs inputs = Read(index);
      for (size_t i = 0; i < inputs.size(); ++i) RequireNumbers(inputs[i], *model_.graph().inputs[i]);
      run(inputs, !is_held_out);
      (is_held_out ? held_out_ : fitted_).push_back(index);
    } catch (const Error& error) {
      if (error.kind() != ErrorKind::kInput && error.kind() != ErrorKind::kLimit) throw;
      const std::string_view cause = error.what();
      skipped_.push_back({source_->NameOf(index), std::string(cause.substr(0, cause.find('\n')))});
    }
  }
}

void Samples::ForEach(const std::vector<int64_t>& part, std::string_view activity, const Visit& visit) const {
  for (int64_t position = 0; position < std::ssize(part); ++position) {
    progress_(activity, position, std::ssize(part));
    visit(Read(part[position]));
  }
}

void Samples::ForEachFitted(std::string_view activity, const Visit& visit) const {
  ForEach(fitted_, activity, visit);
}

void Samples::ForEachHeldOut(std::string_view activity, const Visit& visit) const {
  ForEach(measured(), activity, visit);
}

}  // namespace graphweld::precision
