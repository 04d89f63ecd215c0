// Elementwise functions on blocks of floats: the instructions of a fused elementwise program.
//
// Truth values are the floats 0 and 1. An output may be the same memory as an input that is not a scalar. An
// element's result does not depend on its place in the block.
#pragma once

#include <cstdint>

#include "kernels/activation.h"
#include "kernels/target.h"
#include "support/element_type.h"

namespace graphweld::kernels {

// Each means what the ONNX operator of that name does.
enum class UnaryOp : uint8_t {
  kAbs,
  kNeg,
  kSqrt,
  kReciprocal,
  kExp,
  kLog,
  kErf,
  kSin,
  kCos,
  kAtan,
  kFloor,
  kCeil,
  kRound,
  kSign,
  kSoftplus,
  kSoftsign,
  kMish,
  kNot,
  kIsNaN,
};

enum class BinaryOp : uint8_t {
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,  // NaN if either operand is, as is kMax.
  kMax,
  kPow,
  kPRelu,
  kElu,  // a < 0 ? b * (exp(a) - 1) : a
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kEqual,
  kAnd,
  kOr,
  kXor,
};

// A block of elements, or one element that stands for all of them.
struct BlockOperand {
  const float* data = nullptr;
  bool scalar = false;
};

struct ElementwiseKernels {
  void (*activate)(const Activation& activation, const float* in, float* out, int64_t count);
  void (*unary)(UnaryOp op, const float* in, float* out, int64_t count);
  void (*binary)(BinaryOp op, BlockOperand a, BlockOperand b, float* out, int64_t count);

  // condition != 0 ? a : b
  void (*select)(BlockOperand condition, BlockOperand a, BlockOperand b, float* out, int64_t count);

  void (*fill)(float value, float* out, int64_t count);

  // Between one-byte booleans and floats; anything but zero is true.
  void (*from_bool)(const uint8_t* in, float* out, int64_t count);
  void (*to_bool)(const float* in, uint8_t* out, int64_t count);

  // Between float16 or bfloat16 and floats, which round to nearest even.
  void (*from_half)(ElementType type, const uint16_t* in, float* out, int64_t count);
  void (*to_half)(ElementType type, const float* in, uint16_t* out, int64_t count);
};

const ElementwiseKernels& ElementwiseKernelsFor(Target target);

}  // namespace graphweld::kernels
