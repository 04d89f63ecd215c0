#include "verify/verifier.h"

#include <algorithm>
#include <set>

#include "graph/traversal.h"
#include "ops/reference/interpreter.h"
#include "ops/schema/op.h"
#include "support/error.h"
#include "support/tensor_elements.h"
#include "verify/input_use.h"
#include "verify/memory.h"
#include "verify/output_watch.h"
#include "verify/paired_tensors.h"
#include "verify/piecewise.h"
#include "verify/regions.h"

namespace graphweld {
namespace {

struct InputSet {
  std::string_view description;
  InputRecipe recipe;
};

// Those of one sizing are neighbours, so that they share their plans.
constexpr InputSet kInputSets[] = {
    {"typical sizes", {Sizing::kTypical, Filling::kNormal, 0}},
    {"distinct sizes", {Sizing::kDistinct, Filling::kNormal, 1}},
    {"negative values", {Sizing::kDistinct, Filling::kNegative, 2}},
    {"zeros and constant rows", {Sizing::kDistinct, Filling::kFlat, 4}},
    {"large values", {Sizing::kDistinct, Filling::kWide, 3}},
    {"smallest sizes, positive values", {Sizing::kSmallest, Filling::kPositive, 5}},
    {"other values for inputs with defaults", {Sizing::kDistinct, Filling::kNormal, 6, true}},
    {"a row that is all masked", {.sizing = Sizing::kDistinct, .round = 7, .masks_a_row = true}},
};
constexpr int kFixedSets = std::ssize(kInputSets);
constexpr int kMostSets = kFixedSets + 10;  // The rest are tried while a branch has not been taken.
constexpr int kPairedTensors = kMostSets;   // Stands for that comparison among the sets' numbers.

InputSet InputSetAt(int index) {
  if (index < kFixedSets) return kInputSets[index];
  const Sizing sizing = index % 2 ? Sizing::kDistinct : Sizing::kSmallest;
  return {"a search for untaken branches", {sizing, static_cast<Filling>(index % 5), index}};
}

// Maps and the like reach only opaque nodes, so the regions between those do without them.
bool CanGenerate(const Value* input) {
  return input->default_value || IsNumeric(input->type.element) ||
         input->type.element == ElementType::kString;
}

// Which way the main graph's Ifs have gone. Their conditions are further outputs of the model.
class Branches {
 public:
  explicit Branches(Model& model) {
    for (const Node* node : SortedNodes(model.graph())) {
      if (!node->Is("If") || IsUnused(*node) || Op(*node).Known(0)) continue;
      ifs_.push_back({node->Label(), model.graph().outputs().size()});
      Model::AddOutput(model.graph(), *node->input(0), {});
    }
  }

  void Note(const std::vector<Datum>& outputs) {
    for (If& entry : ifs_) {
      const Tensor& condition = outputs[entry.output].tensor;
      if (condition.size() == 1) entry.taken[condition.IntAt(0) != 0] = true;
    }
  }

  std::vector<std::string> Untaken() const {
    std::vector<std::string> untaken;
    for (const If& entry : ifs_) {
      if (entry.taken[0] != entry.taken[1])
        untaken.push_back(entry.label + (entry.taken[0] ? " (then)" : " (else)"));
    }
    return untaken;
  }

