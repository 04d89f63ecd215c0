#include "executor/lower/elementwise/conversions.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "executor/prepare/half_precision.h"
#include "support/error.h"

namespace graphweld {
namespace {

using kernels::BinaryOp;

// Calls visit(zero) with a zero of the C++ type of an element that is held as an integer.
template <typename Visit>
void WithInteger(ElementType type, const Visit& visit) {
  switch (type) {
    case ElementType::kUint8:
      return visit(uint8_t{});
    case ElementType::kInt8:
      return visit(int8_t{});
    case ElementType::kInt32:
      return visit(int32_t{});
    default:
      return visit(int64_t{});
  }
}

// Calls visit(element, position in the block) for each element of a row.
template <typename Element, typename Visit>
void ForEachInRow(const Tile& tile, int64_t row, const Visit& visit) {
  Element* elements = tile.view->data<Element>() + tile.offset + row * tile.row_stride;
  const int64_t columns = tile.columns, stride = tile.column_stride;
  for (int64_t column = 0; column < columns; ++column)
    visit(elements[column * stride], row * columns + column);
}

template <typename Element>
Element* RowOf(const Tile& tile, int64_t row) {
  return tile.view->data<Element>() + tile.offset + row * tile.row_stride;
}

// Calls visit(codes, position in the block, count) on the contiguous runs that make up a tile.
template <typename Visit>
void ForEachRunOfCodes(const Tile& tile, const Visit& visit) {
  uint8_t* const codes = tile.view->bits<uint8_t>() + tile.offset;
  const bool has_runs = tile.column_stride == 1;
  if (has_runs && tile.row_stride == tile.columns) return visit(codes, 0, tile.rows * tile.columns);
  for (int64_t row = 0; row < tile.rows; ++row) {
    for (int64_t column = 0; column < (has_runs ? 1 : tile.columns); ++column) {
      visit(codes + row * tile.row_stride + column * tile.column_stride, row * tile.columns + column,
            has_runs ? tile.columns : 1);
    }
  }
}

// Calls convert(halves, their first column, their number) on contiguous runs that make up a row.
template <typename Convert>
void ForEachRunOfHalves(const Tile& tile, int64_t row, const Convert& convert) {
  uint16_t* const halves = tile.view->bits<uint16_t>() + tile.offset + row * tile.row_stride;
  const int64_t run = tile.column_stride == 1 ? tile.columns : 1;
  for (int64_t column = 0; column < tile.columns; column += run)
    convert(halves + column * tile.column_stride, column, run);
}

template <typename Integer>
int64_t Saturated(float value) {
  using Limits = std::numeric_limits<Integer>;
  if (std::isnan(value)) return 0;
  if (value <= static_cast<float>(Limits::min())) return Limits::min();
  return value >= static_cast<float>(Limits::max()) ? Limits::max() : static_cast<Integer>(value);
}

int64_t TruncatedQuotient(int64_t a, int64_t b) {
  Require(b != 0, "an integer is divided by zero");
  return b == -1 ? static_cast<int64_t>(-static_cast<uint64_t>(a)) : a / b;
}

int64_t TruncatedRemainder(int64_t a, int64_t b) { return b == -1 ? 0 : a - TruncatedQuotient(a, b) * b; }

int64_t FlooredRemainder(int64_t a, int64_t b) {
  const int64_t rest = TruncatedRemainder(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

void Combine(BinaryOp op, const int64_t* a, const int64_t* b, void* result, int64_t count) {
  const auto wrapping = [&](auto function) {
    for (int64_t i = 0; i < count; ++i) static_cast<uint64_t*>(result)[i] = function(a[i], b[i]);
  };
  const auto comparing = [&](auto function) {
    for (int64_t i = 0; i < count; ++i) static_cast<float*>(result)[i] = function(a[i], b[i]) ? 1 : 0;
  };
  switch (op) {
    case BinaryOp::kAdd:
      return wrapping(std::plus<uint64_t>());
    case BinaryOp::kSub:
      return wrapping(std::minus<uint64_t>());
    case BinaryOp::kMul:
      return wrapping(std::multiplies<uint64_t>());
    case BinaryOp::kDiv:
      return wrapping([](int64_t x, int64_t y) { return TruncatedQuotient(x, y); });
    case BinaryOp::kAnd:
      return wrapping(std::bit_and());
    case BinaryOp::kOr:
      return wrapping(std::bit_or());
    case BinaryOp::kXor:
      return wrapping(std::bit_xor());
    case BinaryOp::kMin:
      return wrapping(std::ranges::min);
    case BinaryOp::kMax:
      return wrapping(std::ranges::max);
    case BinaryOp::kLess:
      return comparing(std::less());
    case BinaryOp::kLessOrEqual:
      return comparing(std::less_equal());
    case BinaryOp::kGreater:
      return comparing(std::greater());
    case BinaryOp::kGreaterOrEqual:
      return comparing(std::greater_equal());
    case BinaryOp::kEqual:
      return comparing(std::equal_to());
    default:
      Ensure(false, "no such integer instruction");
  }
}

}  // namespace

bool IsHeldAsFloat(ElementType type) {
  return type == ElementType::kFloat32 || type == ElementType::kBool || IsHalf(type);
}

bool IsHeldAsInteger(ElementType type) {
  using enum ElementType;
  return type == kUint8 || type == kInt8 || type == kInt32 || type == kInt64;
}

void LoadTile(const kernels::ElementwiseKernels& kernels, const Tile& tile, void* block) {
  auto* floats = static_cast<float*>(block);
  const ElementType type = tile.view->type;
  for (int64_t row = 0; row < tile.rows; ++row) {
    float* out = floats + row * tile.columns;
    if (type == ElementType::kFloat32 && tile.column_stride == 1) {
      std::memcpy(out, RowOf<float>(tile, row), tile.columns * sizeof(float));
    } else if (type == ElementType::kFloat32 && tile.column_stride == 0) {
      kernels.fill(*RowOf<float>(tile, row), out, tile.columns);
    } else if (type == ElementType::kFloat32) {
      ForEachInRow<float>(tile, row, [&](float element, int64_t i) { floats[i] = element; });
    } else if (IsHalf(type)) {
      ForEachRunOfHalves(tile, row, [&](const uint16_t* halves, int64_t column, int64_t count) {
        kernels.from_half(type, halves, out + column, count);
      });
    } else if (type == ElementType::kBool && tile.column_stride == 1) {
      kernels.from_bool(RowOf<uint8_t>(tile, row), out, tile.columns);
    } else if (type == ElementType::kBool) {
      ForEachInRow<uint8_t>(tile, row, [&](uint8_t element, int64_t i) { floats[i] = element != 0 ? 1 : 0; });
    } else {
      WithInteger(type, [&]<typename Integer>(Integer) {
        ForEachInRow<Integer>(
            tile, row, [&](Integer element, int64_t i) { static_cast<int64_t*>(block)[i] = +element; });
      });
    }
  }
}

void StoreTile(const kernels::ElementwiseKernels& kernels, const void* block, const Tile& tile) {
  const auto* floats = static_cast<const float*>(block);
  const ElementType type = tile.view->type;

  for (int64_t row = 0; row < tile.rows; ++row) {
    if (type == ElementType::kFloat32 && tile.column_stride == 1) {
      std::memcpy(RowOf<float>(tile, row), floats + row * tile.columns, tile.columns * sizeof(float));
    } else if (type == ElementType::kFloat32) {
      ForEachInRow<float>(tile, row, [&](float& element, int64_t i) { element = floats[i]; });
    } else if (IsHalf(type)) {
      ForEachRunOfHalves(tile, row, [&](uint16_t* halves, int64_t column, int64_t count) {
        kernels.to_half(type, floats + row * tile.columns + column, halves, count);
      });
    } else if (type == ElementType::kBool && tile.column_stride == 1) {
      kernels.to_bool(floats + row * tile.columns, RowOf<uint8_t>(tile, row), tile.columns);
    } else if (type == ElementType::kBool) {
      ForEachInRow<uint8_t>(tile, row, [&](uint8_t& element, int64_t i) { element = floats[i] != 0; });
    } else {
      WithInteger(type, [&]<typename Integer>(Integer) {
        ForEachInRow<Integer>(tile, row, [&](Integer& element, int64_t i) {
          element = static_cast<Integer>(static_cast<const int64_t*>(block)[i]);
        });
      });
    }
  }
}

void DequantizeTile(const kernels::ByteKernels& kernels, const kernels::Quantization& quantization,
                    const Tile& tile, float* block) {
  const int flip = quantization.SignFlip(), zero_point = quantization.UnsignedZeroPoint();
  ForEachRunOfCodes(tile, [&](const uint8_t* codes, int64_t position, int64_t count) {
    if (count > 1) return kernels.dequantize(codes, quantization, block + position, count);
    block[position] = static_cast<float>((*codes ^ flip) - zero_point) * quantization.scale;
  });
}

void QuantizeTile(const kernels::ByteKernels& kernels, const kernels::Quantization& quantization,
                  const float* block, const Tile& tile) {
  ForEachRunOfCodes(tile, [&](uint8_t* codes, int64_t position, int64_t count) {
    kernels.quantize(block + position, quantization, codes, count);
  });
}

void RunIntegerInstruction(const Instruction& instruction, const std::array<const void*, 3>& operands,
                           void* result, int64_t count) {
  const auto* floats = static_cast<const float*>(operands[0]);
  const auto integers = [&](int index) { return static_cast<const int64_t*>(operands[index]); };
  const auto generate = [&](auto function) {
    for (int64_t i = 0; i < count; ++i) static_cast<decltype(function(i))*>(result)[i] = function(i);
  };
  switch (instruction.opcode) {
    case Opcode::kIntegerSelect:
      return generate([&](int64_t i) { return integers(floats[i] != 0 ? 1 : 2)[i]; });
    case Opcode::kIntegerRemainder:
      return generate([&](int64_t i) { return TruncatedRemainder(integers(0)[i], integers(1)[i]); });
    case Opcode::kIntegerModulo:
      return generate([&](int64_t i) { return FlooredRemainder(integers(0)[i], integers(1)[i]); });
    case Opcode::kIntegerToFloat:
      return generate([&](int64_t i) { return static_cast<float>(integers(0)[i]); });
    case Opcode::kFloatToInteger:
      return WithInteger(instruction.type, [&]<typename Integer>(Integer) {
        generate([&](int64_t i) { return Saturated<Integer>(floats[i]); });
      });
    case Opcode::kWrap:
      return WithInteger(instruction.type, [&]<typename Integer>(Integer) {
        generate([&](int64_t i) { return int64_t{+static_cast<Integer>(integers(0)[i])}; });
      });
    default:
      return Combine(instruction.binary, integers(0), integers(1), result, count);
  }
}

}  // namespace graphweld
