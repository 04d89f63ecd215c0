// The GEMM's speed as a share of the core's multiply-add peak, measured in the same run.
//
//   [GRAPHWELD_TARGET=AVX2] gemm_benchmark [ROWS DEPTH COLUMNS [BLOCK_DEPTH BLOCK_KILOBYTES]]
//
// "Cached" repeats one product. "Streamed" goes round 128 MB of weights, as the layers of a model do.
// "Paired" is the streamed product in fewer multiplications, on the targets that have it.
// Every figure is the best of its trials, the peak too, since other work on the machine can only slow them.
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <optional>
#include <vector>

#include "kernels/gemm/product_kernel.h"
#include "kernels/peak.h"
#include "support/integers.h"

namespace graphweld::kernels {
namespace {

constexpr int64_t kStreamedFloats = 32 << 20;

struct Product {
  int64_t rows;
  int64_t depth;
  int64_t columns;
  GemmBlocking blocking;
};

using Buffer = std::unique_ptr<float[], decltype(&std::free)>;

// On huge pages where the system grants them, like the executor's weights.
Buffer Filled(int64_t count) {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t bytes = RoundUp(count * int64_t{sizeof(float)}, kHugePage);
  Buffer buffer(static_cast<float*>(std::aligned_alloc(kHugePage, bytes)), std::free);
  Ensure(buffer != nullptr, "out of memory");
  madvise(buffer.get(), bytes, MADV_HUGEPAGE);
  for (int64_t i = 0; i < count; ++i) buffer[i] = static_cast<float>(i % 251 - 125) / 251;
  return buffer;
}

// The best GFLOP/s of multiply(a, copy, c), whose weights are each of `copies` in turn.
template <class Multiply>
double BestRate(const Product& product, int64_t copies, Multiply multiply) {
  const Buffer a = Filled(product.rows * product.depth), c = Filled(product.rows * product.columns);
  const auto flops = static_cast<double>(2 * product.rows * product.depth * product.columns);
  std::vector<double> rates;
  for (double total_nanoseconds = 0; total_nanoseconds < 1e8 || rates.size() < 5;) {
    const auto start = std::chrono::steady_clock::now();
    multiply(a.get(), std::ssize(rates) % copies, c.get());
    const std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start;
    rates.push_back(flops / elapsed.count());
    total_nanoseconds += elapsed.count();
  }
  return std::ranges::max(rates);
}

int64_t PackedFloats(const ProductKernel& kernel, const Product& product) {
  return kernel.packed_bytes({.depth = product.depth, .columns = product.columns}) / int64_t{sizeof(float)};
}

double Measure(const ProductKernel& kernels, const Product& product, const float* weights, int64_t copies) {
  const int64_t size = PackedFloats(kernels, product);
  return BestRate(product, copies, [&](const float* a, int64_t copy, float* c) {
    kernels.multiply({.a = a,
                      .a_stride = product.depth,
                      .b = {weights + copy * size, product.depth, product.columns},
                      .c = c,
                      .c_stride = product.columns,
                      .blocking = product.blocking},
                     {0, product.rows, 0, product.columns});
  });
}

// With the packing of A, in blocks of rows as the executor takes them.
double MeasurePaired(const ProductKernel& kernels, const Product& product, const float* weights) {
  constexpr int64_t kBlockRows = 128;
  const int64_t depth = product.depth, columns = product.columns, size = PackedFloats(kernels, product);
  const int64_t copies = CeilDiv(kStreamedFloats, size);
  const Buffer packed = Filled(copies * size),
               packed_rows = Filled(kernels.packed_rows_bytes(kBlockRows, depth) / int64_t{sizeof(float)});
  for (int64_t copy = 0; copy < copies; ++copy)
    Require(kernels.pack({weights, depth, columns, columns, 1}, packed.get() + copy * size),
            "the weights are uneven");
  return BestRate(product, copies, [&](const float* a, int64_t copy, float* c) {
    const PackedMatrix b = {packed.get() + copy * size, depth, columns};
    for (int64_t row = 0; row < product.rows; row += kBlockRows) {
      const int64_t rows = std::min(kBlockRows, product.rows - row);
      kernels.pack_rows({a + row * depth, depth, b}, rows, packed_rows.get());
      kernels.multiply({packed_rows.get(), 0, b, c + row * columns, columns}, {0, rows, 0, columns});
    }
  });
}

Target ChosenTarget() {
  const char* name = std::getenv("GRAPHWELD_TARGET");
  if (name == nullptr) return BestTarget();
  const std::optional<Target> target = TargetNamed(name);
  Require(target && IsSupported(*target), "GRAPHWELD_TARGET names no target that runs here");
  return *target;
}

void Report(const std::vector<Product>& products) {
  const Target target = ChosenTarget();
  const ProductKernel& kernels = FloatKernelsFor(target).front();
  const Buffer weights = Filled(kStreamedFloats);
  std::printf("%s, %.1f GB/s from memory\n", TargetName(target).data(), MeasureBandwidth(target));
  std::printf(" rows depth columns   peak    cached GFLOP/s  streamed GFLOP/s    paired GFLOP/s\n");
  double peak = 0;
  for (const Product& product : products) {
    const int64_t size = PackedFloats(kernels, product);
    Require(product.rows > 0 && size > 0 && size <= kStreamedFloats, "sizes are positive, and B fits 128 MB");
    for (int trial = 0; trial < 5; ++trial) peak = std::max(peak, MeasurePeakGflops(target));
    const double streamed = Measure(kernels, product, weights.get(), kStreamedFloats / size);
    const double cached = Measure(kernels, product, weights.get(), 1);
    std::printf("%5ld %5ld %7ld %6.1f %11.1f %4.0f%% %11.1f %4.0f%%", product.rows, product.depth,
                product.columns, peak, cached, 100 * cached / peak, streamed, 100 * streamed / peak);
    for (const ProductKernel& paired : PairedKernelsFor(target)) {
      const double rate = MeasurePaired(paired, product, weights.get());
      std::printf(" %11.1f %4.0f%%", rate, 100 * rate / peak);
    }
    std::printf("\n");
  }
}

}  // namespace
}  // namespace graphweld::kernels

int main(int argc, char** argv) try {
  const auto number = [&](int index) { return index < argc ? std::atoi(argv[index]) : 0; };
  if (argc > 1) {
    graphweld::kernels::Report({{number(1), number(2), number(3), {number(4), number(5)}}});
  } else {
    graphweld::kernels::Report({{128, 384, 1536},
                                {128, 1536, 384},
                                {128, 768, 3072},
                                {128, 3072, 768},
                                {197, 384, 1152},
                                {512, 1024, 1024},
                                {3136, 64, 256},
                                {49, 2048, 512},
                                {16, 768, 3072},
                                {1, 768, 3072}});
  }
} catch (const graphweld::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
