#include "executor/lower/elementwise/program.h"

#include <algorithm>
#include <utility>

#include "executor/lower/elementwise/conversions.h"
#include "executor/memory/loop_nest.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// The few blocks that are live at once, 4 KiB each, fit any L1 cache, and a call per block costs little.
constexpr int64_t kBlockElements = 1024;
// Rows this long are worth a block each if that spares copying them together.
constexpr int64_t kLongRow = 96;
// About two microseconds of simple instructions.
constexpr int64_t kGrainOperations = 32768;

enum class Access : uint8_t {
  kCopied,  // Through a block of scratch memory.
  kDirect,  // Contiguous floats, used where they lie.
  kScalar,  // One float for the whole block.
};

struct Compiled : Instruction {
  Access access = Access::kCopied;  // Of a load or a store.
  int block = -1;                   // Which block of scratch memory takes the result,
  int direct_view = -1;             // unless it goes straight into this view.
};

bool TakesScalars(Opcode opcode) { return opcode == Opcode::kBinary || opcode == Opcode::kSelect; }

class Program {
 public:
  Program(Lowering& lowering, const std::vector<Instruction>& instructions, std::vector<View> views,
          const AxisOrder& order)
      : kernels_(&kernels::ElementwiseKernelsFor(lowering.target())),
        byte_kernels_(&kernels::ByteKernelsFor(lowering.target())),
        views_(std::move(views)),
        outer_(MergeLoops(views_, order)) {
    for (const Instruction& instruction : instructions) code_.push_back({instruction});
    ChooseBlocks();
    ChooseAccess();
    const bool has_integers = std::ranges::any_of(code_, [&](const Compiled& each) {
      return each.opcode >= Opcode::kIntegerBinary ||
             (each.view >= 0 && !each.quantization && !IsHeldAsFloat(views_[each.view].type));
    });
    block_floats_ = RoundUp(block_rows_ * block_columns_, 16) * (has_integers ? 2 : 1);
    scratch_ = lowering.ScratchPerWorker(AssignBlocks() * block_floats_ * int64_t{sizeof(float)});
  }

  void operator()(ThreadPool& pool) const {
    const int64_t grain = kGrainOperations / (block_rows_ * block_columns_ * std::ssize(code_));
    pool.ParallelRanges(IterationsOf(outer_), grain, [&](int64_t begin, int64_t end, int worker) {
      Run(begin, end, scratch_.For(worker));
    });
  }

 private:
  // Whether the rows of a block follow one another in a view.
  bool IsContiguous(int view) const {
    return columns_.strides[view] == 1 && (block_rows_ == 1 || rows_.strides[view] == columns_.length);
  }

  // A block is a part of a row, or several whole rows. The last two outer loops step from block to block.
  void ChooseBlocks() {
    columns_ = outer_.back();
    rows_ = outer_[outer_.size() - 2];
    block_columns_ = std::min(columns_.length, kBlockElements);
    const auto joins_freely = [&](int64_t row_stride) {
      return row_stride == 0 || row_stride == columns_.length;
    };
    if (columns_.length < kLongRow || std::ranges::all_of(rows_.strides, joins_freely)) {
      block_rows_ = std::min(rows_.length, kBlockElements / block_columns_);
    }
    for (auto [loop, size] : {std::pair(&outer_.back(), block_columns_), {&outer_.back() - 1, block_rows_}}) {
      loop->length = CeilDiv(loop->length, size);
      for (int64_t& stride : loop->strides) stride *= size;
    }
  }

  void ChooseAccess() {
    for (Compiled& each : code_) {
      if (each.view >= 0 && views_[each.view].type == ElementType::kFloat32) {
        const bool constant =
            columns_.strides[each.view] == 0 && (block_rows_ == 1 || rows_.strides[each.view] == 0);
        if (constant && each.opcode == Opcode::kLoad) each.access = Access::kScalar;
        if (IsContiguous(each.view)) each.access = Access::kDirect;
      }
      for (int operand : each.operands) {
        if (operand >= 0 && code_[operand].access == Access::kScalar && !TakesScalars(each.opcode)) {
          code_[operand].access = Access::kCopied;
        }
      }
      if (each.opcode != Opcode::kStore || each.access != Access::kDirect) continue;
      Compiled& source = code_[each.operands[0]];
      if (source.opcode == Opcode::kLoad || source.direct_view >= 0) {
        each.access = Access::kCopied;
      } else {
        source.direct_view = each.view;
      }
    }
  }

  // Results share blocks once they are dead. A load keeps its own, so that a repeated tile is copied once.
  int AssignBlocks() {
    std::vector<size_t> last_use(code_.size());
    for (size_t i = 0; i < code_.size(); ++i) {
      for (int operand : code_[i].operands) {
        if (operand >= 0) last_use[operand] = i;
      }
    }
    int blocks = 0;
    std::vector<int> free;
    for (size_t i = 0; i < code_.size(); ++i) {
      Compiled& each = code_[i];
      if (each.opcode == Opcode::kLoad) {
        if (each.access == Access::kCopied) each.block = blocks++;
      } else if (each.opcode != Opcode::kStore && each.direct_view < 0) {
        if (free.empty()) free.push_back(blocks++);
        each.block = free.back();
        free.pop_back();
      }
      for (size_t earlier = 0; earlier < i; ++earlier) {
        const Compiled& dead = code_[earlier];
        if (last_use[earlier] == i && dead.block >= 0 && dead.opcode != Opcode::kLoad)
          free.push_back(dead.block);
      }
    }
    return blocks;
  }

