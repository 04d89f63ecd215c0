#include <atomic>
#include <cstdlib>
#include <new>

#include "executor/cases.h"

namespace {
std::atomic<int64_t> allocations = 0;
}  // namespace

// For the whole test program. The forms that are not replaced call these, or else pair up among themselves.
void* operator new(size_t bytes, const std::nothrow_t&) noexcept {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t) noexcept { std::free(memory); }

namespace graphweld {
namespace {

constexpr const char* kImageNetwork = R"(
  (float[1,3,64,64] x, float[32,3,3,3] w1, float[32,32,3,3] w2, float[32,1,5,5] w3, float[128,64,1,1] w4,
   float[128,8,2,2] w5, float[8] wg, float[8] wb) => (y) <float[4] twice = {1,1,2,2}> {
    a = Conv<pads=[1,1,1,1]>(x, w1) b = Relu(a) c = Conv<pads=[1,1,1,1]>(b, w2)
    d = Conv<pads=[2,2,2,2], group=32>(c, w3) e = Concat<axis=1>(c, d)
    f = MaxPool<kernel_shape=[2,2], strides=[2,2]>(e) g = Conv(f, w4) h = ConvTranspose<strides=[2,2]>(g, w5)
    i = Resize<mode="linear">(h, , twice) j = InstanceNormalization(i, wg, wb) y = GlobalAveragePool(j) })";

constexpr const char* kSequenceNetwork = R"(
  (int64[1,40] ids, float[4,128] w1, float[128] wg, float[128,128] w2, float[1,64,128] w3, float[1,64,16] w4) => (y)
  <int64[6] pads = {0,0,1,0,0,1}> {
    a = Gather(w1, ids) b = LayerNormalization(a, wg) q = MatMul(b, w2)
    c = Attention<q_num_heads=4, kv_num_heads=4, is_causal=1>(q, b, a) t = Transpose<perm=[1,0,2]>(c)
    d = LSTM<hidden_size=16>(t, w3, w4) e = ReduceSum<keepdims=0>(d) f = Mul(c, e) g = Pad(f, pads)
    u = Transpose<perm=[0,2,1]>(g) h = MatMul(g, u) y = Softmax(h) })";

TEST_CASE("a run allocates nothing") {
  for (const char* graph : {kImageNetwork, kSequenceNetwork}) {
    const Model model = ModelOf(graph);
    const std::vector<Datum> inputs = SampleInputs(model);
    for (const PlanOptions& options : {PlanOptions{.level = 0}, PlanOptions{}, PlanOptions{.threads = 3}}) {
      const int64_t before_planning = allocations;
      Plan plan(model, inputs, options);
      const int64_t before = allocations;
      plan.Execute(inputs);
      const int64_t after = allocations;
      INFO(KernelsOf(plan));
      CHECK(before > before_planning);
      CHECK(after == before);
      CHECK(plan.statistics().arena_bytes <= plan.statistics().live_bytes * 11 / 10);
    }
  }
}

}  // namespace
}  // namespace graphweld
