// LSTM, GRU and RNN. The inputs of all time steps and directions are multiplied in one product; what is left
// for a time step is the product with the hidden state, and the cell.
#include "kernels/rows/recurrent.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <vector>

#include "executor/lower/layout.h"
#include "executor/lower/product/families.h"
#include "executor/lower/product/product.h"
#include "ops/nn/layouts.h"
#include "support/integers.h"
#include "support/text.h"

namespace graphweld {
namespace {

enum RecurrentOperand {
  kInput,
  kWeights,
  kRecurrence,
  kBias,
  kLengths,
  kInitialHidden,
  kInitialCell,
  kPeepholes
};
enum Gates { kRnn = 1, kGru = 3, kLstm = 4 };

constexpr int64_t kColumnsPerChunk = 128;  // The widest tile of one row, on any target.
// Below this many weights, a time step is shorter than handing half of it to another thread.
constexpr int64_t kLeastSharedWeights = 96 * 1024;

class Recurrence {
 public:
  Recurrence(Lowering& lowering, const Node& node, const RecurrentLayout& layout);

  void operator()(ThreadPool& pool) const;

 private:
  // Some sequences of the batch in one direction, which depend on no others.
  struct Lane {
    int64_t direction, begin, end;
    int worker;
    ThreadPool* pool;  // To share each product with; null when the lanes themselves are shared out.
  };

  void PackRecurrence(Lowering& lowering, const Node& node);
  void CombineBiases(Lowering& lowering, const Value* bias);
  void ClaimStates(Lowering& lowering, const Node& node);

  void RunLane(const Lane& lane) const;
  void Multiply(const Lane& lane, int64_t time, const View& a, const MatrixProduct& product, int64_t gate,
                const kernels::GemmEpilogue& epilogue) const;
  void SumGates(const Lane& lane, int64_t time) const;
  void UpdateState(const Lane& lane, int64_t time, int64_t sequence) const;

  // Of a view whose axes are [direction, sequence, element].
  static float* RowOf(const View& view, int64_t direction, int64_t sequence) {
    return view.data() + direction * view.strides[0] + sequence * view.strides[1];
  }
  float* ProjectedAt(int64_t direction, int64_t time, int64_t sequence) const {
    return projected_.data() + time * projected_.strides[0] + sequence * projected_.strides[1] +
           direction * width_;
  }
  int64_t LengthOf(int64_t sequence) const {
    return lengths_ ? lengths_.data<int32_t>()[sequence] : layout_.steps;
  }

