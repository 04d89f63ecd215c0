// A straight-line program that computes each element of its results from the same element of its operands.
// It runs block by block, so that what lies between its instructions never leaves the L1 cache.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "executor/lower/lowering.h"
#include "kernels/integer/quantization.h"
#include "kernels/rows/elementwise.h"

namespace graphweld {

// Blocks hold floats, which stand for float32, the half types and bool, or int64s, which stand for the
// integer types.
enum class Opcode : uint8_t {
  kLoad,
  kStore,
  kQuantize,  // Gives the codes as floats.
  kActivate,
  kUnary,
  kBinary,
  kSelect,
  kRoundToHalf,        // Of `type`.
  kIntegerBinary,      // Add, Sub, Mul, Min and Max, which wrap; Div, which truncates; bitwise And, Or, Xor.
  kIntegerRemainder,   // With the sign of the dividend.
  kIntegerModulo,      // With the sign of the divisor.
  kIntegerComparison,  // Gives floats.
  kIntegerSelect,
  kIntegerToFloat,
  kFloatToInteger,  // Truncates and saturates to `type`; NaN gives 0.
  kWrap,            // Keeps the low bits that fit `type`.
};

struct Instruction {
  Opcode opcode = Opcode::kLoad;
  std::array<int, 3> operands = {-1, -1, -1};  // Earlier instructions.
  kernels::UnaryOp unary = {};
  kernels::BinaryOp binary = {};
  kernels::Activation activation;
  ElementType type = ElementType::kUnknown;
  int view = -1;  // Of a load or a store.
  // Of kQuantize, and of a load or a store that converts between the codes in its view and a block of floats.
  std::optional<kernels::Quantization> quantization;
};

inline constexpr size_t kMostInstructions = 160;

bool IsHeldAsFloat(ElementType type);
bool IsHeldAsInteger(ElementType type);

// All `views` have the same dimensions, and are walked in `order`.
StepBody CompileProgram(Lowering& lowering, const std::vector<Instruction>& instructions,
                        std::vector<View> views, const AxisOrder& order);

}  // namespace graphweld