 private:
  struct If {
    std::string label;
    size_t output;
    bool taken[2] = {};
  };
  std::vector<If> ifs_;
};

std::vector<std::string> OutputNames(const Model& model) {
  std::vector<std::string> names;
  for (const OutputDeclaration& output : model.graph().output_declarations) names.push_back(output.name);
  return names;
}

// "what: a, b, c, and 2 more"
void AddListNote(std::string_view what, std::vector<std::string> names, Verification& verification) {
  constexpr size_t kMostNames = 4;
  if (names.empty()) return;
  if (names.size() > kMostNames)
    names[kMostNames - 1] = StrCat("and ", names.size() - kMostNames + 1, " more");
  names.resize(std::min(names.size(), kMostNames));
  verification.notes.push_back(StrCat(what, ": ", Join(names, ", ")));
}

// Names a flag only where it could remove the obstacle.
std::string AdviceOn(Obstacle::Cause cause, const Model& model) {
  if (cause == Obstacle::kMemory) return "; a larger --memory-budget would let it run";
  const std::vector<Value*>& inputs = model.graph().inputs;
  if (cause > Obstacle::kLimit || inputs.empty()) return "";
  const bool is_open =
      std::ranges::any_of(inputs, [](const Value* input) { return !input->type.StaticDims(); });
  return StrCat("; --input-data ", is_open ? "or --test-shape " : "", "can give it others");
}

class Verifier {
 public:
  Verifier(ModelPair pair, const VerifyOptions& options)
      : options_(options),
        pair_(std::move(pair)),
        opaque_(OpaqueNodes(pair_)),
        watched_(pair_.Clone()),
        branches_(watched_.expected),
        outputs_(OutputNames(pair_.expected)) {}

  Verification Run() {
    const bool has_defaults = std::ranges::any_of(pair_.expected.graph().inputs, [](const Value* input) {
      return input->default_value && !input->uses.empty();
    });
    const bool has_masks = std::ranges::any_of(pair_.expected.graph().inputs, [](const Value* input) {
      return input->type.rank() >= 2 && FindUse(*input).is_mask;
    });
    for (int index = options_.only_set.value_or(0); index < kMostSets; ++index) {
      const InputSet set = InputSetAt(index);
      if (!options_.only_set && index >= kFixedSets && branches_.Untaken().empty()) break;
      if ((set.recipe.override_defaults && !has_defaults) || (set.recipe.masks_a_row && !has_masks)) continue;
      if (options_.on_progress) options_.on_progress(index, std::max(kFixedSets, index + 1));
      if (!TrySet(index, set)) return std::move(found_);
      // Only smaller sizes can help a model that ran into a limit, and each such run takes seconds.
      const bool gave_up = last_obstacle_ == Obstacle::kLimit && index > 0 && found_.input_sets.empty();
      if (options_.only_set || gave_up) break;
    }
    if (!ComparePaired()) return std::move(found_);
    return options_.only_set == kPairedTensors ? Verification{VerificationStatus::kPassed} : Conclude();
  }

 private:
  // The user's inputs make the first set. The others vary freely, and where the model refuses that, keep the
  // user's shapes and integers.
  std::vector<InputRequest> RequestsFor(int index) const {
    const InputRequest& given = options_.request;
    if (index == 0) return {given};
    std::vector<InputRequest> requests = {{.seed = given.seed}};
    if (given.shapes.empty() && given.data.empty()) return requests;
    InputRequest& near = requests.emplace_back(given);
    near.shapes.merge(ShapesOf(pair_.expected, given.data));
    for (Datum& datum : near.data) {
      if (IsFloat(datum.tensor.type())) datum = {};
    }
    return requests;
  }

  // Returns whether the models may still be the same.
  bool TrySet(int index, const InputSet& set) {
    for (InputRequest& request : RequestsFor(index)) {
      TrialResult result;
      try {
        request.shapes = ChooseShapes(pair_.expected, request, set.recipe.sizing);
        result = CompareOn(request, set.recipe);
      } catch (const Error& error) {
        result.not_run = Obstacle(error);
      }
      if (result.differing.empty() && result.not_run) {
        total_.Add({.not_run = result.not_run});
        last_obstacle_ = result.not_run->cause;
        if (index == 0 && last_obstacle_ == Obstacle::kLimit) found_.too_costly = result.not_run->text;
        continue;
      }
      const bool users = index == 0 && !request.data.empty();
      found_.input_sets.push_back({std::string(users ? "the given data" : set.description), request.shapes});
      total_.Add(result);
      unstable_sets_ += result.unstable > 0;
      if (set.recipe.filling == Filling::kNormal)
        normal_sets_are_stable_ = normal_sets_are_stable_.value_or(true) && result.unstable == 0;
      if (result.differing.empty()) return true;
      found_.status = VerificationStatus::kFailed;
      found_.failed_set = index;
      found_.first_difference = result.mismatch;
      found_.reason = StrCat("'", result.mismatch.tensor, "' differs on ",
                             found_.input_sets.back().description, ": ", result.mismatch.detail);
      return false;
    }
    if (index == 0 && !options_.request.data.empty()) refuses_given_data_ = true;
    ++found_.coverage.input_sets_refused;
    return true;
  }

