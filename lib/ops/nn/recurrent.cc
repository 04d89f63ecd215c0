// RNN, GRU and LSTM.
#include <algorithm>

#include "ops/nn/arithmetic.h"
#include "ops/nn/layouts.h"
#include "ops/nn/operands.h"
#include "ops/reference/copy.h"
#include "ops/schema/families.h"
#include "support/error.h"

namespace graphweld {
namespace {

void InferRecurrent(Inference& op) {
  const Shape x = ShapeOfRank(op, 0, 3);
  const std::optional<int64_t> stated = op.FindInt("hidden_size");
  const Expr hidden = stated ? Expr(*stated) : ShapeOfRank(op, 2, 3)[2];
  const Expr directions = op.String("direction") == "bidirectional" ? 2 : 1;
  const bool batch_first = op.FindInt("layout").value_or(0) != 0;
  const ElementType type = op.input(0).element;
  op.Set(0, type,
         batch_first ? Shape{x[0], x[1], directions, hidden} : Shape{x[0], directions, x[1], hidden});
  for (int state : {1, 2}) {
    op.Set(state, type, batch_first ? Shape{x[0], directions, hidden} : Shape{directions, x[1], hidden});
  }
}

// One direction's weights, and its step.
class Cell {
 public:
  Cell(const Evaluation& op, const RecurrentLayout& layout, int64_t direction)
      : layout_(layout), size_(layout.hidden), rows_(layout.gates * layout.hidden) {
    const auto part = [&](int index, int64_t count) {
      return op.HasInput(index) ? Sliced(op.input(index), 0, direction, 1).ToDoubles() : ZeroDoubles({count});
    };
    w_ = part(1, 0);
    r_ = part(2, 0);
    bias_ = part(3, 2 * rows_);
    peepholes_ = part(7, 3 * size_);
    peeps_ = op.HasInput(7);
    activations_ = &layout.activations[direction * layout.activations.size() / layout.directions];
  }

  void Step(const double* x, double* h, double* c) const {
    std::vector<double> gates(bias_.begin(), bias_.begin() + rows_),
        recurrence(bias_.begin() + rows_, bias_.end());
    MultiplyAdd(rows_, 1, layout_.input_size, {w_.data(), layout_.input_size}, {x, 1}, gates.data(), 1);
    // Unless it is linear before the reset, a GRU's candidate reads the state only after the reset gate.
    const bool resets_first = layout_.gates == 3 && !layout_.linear_before_reset;
    MultiplyAdd(resets_first ? 2 * size_ : rows_, 1, size_, {r_.data(), size_}, {h, 1}, recurrence.data(), 1);
    if (layout_.gates == 3) return StepGru(gates.data(), recurrence.data(), h);
    for (int64_t i = 0; i < rows_; ++i) gates[i] += recurrence[i];
    if (layout_.gates == 4) return StepLstm(gates.data(), h, c);
    for (int64_t i = 0; i < size_; ++i) h[i] = Activate(0, gates[i]);
  }

 private:
  double Activate(int function, double x) const {
    return activations_[function](std::clamp(x, -layout_.clip, layout_.clip));
  }

  void StepGru(double* gates, double* recurrence, double* h) const {
    for (int64_t i = 0; i < 2 * size_; ++i) gates[i] = Activate(0, gates[i] + recurrence[i]);
    double *update = gates, *reset = gates + size_, *candidate = recurrence + 2 * size_;
    if (layout_.linear_before_reset) {
      for (int64_t i = 0; i < size_; ++i) candidate[i] *= reset[i];
    } else {
      for (int64_t i = 0; i < size_; ++i) reset[i] *= h[i];
      MultiplyAdd(size_, 1, size_, {r_.data() + 2 * size_ * size_, size_}, {reset, 1}, candidate, 1);
    }
    for (int64_t i = 0; i < size_; ++i) {
      h[i] = (1 - update[i]) * Activate(1, gates[2 * size_ + i] + candidate[i]) + update[i] * h[i];
    }
  }

