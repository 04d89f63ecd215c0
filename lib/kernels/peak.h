// What one core of this machine can do at best; the yardsticks for kernels' speed.
#pragma once

#include "kernels/target.h"

namespace graphweld::kernels {

// GFLOP/s of independent multiply-adds in registers: the best of several trials, about 10 ms in all.
double MeasurePeakGflops(Target target);

// The same for the fastest multiply-add of 8-bit integers, in billions of operations a second.
double MeasurePeakIntegerGops(Target target);

// GB/s of reading a buffer larger than the caches: the best of several trials, about 50 ms in all.
double MeasureBandwidth(Target target);

}  // namespace graphweld::kernels
