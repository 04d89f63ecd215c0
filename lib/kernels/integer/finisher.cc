#include <cstdint>

#define GRAPHWELD_DOT_PRODUCT_TARGETS
#include "kernels/simd/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/integer/finisher.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/gemm/epilogue-inl.h"
#include "kernels/integer/codes-inl.h"
#include "kernels/integer/finisher-inl.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE::integer {
namespace {

// to = from * factor / divisor for a strip. `missing` stands in for a null `from` and after `columns`.
void ScaleColumns(const float* from, float missing, int64_t columns, float factor, float divisor, float* to) {
  for (int64_t j = 0; j < kStrip; j += kLanes) {
    const Floats given = from && j < columns ? LoadUpTo(from + j, columns - j) : hn::Set(kFloats, missing);
    const Floats scaled = hn::Mul(given, hn::Set(kFloats, factor));
    hn::Store(divisor == 1 ? scaled : hn::Div(scaled, hn::Set(kFloats, divisor)), kFloats, to + j);
  }
}

// A strip's worth of numbers, which stay in registers through a loop that stores bytes.
struct StripOfFloats {
  HWY_INLINE explicit StripOfFloats(const float* from)
      : vectors{hn::Load(kFloats, from), hn::Load(kFloats, from + kLanes),
                hn::Load(kFloats, from + 2 * kLanes), hn::Load(kFloats, from + 3 * kLanes)} {}

  Floats vectors[kStripVectors];
};

HWY_INLINE Floats LoadSums(const int32_t* from) { return hn::ConvertTo(kFloats, hn::Load(kSums, from)); }

// A strip of codes less their zero point.
class CentredCodes {
 public:
  HWY_INLINE CentredCodes(const uint8_t* from, int64_t count, const Quantization& quantization)
      : codes_(from, count, quantization.SignFlip()),
        zero_point_(hn::Set(kSums, quantization.UnsignedZeroPoint())) {}

  HWY_INLINE Floats operator[](int vector) const {
    return hn::ConvertTo(kFloats, hn::Sub(codes_[vector], zero_point_));
  }

 private:
  WidenedCodes codes_;
  Sums zero_point_;
};

}  // namespace

StripFinisher::StripFinisher(const GemmEpilogue& epilogue, void* c, int64_t c_stride, int64_t column,
                             int64_t columns)
    : epilogue_(epilogue.From(0, column)), c_(c), c_stride_(c_stride), column_(column), columns_(columns) {
  const IntegerEpilogue* integer = epilogue.integer;
  const int64_t first = epilogue_.first_column;
  for (int64_t j = 0; j < kStrip; j += kLanes) {
    const bool given = integer && integer->offsets && j < columns;
    hn::Store(given ? hn::LoadN(kSums, integer->offsets + first + j, columns - j) : hn::Zero(kSums), kSums,
              offsets_ + j);
  }
  if (!integer || !integer->scales) return;
  rounds_sums_ = integer->requantization_count > 0 && !epilogue.residual && !NeedsFinish(epilogue) &&
                 epilogue.activation.kind == ActivationKind::kNone;
  const float divisor = rounds_sums_ ? integer->requantizations[0].output.scale : 1;
  ScaleColumns(integer->scales + first, 0, columns, integer->factor, divisor, terms_[0].scales);
  ScaleColumns(epilogue_.bias, 0, columns, 1, divisor, terms_[0].bias);
  for (int index = 0; index < integer->requantization_count; ++index) {
    const Requantization& step = integer->requantizations[index];
    const float scale = step.output.scale;
    Terms& terms = terms_[index];
    terms.addend_scale = step.addend_quantization.scale / scale;
    terms.low = step.low / scale;
    terms.high = step.high / scale;
    if (index == 0) continue;
    ScaleColumns(step.scales ? step.scales + first : nullptr, 1, columns, step.input.scale, scale,
                 terms.scales);
    ScaleColumns(step.bias ? step.bias + first : nullptr, 0, columns, 1, scale, terms.bias);
  }
}

void StripFinisher::WriteFloats(const int32_t* sums, int64_t row, int64_t rows, float* to,
                                int64_t stride) const {
  const GemmEpilogue epilogue = epilogue_.From(row, 0);
  const Activation clamp = ClampOf(epilogue);
  const Floats low = hn::Set(kFloats, clamp.alpha), high = hn::Set(kFloats, clamp.beta);
  const bool clamps = epilogue.activation.kind == ActivationKind::kClamp;
  const float *const scales = terms_[0].scales, *const bias = terms_[0].bias;
  const int64_t columns = columns_;
  for (int64_t r = 0; r < rows; ++r) {
    const float* residual = epilogue.residual ? epilogue.residual + r * epilogue.residual_stride : nullptr;
    ForEachVector(columns, [&](int64_t j, int64_t lanes) HWY_ATTR {
      Floats x = hn::Add(hn::Mul(LoadSums(sums + r * kStrip + j), hn::Load(kFloats, scales + j)),
                         hn::Load(kFloats, bias + j));
      if (residual) x = hn::Add(x, LoadUpTo(residual + j, lanes));
      StoreUpTo(clamps ? AtMost(AtLeast(x, low), high) : x, to + r * stride + j, lanes);
    });
  }
  if (NeedsFinish(epilogue)) FinishBlock(epilogue, to, stride, {0, rows, 0, columns});
}

