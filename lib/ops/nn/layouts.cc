#include "ops/nn/layouts.h"

#include <algorithm>
#include <cctype>
#include <cmath>
#include <limits>

#include "ops/reference/broadcast.h"
#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

void RequireDims(const Op& op, std::span<const Dims> operands, int index, const char* name,
                 const Dims& wanted) {
  if (!op.HasInput(index) || operands[index] == wanted) return;
  Fail(ErrorKind::kInput, name, " has shape ", ListText(operands[index]), " where ", ListText(wanted),
       " is needed");
}

// As [batch, heads, length, size].
Dims HeadDims(const Op& op, const Dims& dims, const char* heads_attribute) {
  if (dims.size() == 4) return dims;
  if (dims.size() != 3)
    Fail(ErrorKind::kInput, "an operand of shape ", ListText(dims), " has neither 3 nor 4 axes");
  const int64_t heads = op.FindInt(heads_attribute).value_or(0);
  Require(heads > 0 && dims[2] % heads == 0, heads_attribute, " is ", heads, ", which does not divide ",
          dims[2]);
  return {dims[0], heads, dims[1], dims[2] / heads};
}

struct ActivationKind {
  std::string_view name;
  int parameters;
  double alpha, beta;  // Defaults.
  double (*apply)(double x, double alpha, double beta);
};

constexpr ActivationKind kActivations[] = {
    {"sigmoid", 0, 0, 0, [](double x, double, double) { return 1 / (1 + std::exp(-x)); }},
    {"tanh", 0, 0, 0, [](double x, double, double) { return std::tanh(x); }},
    {"relu", 0, 0, 0, [](double x, double, double) { return x < 0 ? 0 : x; }},
    {"affine", 2, 1, 0, [](double x, double a, double b) { return a * x + b; }},
    {"leakyrelu", 1, 0.01, 0, [](double x, double a, double) { return x < 0 ? a * x : x; }},
    {"thresholdedrelu", 1, 1, 0, [](double x, double a, double) { return x > a ? x : 0; }},
    {"scaledtanh", 2, 1, 1, [](double x, double a, double b) { return a * std::tanh(b * x); }},
    {"hardsigmoid", 2, 0.2, 0.5,
     [](double x, double a, double b) { return std::clamp(a * x + b, 0.0, 1.0); }},
    {"elu", 1, 1, 0, [](double x, double a, double) { return x < 0 ? a * std::expm1(x) : x; }},
    {"softsign", 0, 0, 0, [](double x, double, double) { return x / (1 + std::abs(x)); }},
    {"softplus", 0, 0, 0,
     [](double x, double, double) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }},
};

const ActivationKind& KindOf(std::string_view name) {
  const auto* found = std::ranges::find(kActivations, name, &ActivationKind::name);
  Require(found != std::end(kActivations), "unknown activation '", name, "'");
  return *found;
}

// The lists of alphas and betas have entries only for the activations that take them.
void ReadActivations(const Op& op, RecurrentLayout& layout) {
  std::vector<std::string> defaults;
  for (int64_t direction = 0; direction < layout.directions; ++direction) {
    if (layout.gates > 1) defaults.emplace_back("sigmoid");
    defaults.resize(defaults.size() + (layout.gates == 4 ? 2 : 1), "tanh");
  }
  std::vector<std::string> names = op.Strings("activations");
  if (names.empty()) names = defaults;
  Require(names.size() >= defaults.size(), "activations needs ", defaults.size(), " entries");
  names.resize(defaults.size());
  const std::vector<double> alphas = op.FindFloats("activation_alpha").value_or(std::vector<double>{});
  const std::vector<double> betas = op.FindFloats("activation_beta").value_or(std::vector<double>{});
  size_t next_alpha = 0, next_beta = 0;
  for (std::string& name : names) {
    for (char& letter : name) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    const ActivationKind& kind = KindOf(name);
    const double alpha =
        kind.parameters > 0 && next_alpha < alphas.size() ? alphas[next_alpha++] : kind.alpha;
    const double beta = kind.parameters > 1 && next_beta < betas.size() ? betas[next_beta++] : kind.beta;
    layout.activations.push_back({name, alpha, beta});
  }
  layout.default_activations = names == defaults;
}

}  // namespace

