// Applies an epilogue (see integer_epilogue.h) to the sums of a strip of columns while they are in L1. The
// integer product and the depthwise convolution share it. Declared once per target, and defined in
// finisher.cc.

#if defined(GRAPHWELD_KERNELS_FINISHER_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAPHWELD_KERNELS_FINISHER_INL_H_
#undef GRAPHWELD_KERNELS_FINISHER_INL_H_
#else
#define GRAPHWELD_KERNELS_FINISHER_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

#include "kernels/gemm/gemm.h"
#include "kernels/integer/dot-inl.h"
#include "kernels/integer/integer_epilogue.h"

HWY_BEFORE_NAMESPACE();
namespace graphweld::kernels::HWY_NAMESPACE::integer {

class StripFinisher {
 public:
  // For the `columns` columns, at most kStrip, from `column` on of the result `c`.
  StripFinisher(const GemmEpilogue& epilogue, void* c, int64_t c_stride, int64_t column, int64_t columns);

  // What each sum of a vector of the strip must start from. Finish does not add the offsets.
  Sums Offsets(int vector) const { return hn::Load(kSums, offsets_ + vector * kLanes); }

  // Writes `rows` rows of the result from `row` on. `sums` is [row][kStrip] and aligned, and is overwritten.
  void Finish(int32_t* sums, int64_t row, int64_t rows) const;

 private:
  // What a requantization multiplies and adds to get its quotients, and the bounds of those. The first one's
  // `scales` and `bias` give real numbers instead unless rounds_sums_.
  struct Terms {
    HWY_ALIGN float scales[kStrip];
    HWY_ALIGN float bias[kStrip];
    float addend_scale, low, high;
  };

  void WriteFloats(const int32_t* sums, int64_t row, int64_t rows, float* to, int64_t stride) const;
  void RoundSums(const int32_t* sums, int64_t row, int64_t rows) const;
  void RoundFloats(const float* reals, int64_t row, int64_t rows) const;
  void RoundAgain(int index, int64_t row, int64_t rows) const;
  template <class Quotients>
  void WriteCodes(int index, int64_t row, int64_t rows, Quotients quotients) const;

  GemmEpilogue epilogue_;  // From the strip's first column on.
  void* c_;
  int64_t c_stride_, column_, columns_;
  // Nothing but a scale and a bias lies between the sums and their first rounding.
  bool rounds_sums_ = false;
  HWY_ALIGN int32_t offsets_[kStrip];
  Terms terms_[kMostRequantizations];
};

}  // namespace graphweld::kernels::HWY_NAMESPACE::integer
HWY_AFTER_NAMESPACE();

#endif