  void StepLstm(const double* gates, double* h, double* c) const {
    for (int64_t i = 0; i < size_; ++i) {
      const auto gate = [&](int64_t k) {
        return Activate(0, gates[k * size_ + i] + (peeps_ ? peepholes_[k * size_ + i] * c[i] : 0));
      };
      const double input = gate(0), forget = layout_.input_forget ? 1 - input : gate(2);
      c[i] = forget * c[i] + input * Activate(1, gates[3 * size_ + i]);
      h[i] = gate(1) * activations_[2](c[i]);
    }
  }

  const RecurrentLayout& layout_;
  int64_t size_, rows_;
  std::vector<double> w_, r_, bias_, peepholes_;
  bool peeps_ = false;
  const GateActivation* activations_ = nullptr;
};

// Past the end of a sequence Y is zero, and so are the final states of an empty one.
void EvaluateRecurrent(Evaluation& op) {
  const RecurrentLayout layout = RecurrentLayoutOf(op, OperandDims(op));
  const int64_t steps = layout.steps, batch = layout.batch, directions = layout.directions,
                size = layout.hidden;
  const Dims y_dims =
      layout.batch_first ? Dims{batch, steps, directions, size} : Dims{steps, directions, batch, size};
  const Dims state_dims = layout.batch_first ? Dims{batch, directions, size} : Dims{directions, batch, size};
  const std::vector<double> x = op.input(0).ToDoubles();
  std::vector<double> y = ZeroDoubles(y_dims), h = DoublesOrZeros(op, 5, directions * batch * size),
                      c = DoublesOrZeros(op, 6, directions * batch * size);
  for (int64_t d = 0; d < directions && size > 0; ++d) {
    const Cell cell(op, layout, d);
    for (int64_t b = 0; b < batch; ++b) {
      const int64_t length = op.HasInput(4) ? op.input(4).IntAt(b) : steps;
      Require(length >= 0 && length <= steps, "a sequence cannot have length ", length);
      const int64_t state = (layout.batch_first ? b * directions + d : d * batch + b) * size;
      for (int64_t i = 0; i < length; ++i) {
        const int64_t t = layout.reverse || d == 1 ? length - 1 - i : i;
        const int64_t token = layout.batch_first ? b * steps + t : t * batch + b;
        cell.Step(x.data() + token * layout.input_size, &h[state], &c[state]);
        std::copy_n(
            &h[state], size,
            &y[(layout.batch_first ? token * directions + d : (t * directions + d) * batch + b) * size]);
      }
      if (length > 0) continue;
      std::fill_n(&h[state], size, 0);
      std::fill_n(&c[state], size, 0);
    }
  }
  const ElementType type = op.input(0).type();
  op.Set(0, Tensor::FromDoubles(type, y_dims, y));
  op.Set(1, Tensor::FromDoubles(type, state_dims, h));
  op.Set(2, Tensor::FromDoubles(type, state_dims, c));
}

std::optional<double> RecurrentFlops(const Op& op) {
  const std::optional<std::vector<Dims>> operands = StaticOperandDims(op);
  if (!operands) return std::nullopt;
  const RecurrentLayout layout = RecurrentLayoutOf(op, *operands);
  return static_cast<double>(layout.steps * layout.batch * layout.directions) *
         static_cast<double>(layout.gates * layout.hidden * (2 * (layout.input_size + layout.hidden) + 3));
}

constexpr Operator kRecurrentOperators[] = {
    {"GRU", 0, InferRecurrent, EvaluateRecurrent, RecurrentFlops},
    {"LSTM", 0, InferRecurrent, EvaluateRecurrent, RecurrentFlops},
    {"RNN", 0, InferRecurrent, EvaluateRecurrent, RecurrentFlops},
};

}  // namespace

OperatorFamily RecurrentOperators() { return kRecurrentOperators; }

}  // namespace graphweld
