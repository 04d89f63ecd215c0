#include <algorithm>
#include <cstdint>
#include <optional>

#include "executor/lower/tables/families.h"
#include "executor/prepare/stored_weights.h"
#include "ops/blocked/gather_block_quantized.h"
#include "ops/schema/op.h"
#include "support/error.h"

namespace graphweld {
namespace {

// (element - zero point) * scale for `count` elements that lie `stride` apart.
template <int kBits>
void DequantizeRun(const Tensor& values, int64_t first, int64_t stride, int64_t count, int zero_point,
                   float scale, float* to) {
  constexpr int64_t kPerByte = 8 / kBits;
  const auto* const bytes = reinterpret_cast<const uint8_t*>(values.bytes().data());
  const int sign = -static_cast<int>(IntegerRangeOf(values.type()).lowest);
  for (int64_t i = 0, index = first; i < count; ++i, index += stride) {
    const int bits = bytes[index / kPerByte] >> (index % kPerByte * kBits) & ((1 << kBits) - 1);
    to[i] = static_cast<float>((bits ^ sign) - sign - zero_point) * scale;
  }
}

// A stored matrix whose rows are looked up.
class EmbeddingTable {
 public:
  explicit EmbeddingTable(StoredMatrix matrix)
      : matrix_(std::move(matrix)),
        rows_(matrix_.values.dims()[matrix_.transposed]),
        columns_(matrix_.values.dims()[!matrix_.transposed]) {}

  int64_t rows() const { return rows_; }
  int64_t columns() const { return columns_; }

  void ReadRow(int64_t row, float* to, int64_t to_stride) const {
    constexpr int64_t kLongestRun = 256;
    const int64_t first = matrix_.transposed ? row : row * columns_;
    const int64_t block = matrix_.scales ? matrix_.block[1] : columns_;
    for (int64_t column = 0, count = 0; column < columns_; column += count) {
      count = std::min({kLongestRun, block - column % block, columns_ - column});
      float run[kLongestRun];
      ReadRun(row, column, first + column * Stride(), count, run);
      for (int64_t i = 0; i < count; ++i) to[(column + i) * to_stride] = run[i];
    }
  }

 private:
  int64_t Stride() const { return matrix_.transposed ? rows_ : 1; }

  // Elements of one block.
  void ReadRun(int64_t row, int64_t column, int64_t first, int64_t count, float* to) const {
    const Tensor& values = matrix_.values;
    if (!matrix_.scales) {
      for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(values.DoubleAt(first + i * Stride()));
      return;
    }
    const int bits = BitsOf(values.type());
    const auto dequantize = bits == 2 ? DequantizeRun<2> : bits == 4 ? DequantizeRun<4> : DequantizeRun<8>;
    dequantize(values, first, Stride(), count, static_cast<int>(Parameter(matrix_.zero_points, row, column)),
               static_cast<float>(Parameter(matrix_.scales, row, column)), to);
  }

  double Parameter(const Tensor& parameters, int64_t row, int64_t column) const {
    if (!parameters) return 0;
    if (parameters.size() == 1) return parameters.DoubleAt(0);
    const int64_t i = row / matrix_.block[0], j = column / matrix_.block[1], width = parameters.dims()[1];
    return parameters.DoubleAt(matrix_.parameters_transposed ? j * width + i : i * width + j);
  }

  StoredMatrix matrix_;
  int64_t rows_, columns_;
};

std::optional<StoredMatrix> TableOf(const Node& node) {
  if (node.Is("Gather"))
    return StoredFormOf(*node.input(0)) ? std::optional(StoredMatrixOf(*node.input(0))) : std::nullopt;
  if (!IsGatherBlockQuantized(node)) return std::nullopt;
  const std::optional<BlockedTensor> table = TableOfGatherBlockQuantized(OpOnStoredForms(node));
  if (!table || table->values.rank() != 2 || IsNarrowFloat(table->values.type())) return std::nullopt;
  StoredMatrix matrix = {.values = table->values, .scales = table->scales, .zero_points = table->zero_points};
  matrix.block[table->axis] = table->block_size;
  return matrix;
}

}  // namespace

bool LowerEmbedding(Lowering& lowering, const Node& node) {
  const std::optional<StoredMatrix> matrix = IsFloat32(node.output()) ? TableOf(node) : std::nullopt;
  if (!matrix) return false;
  const bool is_standard = node.is_standard();
  const bool takes_columns = NormalizeAxis(Op(node).Int(is_standard ? "axis" : "gather_axis"), 2) == 1;
  const EmbeddingTable table(takes_columns ? matrix->Transposed() : *matrix);
  const View indices = lowering.ReadDense(*node.input(1)), result = lowering.WriteDense(*node.output());
  const int64_t count = indices.size(), row_stride = takes_columns ? 1 : table.columns();
  const int64_t column_stride = takes_columns ? count : 1;
  lowering.Emit("embedding", [=](ThreadPool& pool) {
    constexpr int64_t kElementsPerTask = 4096;
    pool.ParallelRanges(count, kElementsPerTask / table.columns(), [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t index =
            indices.type == ElementType::kInt32 ? indices.data<int32_t>()[i] : indices.data<int64_t>()[i];
        float* const to = result.data() + i * row_stride;
        if (index >= -table.rows() && index < table.rows()) {
          table.ReadRow(index < 0 ? index + table.rows() : index, to, column_stride);
        } else if (is_standard) {
          Fail(ErrorKind::kInput, "the index ", index, " is outside an axis of length ", table.rows());
        } else {
          for (int64_t j = 0; j < table.columns(); ++j) to[j * column_stride] = 0;
        }
      }
    });
  });
  return true;
}

}  // namespace graphweld