  RecurrentLayout layout_;
  int64_t size_, width_;  // Of the hidden state, and of all gates.
  const kernels::RecurrentKernels* cells_;
  std::optional<MatrixProduct> projection_;
  // For each direction. A GRU's third gate is a product of its own, with its own bias.
  std::vector<MatrixProduct> recurrence_, candidate_;
  float *bias_, *candidate_bias_;
  View input_, lengths_, projected_, gates_, reset_, hidden_, cell_, initial_hidden_, initial_cell_, out_;
  int64_t input_stride_;
};

Recurrence::Recurrence(Lowering& lowering, const Node& node, const RecurrentLayout& layout)
    : layout_(layout),
      size_(layout.hidden),
      width_(layout.gates * layout.hidden),
      cells_(&kernels::RecurrentKernelsFor(lowering.target())) {
  const AxisOrder order = OrderEndingIn(lowering, *node.input(kInput), 1);
  input_ = lowering.ReadRows(*node.input(kInput), order);
  input_stride_ = input_.RowStride(order).value();
  projected_ = lowering.Temporary({input_.dims[0], input_.dims[1], layout.directions * width_},
                                  ElementType::kFloat32, order);
  if (layout.batch_first) projected_ = projected_.Permuted(Dims{1, 0, 2});
  const kernels::ProductShape shape = {layout.steps * layout.batch, layout.input_size,
                                       layout.directions * width_};
  projection_.emplace(lowering, shape, Weights::Of(*node.input(kWeights)), WeightLayout{1, shape.depth},
                      StrCat("linear ", shape.rows, "x", shape.depth, "->", shape.columns));
  PackRecurrence(lowering, node);
  CombineBiases(lowering, node.input(kBias));
  ClaimStates(lowering, node);
}

void Recurrence::PackRecurrence(Lowering& lowering, const Node& node) {
  const auto pack = [&](int64_t first, int64_t columns) {
    return MatrixProduct(lowering,
                         {.rows = layout_.batch, .depth = size_, .columns = columns, .recurrent = true},
                         Weights::Of(*node.input(kRecurrence)), {1, size_, first},
                         StrCat("recurrence ", layout_.batch, "x", size_, "->", columns));
  };
  for (int64_t direction = 0; direction < layout_.directions; ++direction) {
    recurrence_.push_back(pack(direction * width_, layout_.gates == kGru ? 2 * size_ : width_));
    if (layout_.gates == kGru) candidate_.push_back(pack(direction * width_ + 2 * size_, size_));
  }
}

// Both biases go into the projection, except the one that a GRU's reset gate multiplies.
void Recurrence::CombineBiases(Lowering& lowering, const Value* bias) {
  bias_ = lowering.AllocateWeights(layout_.directions * (width_ + size_));
  candidate_bias_ = bias_ + layout_.directions * width_;
  for (int64_t direction = 0; bias && direction < layout_.directions; ++direction) {
    const float* const both = bias->constant.values<float>().data() + 2 * direction * width_;
    for (int64_t i = 0; i < width_; ++i) {
      const bool apart = layout_.linear_before_reset && i >= 2 * size_;
      bias_[direction * width_ + i] = apart ? both[i] : both[i] + both[width_ + i];
      if (apart) candidate_bias_[direction * size_ + i - 2 * size_] = both[width_ + i];
    }
  }
}

void Recurrence::ClaimStates(Lowering& lowering, const Node& node) {
  const Dims dims = {layout_.directions, layout_.batch, size_};
  const Dims permutation = layout_.batch_first ? Dims{1, 0, 2} : Dims{0, 1, 2};
  const auto initial = [&](RecurrentOperand operand) {
    return node.input(operand) ? ReadContiguousRows(lowering, *node.input(operand)).Permuted(permutation)
                               : View();
  };
  const auto state = [&](const Value* result) {
    return result ? lowering.WriteDense(*result).Permuted(permutation) : lowering.Temporary(dims);
  };
  if (node.input(kLengths)) lengths_ = lowering.ReadDense(*node.input(kLengths));
  initial_hidden_ = initial(kInitialHidden);
  initial_cell_ = initial(kInitialCell);
  hidden_ = state(node.output(1));
  if (layout_.gates == kLstm) cell_ = state(node.output(2));
  if (layout_.gates == kGru) reset_ = lowering.Temporary(dims);
  gates_ = lowering.Temporary({layout_.directions, layout_.batch, width_});
  if (!node.output(0) || node.output(0)->uses.empty()) return;
  // As [time, direction, sequence, element], with the directions adjacent, as the next layer wants them.
  out_ = layout_.batch_first ? lowering.WriteDense(*node.output(0)).Permuted(Dims{1, 2, 0, 3})
                             : lowering.Write(*node.output(0), {0, 2, 1, 3});
}

// Computes the gates from `gate` on, as `a` times the product's weights. Every other time step takes the
// columns backwards, and so begins with those that are still in the cache when the weights do not quite fit.
void Recurrence::Multiply(const Lane& lane, int64_t time, const View& a, const MatrixProduct& product,
                          int64_t gate, const kernels::GemmEpilogue& epilogue) const {
  const kernels::Gemm operands = {.a = RowOf(a, lane.direction, 0),
                                  .a_stride = a.strides[1],
                                  .c = RowOf(gates_, lane.direction, 0) + gate * size_,
                                  .c_stride = width_,
                                  .epilogue = epilogue};
  const int64_t columns = product.shape().columns;
  const int64_t chunks = CeilDiv(columns, kColumnsPerChunk), parts = lane.pool ? lane.pool->threads() : 1;
  const auto multiply_part = [&](int64_t part, int worker) {
    kernels::Gemm gemm = operands;
    const int64_t begin = chunks * part / parts, end = chunks * (part + 1) / parts;
    for (int64_t i = begin; i < end; ++i) {
      const int64_t column = (time % 2 == 0 ? i : begin + end - 1 - i) * kColumnsPerChunk;
      product.RunBlock(gemm, 0, {lane.begin, lane.end, column, std::min(column + kColumnsPerChunk, columns)},
                       worker);
    }
  };
  lane.pool ? lane.pool->ParallelFor(parts, multiply_part) : multiply_part(0, lane.worker);
}

void Recurrence::SumGates(const Lane& lane, int64_t time) const {
  const int64_t direction = lane.direction;
  kernels::GemmEpilogue projected = {.residual = ProjectedAt(direction, time, 0),
                                     .residual_stride = projected_.strides[1]};
  if (layout_.gates == kRnn) {
    projected.activation = layout_.activations[direction].name == "relu"
                               ? kernels::Activation::Relu()
                               : kernels::Activation{kernels::ActivationKind::kTanh};
  }
  Multiply(lane, time, hidden_, recurrence_[direction], 0, projected);
  if (layout_.gates != kGru) return;
  if (layout_.linear_before_reset)
    Multiply(lane, time, hidden_, candidate_[direction], 2, {.bias = candidate_bias_ + direction * size_});
  for (int64_t sequence = lane.begin; sequence < lane.end; ++sequence) {
    float *const reset = RowOf(gates_, direction, sequence) + size_, *const candidate = reset + size_;
    if (layout_.linear_before_reset) {
      cells_->gru_reset(reset, candidate, ProjectedAt(direction, time, sequence) + 2 * size_, size_,
                        candidate);
    } else {
      cells_->gru_reset(reset, RowOf(hidden_, direction, sequence), nullptr, size_,
                        RowOf(reset_, direction, sequence));
    }
  }
  if (!layout_.linear_before_reset)
    Multiply(lane, time, reset_, candidate_[direction], 2, projected.From(0, 2 * size_));
}

// Past the end of its sequence a state stays as it is, and the output is zero.
void Recurrence::UpdateState(const Lane& lane, int64_t time, int64_t sequence) const {
  const bool active = time < LengthOf(sequence);
  const float* const gates = RowOf(gates_, lane.direction, sequence);
  float* const hidden = RowOf(hidden_, lane.direction, sequence);
  if (active && layout_.gates == kLstm)
    cells_->lstm(gates, size_, RowOf(cell_, lane.direction, sequence), hidden);
  if (active && layout_.gates == kGru) cells_->gru_update(gates, gates + 2 * size_, size_, hidden);
  if (active && layout_.gates == kRnn) std::copy_n(gates, size_, hidden);
  if (!out_) return;
  float* const out =
      out_.data() + time * out_.strides[0] + lane.direction * out_.strides[1] + sequence * out_.strides[2];
  active ? std::copy_n(hidden, size_, out) : std::fill_n(out, size_, 0.0f);
}

void Recurrence::RunLane(const Lane& lane) const {
  const auto begin = [&](const View& state, const View& initial) {
    for (int64_t sequence = lane.begin; state && sequence < lane.end; ++sequence) {
      float* const to = RowOf(state, lane.direction, sequence);
      // An empty sequence ends in zeros.
      initial&& LengthOf(sequence) > 0 ? std::copy_n(RowOf(initial, lane.direction, sequence), size_, to)
                                       : std::fill_n(to, size_, 0.0f);
    }
  };
  begin(hidden_, initial_hidden_);
  begin(cell_, initial_cell_);
  const bool backwards = layout_.reverse || lane.direction == 1;
  for (int64_t step = 0; step < layout_.steps; ++step) {
    const int64_t time = backwards ? layout_.steps - 1 - step : step;
    SumGates(lane, time);
    for (int64_t sequence = lane.begin; sequence < lane.end; ++sequence) UpdateState(lane, time, sequence);
  }
}

void Recurrence::operator()(ThreadPool& pool) const {
  const int64_t batch = layout_.batch, directions = layout_.directions;
  for (int64_t sequence = 0; sequence < batch; ++sequence) {
    Require(LengthOf(sequence) >= 0 && LengthOf(sequence) <= layout_.steps, "a sequence length of ",
            LengthOf(sequence), " does not fit ", layout_.steps, " steps");
  }
  projection_->Run(pool, {.a = input_.data(),
                          .a_stride = input_stride_,
                          .c = projected_.data(),
                          .c_stride = directions * width_,
                          .epilogue = {.bias = bias_}});

  // Fewer rows than a tile would make each thread load all the weights for little arithmetic.
  const int64_t groups = std::clamp<int64_t>(batch / recurrence_.front().kernel().tile_rows, 1,
                                             CeilDiv(pool.threads(), directions));
  if (pool.threads() > directions * directions * groups && size_ * width_ >= kLeastSharedWeights) {
    for (int64_t direction = 0; direction < directions; ++direction) RunLane({direction, 0, batch, 0, &pool});
    return;
  }
  pool.ParallelFor(directions * groups, [&](int64_t lane, int worker) {
    const int64_t group = lane % groups;
    RunLane({lane / groups, batch * group / groups, batch * (group + 1) / groups, worker, nullptr});
  });
}

bool HasRecurrentKernel(const Node& node, const RecurrentLayout& layout) {
  if (!Weights::Of(*node.input(kWeights)) || !Weights::Of(*node.input(kRecurrence))) return false;
  if (node.input(kBias) && !node.input(kBias)->is_constant()) return false;
  const auto simple = [](const GateActivation& f) { return f.name == "tanh" || f.name == "relu"; };
  const bool activations =
      layout.gates == kRnn ? std::ranges::all_of(layout.activations, simple) : layout.default_activations;
  return activations && std::isinf(layout.clip) && !layout.input_forget && !node.input(kPeepholes);
}

}  // namespace

bool LowerRecurrent(Lowering& lowering, const Node& node) {
  if ((!node.Is("LSTM") && !node.Is("GRU") && !node.Is("RNN")) || !IsFloat32(node.input(kInput)))
    return false;
  const RecurrentLayout layout = RecurrentLayoutOf(Op(node), OperandDims(node));
  if (!HasRecurrentKernel(node, layout)) return false;
  lowering.Emit(layout.gates == kLstm  ? "lstm"
                : layout.gates == kGru ? "gru"
                                       : "rnn",
                Recurrence(lowering, node, layout));
  return true;
}

}  // namespace graphweld