AttentionLayout AttentionLayoutOf(const Op& op, std::span<const Dims> operands) {
  const Dims q = HeadDims(op, operands[0], "q_num_heads"), k = HeadDims(op, operands[1], "kv_num_heads"),
             v = HeadDims(op, operands[2], "kv_num_heads");
  const bool fits = operands[1].size() == operands[0].size() && operands[2].size() == operands[0].size() &&
                    k[0] == q[0] && k[3] == q[3] && k[1] > 0 && q[1] % k[1] == 0 &&
                    std::equal(k.begin(), k.begin() + 3, v.begin());
  if (!fits) {
    Fail(ErrorKind::kInput, "Q ", ListText(operands[0]), ", K ", ListText(operands[1]), " and V ",
         ListText(operands[2]), " do not fit together");
  }
  Require(op.HasInput(4) == op.HasInput(5), "past_key and past_value go together");
  const int64_t past = op.HasInput(4) && operands[4].size() == 4 ? operands[4][2] : 0;
  RequireDims(op, operands, 4, "past_key", {k[0], k[1], past, k[3]});
  RequireDims(op, operands, 5, "past_value", {k[0], k[1], past, v[3]});
  RequireDims(op, operands, 6, "nonpad_kv_seqlen", {q[0]});
  AttentionLayout layout{.packed = operands[0].size() == 3,
                         .batch = q[0],
                         .query_heads = q[1],
                         .key_heads = k[1],
                         .queries = q[2],
                         .keys = past + k[2],
                         .past = past,
                         .head_size = q[3],
                         .value_size = v[3],
                         .scale = op.FindFloat("scale").value_or(1 / std::sqrt(static_cast<double>(q[3]))),
                         .softcap = op.Float("softcap"),
                         .causal = op.Int("is_causal") != 0,
                         .mask_length = past + k[2]};
  if (!op.HasInput(3)) return layout;
  const Dims& mask = operands[3];
  if (!mask.empty() && mask.back() != 1) layout.mask_length = std::min(layout.keys, mask.back());
  layout.mask_strides = BroadcastStrides(mask, {q[0], q[1], q[2], layout.mask_length});
  return layout;
}

RotaryLayout RotaryLayoutOf(const Op& op, std::span<const Dims> operands) {
  const Dims x = HeadDims(op, operands[0], "num_heads");
  const int64_t stated = op.Int("rotary_embedding_dim"), rotated = stated == 0 ? x[3] : stated;
  Require(rotated >= 0 && rotated <= x[3] && rotated % 2 == 0, "cannot rotate ", rotated, " of a head's ",
          x[3], " elements");
  const Dims& table = operands[1];
  Require(table.size() == (op.HasInput(3) ? 2 : 3) && table.back() == rotated / 2, "cos_cache of shape ",
          ListText(table), " does not fit ", rotated, " rotated elements");
  RequireDims(op, operands, 2, "sin_cache", table);
  const Dims rows(table.begin(), table.end() - 1);
  return {.packed = operands[0].size() == 3,
          .batch = x[0],
          .heads = x[1],
          .length = x[2],
          .head_size = x[3],
          .pairs = rotated / 2,
          .interleaved = op.Int("interleaved") != 0,
          .position_strides = BroadcastStrides(op.HasInput(3) ? operands[3] : rows, {x[0], x[2]}),
          .table_rows = CheckedProduct(rows)};
}

double GateActivation::operator()(double x) const { return KindOf(name).apply(x, alpha, beta); }

RecurrentLayout RecurrentLayoutOf(const Op& op, std::span<const Dims> operands) {
  const Dims& x = operands[0];
  Require(x.size() == 3 && operands[2].size() == 3, "X and R need 3 axes");
  const std::string direction = op.String("direction");
  Require(direction == "forward" || direction == "reverse" || direction == "bidirectional",
          "unknown direction '", direction, "'");
  const bool batch_first = op.FindInt("layout").value_or(0) != 0;
  RecurrentLayout layout{.gates = op.node().op == "LSTM"  ? 4
                                  : op.node().op == "GRU" ? 3
                                                          : 1,
                         .steps = x[batch_first ? 1 : 0],
                         .batch = x[batch_first ? 0 : 1],
                         .input_size = x[2],
                         .hidden = op.FindInt("hidden_size").value_or(operands[2][2]),
                         .directions = direction == "bidirectional" ? 2 : 1,
                         .batch_first = batch_first,
                         .reverse = direction == "reverse",
                         .clip = op.FindFloat("clip").value_or(std::numeric_limits<double>::infinity()),
                         .linear_before_reset = op.FindInt("linear_before_reset").value_or(0) != 0,
                         .input_forget = op.FindInt("input_forget").value_or(0) != 0};
  Require(layout.clip > 0, "clip must be positive");
  const int64_t directions = layout.directions, rows = CheckedMultiply(layout.gates, layout.hidden);
  const Dims state = batch_first ? Dims{layout.batch, directions, layout.hidden}
                                 : Dims{directions, layout.batch, layout.hidden};
  RequireDims(op, operands, 1, "W", {directions, rows, layout.input_size});
  RequireDims(op, operands, 2, "R", {directions, rows, layout.hidden});
  RequireDims(op, operands, 3, "B", {directions, 2 * rows});
  RequireDims(op, operands, 4, "sequence_lens", {layout.batch});
  RequireDims(op, operands, 5, "initial_h", state);
  RequireDims(op, operands, 6, "initial_c", state);
  RequireDims(op, operands, 7, "P", {directions, 3 * layout.hidden});
  ReadActivations(op, layout);
  return layout;
}

}  // namespace graphweld