  // Returns whether the models may still be the same. Rounding that is amplified on the way to the outputs
  // could hide a fault there, but not between neighbouring tensors.
  bool ComparePaired() {
    const bool amplify = (unstable_sets_ > 0 && !normal_sets_are_stable_.value_or(false)) ||
                         options_.only_set == kPairedTensors;
    if (options_.only_set.value_or(kPairedTensors) != kPairedTensors ||
        options_.trial.tolerance.IsLoosened() || !(options_.compares_tensors || amplify)) {
      return true;
    }
    const PairedComparison paired = ComparePairedTensors(pair_, options_, amplify);
    found_.coverage.rewrites_checked = paired.checked;
    found_.coverage.rewrites_unchecked = paired.unchecked;
    if (!paired.difference) return true;
    found_.status = VerificationStatus::kFailed;
    found_.failed_set = kPairedTensors;
    found_.first_difference = paired.difference->mismatch;
    found_.reason = paired.difference->Reason();
    return false;
  }

  TrialResult CompareOn(const InputRequest& request, const InputRecipe& recipe) {
    if (!shaped_ || request.shapes != shapes_) {
      shaped_ = {WithShapes(pair_.expected, request.shapes), WithShapes(pair_.actual, request.shapes)};
      shapes_ = request.shapes;
      // Other sizes may take other kernels, and a session would keep the weights as packed for each.
      trial_.reset();
    }
    const bool fits = BytesToRun(shaped_->expected) + BytesToRun(shaped_->actual) <=
                      static_cast<double>(options_.memory_budget);
    if (fits && opaque_.empty() && std::ranges::all_of(pair_.expected.graph().inputs, CanGenerate))
      return CompareWhole(GenerateInputs(pair_.expected, request, recipe),
                          recipe.masks_a_row ? InputKind::kDegenerate : InputKind::kOrdinary);
    UseMethod(fits ? "regions" : "rewrites");
    return ComparePiecewise(*shaped_, opaque_, request.data,
                            {options_.trial, recipe, request.seed, options_.memory_budget, !fits});
  }

  TrialResult CompareWhole(const Inputs& inputs, InputKind kind) {
    UseMethod("whole model");
    if (!trial_) trial_.emplace(watched_, options_.trial);
    TrialResult result = trial_->Run(inputs, kind);
    if (result.not_run) return result;
    outputs_.See(trial_->expected_outputs());
    branches_.Note(trial_->expected_outputs());
    if (options_.locates && !result.differing.empty()) {
      result.mismatch = trial_->FirstDifference(inputs, result.differing.front()).value_or(result.mismatch);
    }
    return result;
  }

  // The report names the least complete method that was needed.
  void UseMethod(const char* method) {
    if (found_.method != "rewrites") found_.method = method;
  }

  Verification Unverified(std::string reason) {
    return {.status = VerificationStatus::kUnverified,
            .reason = std::move(reason),
            .coverage = std::move(found_.coverage),
            .too_costly = std::move(found_.too_costly)};
  }