  void Run(int64_t begin, int64_t end, float* scratch) const {
    const int64_t across = outer_.back().length, down = outer_[outer_.size() - 2].length;
    std::array<kernels::BlockOperand, kMostInstructions> values;
    std::array<std::pair<int64_t, int64_t>, kMostInstructions>
        loaded;  // The offset and size of a load's tile.
    for (int64_t index = begin; index < end; ++index) {
      const int64_t rows = std::min(block_rows_, rows_.length - index / across % down * block_rows_);
      const int64_t columns = std::min(block_columns_, columns_.length - index % across * block_columns_);
      const auto tile_of = [&](int view) {
        return Tile{&views_[view], OffsetAt(outer_, view, index), rows, rows_.strides[view],
                    columns,       columns_.strides[view]};
      };
      for (size_t i = 0; i < code_.size(); ++i) {
        const Compiled& each = code_[i];
        float* out = each.block >= 0 ? scratch + each.block * block_floats_ : nullptr;
        if (each.opcode == Opcode::kLoad) {
          const Tile tile = tile_of(each.view);
          if (!out) {
            out = tile.view->data() + tile.offset;
          } else if (const std::pair key(tile.offset, rows * columns); std::exchange(loaded[i], key) != key) {
            each.quantization ? DequantizeTile(*byte_kernels_, *each.quantization, tile, out)
                              : LoadTile(*kernels_, tile, out);
          }
        } else if (each.opcode == Opcode::kStore && each.quantization) {
          QuantizeTile(*byte_kernels_, *each.quantization, values[each.operands[0]].data, tile_of(each.view));
        } else if (each.opcode == Opcode::kStore) {
          if (each.access == Access::kCopied)
            StoreTile(*kernels_, values[each.operands[0]].data, tile_of(each.view));
        } else {
          if (!out) out = views_[each.direct_view].data() + OffsetAt(outer_, each.direct_view, index);
          Compute(each, values.data(), out, rows * columns);
        }
        values[i] = {out, each.access == Access::kScalar};
      }
    }
  }

  void Compute(const Instruction& each, const kernels::BlockOperand* values, float* out,
               int64_t count) const {
    const auto operand = [&](int index) { return values[std::max(each.operands[index], 0)]; };
    switch (each.opcode) {
      case Opcode::kQuantize:
        return byte_kernels_->quantize_to_floats(operand(0).data, *each.quantization, out, count);
      case Opcode::kActivate:
        return kernels_->activate(each.activation, operand(0).data, out, count);
      case Opcode::kUnary:
        return kernels_->unary(each.unary, operand(0).data, out, count);
      case Opcode::kBinary:
        return kernels_->binary(each.binary, operand(0), operand(1), out, count);
      case Opcode::kSelect:
        return kernels_->select(operand(0), operand(1), operand(2), out, count);
      case Opcode::kRoundToHalf: {
        uint16_t halves[kBlockElements];
        kernels_->to_half(each.type, operand(0).data, halves, count);
        return kernels_->from_half(each.type, halves, out, count);
      }
      default:
        return RunIntegerInstruction(each, {operand(0).data, operand(1).data, operand(2).data}, out, count);
    }
  }

  const kernels::ElementwiseKernels* kernels_;
  const kernels::ByteKernels* byte_kernels_;
  std::vector<View> views_;
  std::vector<Loop> outer_;
  Loop rows_, columns_;
  int64_t block_rows_ = 1, block_columns_ = 1;
  int64_t block_floats_ = 0;
  std::vector<Compiled> code_;
  Scratch scratch_;
};

// A quantizer's codes are spelt out as floats and as integers, whether or not anything reads them so.
std::vector<Instruction> WithoutUnread(const std::vector<Instruction>& instructions) {
  std::vector<bool> is_read(instructions.size());
  for (size_t i = instructions.size(); i-- > 0;) {
    if (instructions[i].opcode == Opcode::kStore) is_read[i] = true;
    for (const int operand : instructions[i].operands) {
      if (is_read[i] && operand >= 0) is_read[operand] = true;
    }
  }
  std::vector<Instruction> kept;
  std::vector<int> positions(instructions.size());
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (!is_read[i]) continue;
    positions[i] = static_cast<int>(kept.size());
    for (int& operand : kept.emplace_back(instructions[i]).operands)
      operand = operand < 0 ? -1 : positions[operand];
  }
  return kept;
}

}  // namespace

StepBody CompileProgram(Lowering& lowering, const std::vector<Instruction>& instructions,
                        std::vector<View> views, const AxisOrder& order) {
  Ensure(instructions.size() <= kMostInstructions, "an elementwise program is too long");
  return Program(lowering, WithoutUnread(instructions), std::move(views), order);
}

}  // namespace graphweld