// quotients(r) gives the function that CodeRounder takes, for row r of the rows.
template <class Quotients>
HWY_INLINE void StripFinisher::WriteCodes(int index, int64_t row, int64_t rows, Quotients quotients) const {
  const Requantization& step = epilogue_.integer->requantizations[index];
  const CodeRounder round(step.output, terms_[index].low, terms_[index].high);
  const int64_t stride = c_stride_, columns = columns_;
  uint8_t* const to = static_cast<uint8_t*>(c_) + row * stride + column_;
  const uint8_t* const table = step.table;
  const auto write = [&](int64_t r, Bytes codes) HWY_ATTR {
    StoreCodes(table ? LookUp(table, codes) : codes, to + r * stride, columns);
  };
  if (!step.addend) {
    for (int64_t r = 0; r < rows; ++r) write(r, round(quotients(r), columns));
    return;
  }
  const int64_t addend_stride = step.addend_stride;
  const uint8_t* const addend =
      step.addend + (epilogue_.first_row + row) * addend_stride + epilogue_.first_column;
  const Quantization quantization = step.addend_quantization;
  const Floats scale = hn::Set(kFloats, terms_[index].addend_scale);
  for (int64_t r = 0; r < rows; ++r) {
    const CentredCodes codes(addend + r * addend_stride, columns, quantization);
    const auto own = quotients(r);
    write(r, round([&](int v) HWY_ATTR { return hn::MulAdd(codes[v], scale, own(v)); }, columns));
  }
}

HWY_FLATTEN void StripFinisher::RoundSums(const int32_t* sums, int64_t row, int64_t rows) const {
  const StripOfFloats scales(terms_[0].scales), bias(terms_[0].bias);
  WriteCodes(0, row, rows, [&](int64_t r) HWY_ATTR {
    return [&, from = sums + r * kStrip](int v) HWY_ATTR {
      return hn::MulAdd(LoadSums(from + v * kLanes), scales.vectors[v], bias.vectors[v]);
    };
  });
}

HWY_FLATTEN void StripFinisher::RoundFloats(const float* reals, int64_t row, int64_t rows) const {
  const Quantization& output = epilogue_.integer->requantizations[0].output;
  const Floats scale = hn::Set(kFloats, output.scale);
  const Floats of_nan = hn::Set(kFloats, static_cast<float>(-output.zero_point));
  WriteCodes(0, row, rows, [&](int64_t r) HWY_ATTR {
    return [&, from = reals + r * kStrip](int v)
               HWY_ATTR { return ExactQuotient(hn::Load(kFloats, from + v * kLanes), scale, of_nan); };
  });
}

HWY_FLATTEN void StripFinisher::RoundAgain(int index, int64_t row, int64_t rows) const {
  const StripOfFloats scales(terms_[index].scales), bias(terms_[index].bias);
  const Quantization input = epilogue_.integer->requantizations[index].input;
  const int64_t stride = c_stride_, columns = columns_;
  const uint8_t* const from = static_cast<uint8_t*>(c_) + row * stride + column_;
  WriteCodes(index, row, rows, [&](int64_t r) HWY_ATTR {
    return [&, codes = CentredCodes(from + r * stride, columns, input)](int v)
               HWY_ATTR { return hn::MulAdd(codes[v], scales.vectors[v], bias.vectors[v]); };
  });
}

void StripFinisher::Finish(int32_t* sums, int64_t row, int64_t rows) const {
  const IntegerEpilogue* integer = epilogue_.integer;
  const int64_t first = row * c_stride_ + column_;
  if (!integer || !integer->scales) {
    for (int64_t r = 0; r < rows; ++r)
      std::copy_n(sums + r * kStrip, columns_, static_cast<int32_t*>(c_) + first + r * c_stride_);
  } else if (integer->requantization_count == 0) {
    WriteFloats(sums, row, rows, static_cast<float*>(c_) + first, c_stride_);
  } else {
    if (rounds_sums_) {
      RoundSums(sums, row, rows);
    } else {
      WriteFloats(sums, row, rows, reinterpret_cast<float*>(sums), kStrip);
      RoundFloats(reinterpret_cast<float*>(sums), row, rows);
    }
    for (int index = 1; index < integer->requantization_count; ++index) RoundAgain(index, row, rows);
  }
}

}  // namespace graphweld::kernels::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();