  Verification Conclude() {
    found_.coverage.unvaried_outputs = outputs_.Unvaried();
    found_.coverage.untaken_branches = branches_.Untaken();
    if (const std::optional<Obstacle>& obstacle = total_.not_run) {
      if (obstacle->cause == Obstacle::kBroken) return Unverified(obstacle->text);
      const std::string advice = AdviceOn(obstacle->cause, pair_.expected);
      if (obstacle->cause == Obstacle::kMemory && (refuses_given_data_ || found_.input_sets.empty()))
        return Unverified(obstacle->text + advice);
      if (refuses_given_data_)
        return Unverified("the original does not run on the given data: " + obstacle->text);
      if (found_.input_sets.empty())
        return Unverified(StrCat("the original does not run on generated inputs: ", obstacle->text, advice));
    }
    if (total_.elements > 0 && total_.finite_elements == 0) {
      return Unverified("the original gives only NaN and infinities on these inputs" +
                        AdviceOn(Obstacle::kRefused, pair_.expected));
    }
    found_.status = VerificationStatus::kPassed;
    found_.max_absolute_error = total_.absolute_error;
    found_.max_relative_error = total_.relative_error;
    AddNotes();
    return std::move(found_);
  }

  void AddNotes() {
    std::set<std::string> missing;
    for (const NodePair& ids : opaque_)
      missing.insert(MissingKernel(pair_.expected, pair_.expected.node(ids.expected)));
    AddListNote("compared on either side of", {missing.begin(), missing.end()}, found_);
    AddListNote("no input took these branches", found_.coverage.untaken_branches, found_);
    std::vector<std::string> unvaried;
    for (const UnvariedOutput& output : found_.coverage.unvaried_outputs)
      unvaried.push_back(StrCat(output.name, " (always ", output.always, ")"));
    AddListNote("these outputs never varied", std::move(unvaried), found_);
    if (total_.elements == 0 && unstable_sets_ == 0 && found_.method != "whole model") {
      found_.notes.emplace_back("nothing had to be run: the graphs differ in copies at most");
    }
    if (total_.not_run) found_.notes.push_back("some input sets were not run: " + total_.not_run->text);
    if (unstable_sets_ > 0) {
      found_.notes.push_back(StrCat("the original amplifies rounding on ", unstable_sets_,
                                    " of the input sets; there the outputs agree only within that noise"));
    }
  }

  const VerifyOptions& options_;
  const ModelPair pair_;
  const std::vector<NodePair> opaque_;
  ModelPair watched_;
  Branches branches_;
  OutputWatch outputs_;
  std::optional<Trial> trial_;
  NamedShapes shapes_;
  std::optional<ModelPair> shaped_;
  TrialResult total_;
  Verification found_;
  std::optional<Obstacle::Cause> last_obstacle_;
  int unstable_sets_ = 0;
  std::optional<bool> normal_sets_are_stable_;  // Empty until one has run.
  bool refuses_given_data_ = false;
};

Verification VerifyLinedUp(ModelPair pair, const VerifyOptions& options) {
  ModelPair other = pair.Clone();
  if (!ForceBranches(pair, true)) return Verifier(std::move(pair), options).Run();
  ForceBranches(other, false);
  const Verification first = Verifier(std::move(pair), options).Run();
  if (first.status == VerificationStatus::kFailed) return first;
  const Verification second = Verifier(std::move(other), options).Run();
  const bool worse = second.status != VerificationStatus::kPassed ||
                     (first.status == second.status && second.max_relative_error > first.max_relative_error);
  return worse ? second : first;
}

}  // namespace

Verification Verify(const Model& expected, const Model& actual, const VerifyOptions& options) {
  try {
    ModelPair pair = LineUp(expected, actual);
    std::vector<std::string> narrowed;
    for (size_t i = 0; i < expected.graph().inputs.size(); ++i) {
      const Value& input = *pair.expected.graph().inputs[i];
      if (input.declared != expected.graph().inputs[i]->declared)
        narrowed.push_back(input.name + ShapeText(input.declared.shape.value_or(Shape())));
    }
    Verification found = VerifyLinedUp(std::move(pair), options);
    AddListNote("the second model fixes sizes that the first leaves open", std::move(narrowed), found);
    return found;
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::kInput) return {VerificationStatus::kFailed, error.what()};
    if (error.kind() == ErrorKind::kUnsupported) return {VerificationStatus::kUnverified, error.what()};
    throw;
  }
}

}  // namespace graphweld
