// One model at many shapes: what its plans share, and what bounds them.
#include "executor/session.h"

#include <algorithm>
#include <random>

#include "executor/cases.h"
#include "ops/reference/interpreter.h"
#include "support/error.h"

namespace graphweld {
namespace {

Tensor NormalTensor(const Dims& dims, unsigned seed = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Tensor tensor(ElementType::kFloat32, dims);
  for (float& element : tensor.mutable_values<float>()) element = normal(random);
  return tensor;
}

void CheckSessionRun(Session& session, const Model& model, const std::vector<Datum>& inputs) {
  CheckAgreement(session.Run(inputs), EvaluateModel(model, inputs));
}

// After the first shape, the others may pack nothing. They are near enough to it to take the same kernels.
void CheckSharedWeights(const char* graph, const std::vector<Dims>& shapes) {
  INFO(std::string(graph));
  const Model model = ModelOf(graph);
  for (const int level : {0, 2}) {
    Session session(model, {.threads = 2, .level = level});
    session.Run(std::vector<Datum>{NormalTensor(shapes.front())});
    const int64_t packed = session.statistics().shared_weight_bytes;
    CHECK(packed > 0);
    for (const Dims& dims : shapes) CheckSessionRun(session, model, {NormalTensor(dims)});
    CHECK(session.statistics().shared_weight_bytes == packed);
    CHECK(session.statistics().plans_built == std::ssize(shapes));
    CHECK(session.statistics().plan_bytes < 1024 * std::ssize(shapes));
  }
}

TEST_CASE("a new shape packs nothing, not even the weights that passes and decompositions make") {
  CheckSharedWeights(R"((float[b,n,32] x, float[32,40] w1, float[32,40] w2, float[40] wb) => (y) {
      p = MatMul(x, w1) q = MatMul(x, w2) s = Add(p, wb) y = Mul(s, q) })",
                     {{1, 1, 32}, {2, 9, 32}, {1, 30, 32}});
  CheckSharedWeights(
      R"((float[1,64,h,v] x, float[64,32,3,3] w1, float[64] wp, float[64,1,3,3] w2, float[64,4,2,2] w3) => (y) {
      a = Conv<group=2, pads=[1,1,1,1]>(x, w1) b = BatchNormalization(a, wp, wp, wp, wp)
      c = Conv<group=64>(b, w2) y = ConvTranspose<strides=[2,2]>(c, w3) })",
      {{1, 64, 12, 12}, {1, 64, 16, 12}});
  CheckSharedWeights(R"((float[n,1,8] x, float[1,48,8] w, float[1,48,16] w2) => (y) {
      y = GRU<hidden_size=16>(x, w, w2) })",
                     {{3, 1, 8}, {7, 1, 8}});
  CheckSharedWeights("(float[n,40] x, float16[40,30] w) => (y) { f = Cast<to=1>(w) y = MatMul(x, f) }",
                     {{1, 40}, {9, 40}});
}

TEST_CASE("the later stages of all plans share the packed weights") {
  const Model model =
      ModelOf(R"((float[n,64] x, float[64,64] w) => (y) <float zero = {0}, int64[1] one = {1}> {
      s = ReduceSum<keepdims=0>(x, one) keep = Greater(s, zero) rows = Compress<axis=0>(x, keep) y = MatMul(rows, w) })");
  Session session(model);
  for (unsigned seed = 0; seed < 12; ++seed)
    CheckSessionRun(session, model, {NormalTensor({8 + seed % 2, 64}, seed)});
  CHECK(session.statistics().shared_weight_bytes / (64 * 64 * sizeof(float)) == 1);
  CHECK(session.statistics().plan_bytes < 1024);
}

TEST_CASE("a session keeps its most recent plans, within both limits") {
  const Model model = ModelOf(R"((float[n] x) => (y) <int64 zero = {0}, int64 one = {1}> {
      n = Size(x) r = Range(zero, n, one) f = Cast<to=1>(r) y = Add(x, f) })");
  Session few(model, {}, {.plans = 2});
  for (const int64_t length : {100, 200, 100, 300, 100})
    CheckSessionRun(few, model, {NormalTensor({length})});
  CHECK(few.statistics().plans_built == 3);
  CHECK(few.statistics().plans_kept == 2);

  Session small(model, {}, {.plan_bytes = 10'000});
  for (const int64_t length : {1000, 1001, 1002}) CheckSessionRun(small, model, {NormalTensor({length})});
  CHECK(small.statistics().plans_kept == 2);
  CheckSessionRun(small, model, {NormalTensor({5000})});
  CHECK(small.statistics().plans_kept == 1);
}

TEST_CASE("sizes that the passes did not allow for are planned from the model as it came") {
  const Model model =
      ModelOf(R"((float[n,4] a, float[n,4] b) => (y) { s = Shape(b) e = Expand(a, s) y = Neg(e) })");
  Session session(model);
  for (const auto& [first, second] : {std::pair{3, 3}, {1, 3}, {0, 0}, {2, 2}}) {
    CheckSessionRun(session, model, {NormalTensor({first, 4}), NormalTensor({second, 4})});
  }
}

TEST_CASE("a session follows defaults that come and go, and refuses what does not fit") {
  const Model model = ModelOf("(float[n] x, float[1] k) => (y) <float[1] k = {3}> { y = Mul(x, k) }");
  Session session(model);
  CheckSessionRun(session, model, {NormalTensor({4}), Datum()});
  CheckSessionRun(session, model, {NormalTensor({4}), NormalTensor({1})});
  CHECK_THROWS_WITH_AS(session.Run(std::vector<Datum>{NormalTensor({4, 2}), Datum()}),
                       doctest::Contains("input x"), Error);
  CHECK_THROWS_WITH_AS(session.Run(std::vector<Datum>{NormalTensor({4}), NormalTensor({4})}),
                       doctest::Contains("input k"), Error);
  CHECK_THROWS_AS(session.Run({}), Error);
  CheckSessionRun(session, model, {NormalTensor({5}), Datum()});
}

TEST_CASE("the steps of a session's plan name the nodes of the model that it was given") {
  const Model model = ModelOf(R"((float[n,8] x, float[8,8] w, float[8] wb) => (y) {
      i = Identity(x) p = MatMul(i, w) s = Add(p, wb) r = Relu(s) y = Softmax(r) })");
  Session session(model);
  std::vector<std::string> operators;
  for (const StepInfo& step : session.PlanFor(std::vector<Datum>{NormalTensor({3, 8})}).steps()) {
    for (const int id : step.origins) operators.push_back(model.node(id).op);
  }
  CHECK(Join(operators, " ") == "MatMul Add Relu Softmax");
}

// The model takes (x, past keys, past values) and gives (y, present keys, present values). The lengths start
// from an empty cache, and cross two doublings of its capacity.
void CheckDecoding(const char* graph, int level) {
  INFO(std::string(graph), " at level ", level);
  const Model model = ModelOf(graph);
  Session session(model, {.threads = 2, .level = level});
  REQUIRE(session.CacheInputs() == std::vector{1, 2});
  for (const int64_t first_length : {0, 5}) {
    std::vector<Datum> inputs = {Datum(), NormalTensor({2, 3, first_length, 4}),
                                 NormalTensor({2, 3, first_length, 4}, 2)};
    std::vector<Datum> given = inputs;
    unsigned seed = 0;
    for (const int64_t tokens : {3, 1, 1, 58, 1, 1, 1, 70, 1}) {
      given[0] = inputs[0] = NormalTensor({2, 3, tokens, 4}, ++seed);
      const std::vector<Datum> expected = session.Run(inputs), outputs = session.Decode(given);
      CheckAgreement({outputs[0], session.CacheContents(1), session.CacheContents(2)}, expected, 1e-6);
      CHECK((!outputs[1] && !outputs[2]));
      if (tokens == 1) CheckAgreement(expected, EvaluateModel(model, inputs));
      inputs = expected;
      given = {{}, {}, {}};
    }
  }
}

constexpr const char* kConcatenatingDecoder =
    R"((float[2,3,n,4] x, float[2,3,p,4] pk, float[2,3,p,4] pv) => (y, k, v) {
    nk = Tanh(x) k = Concat<axis=2>(pk, nk) v = Concat<axis=-2>(pv, x) y = Attention(x, k, v) })";
constexpr const char* kAttendingDecoder =
    R"((float[2,3,n,4] x, float[2,3,p,4] pk, float[2,3,p,4] pv) => (y, k, v) {
    nk = Tanh(x) y, k, v = Attention<is_causal=1>(x, nk, x, , pk, pv) })";

TEST_CASE("decoding on the session's caches gives what passing them in and out gives") {
  constexpr const char* kWithLaterStage =
      R"((float[2,3,n,4] x, float[2,3,p,4] pk, float[2,3,p,4] pv) => (y, k, v) <float zero = {0}> {
      s = ReduceSum<keepdims=0>(x) c = Greater(s, zero)
      nk = If<then_branch = t () => (r) { r = Relu(x) }, else_branch = e () => (m) { m = Neg(x) }>(c)
      k = Concat<axis=2>(pk, nk) v = Concat<axis=2>(pv, x) y = Attention(x, k, v) })";
  for (const char* graph : {kConcatenatingDecoder, kAttendingDecoder, kWithLaterStage}) {
    for (const int level : {0, 2}) CheckDecoding(graph, level);
  }
}

// Two layers with a mask over the past and the new tokens. `between` computes h from the first layer's y0.
std::string MaskedDecoder(const char* between) {
  return StrCat(
      R"((float[1,2,n,8] x, float[1,2,p,8] pk, float[1,2,p,8] pv, float[1,2,p,8] pk1, float[1,2,p,8] pv1,
      int64[1,t] m, float[8,8] w0, float[8,8] w1) => (y, k, v, k1, v1) <float big = {-1000}> {
      f = Cast<to=1>(m) mask = Mul(f, big)
      a = MatMul(x, w0) k = Concat<axis=2>(pk, a) v = Concat<axis=2>(pv, x) y0 = Attention(a, k, v, mask) )",
      between, R"(
      b = MatMul(h, w1) k1 = Concat<axis=2>(pk1, b) v1 = Concat<axis=2>(pv1, h) y = Attention(b, k1, v1, mask) })");
}

std::vector<Datum> MaskedStep(int64_t past, const std::vector<Datum>& earlier_outputs) {
  std::vector<Datum> inputs = earlier_outputs;
  inputs[0] = NormalTensor({1, 2, 1, 8}, past);
  Tensor mask(ElementType::kInt64, {1, past + 1});
  mask.SetInt(past / 2, 1);
  inputs.emplace_back(mask);
  return inputs;
}

TEST_CASE("one plan serves all the lengths of a decoder's caches") {
  // In the later two, more than its own layer reads a present or a past.
  for (const char* between :
       {"h = Tanh(y0)", "c = MatMul(y0, w1) h = Attention(c, k, v)",
        "c = MatMul(y0, w1) h = Attention(c, pk, pv)",
        "c = MatMul(y0, w1) s = Shape(k) z = ReduceSum(s) l = Cast<to=1>(z) h = Div(c, l)"}) {
    INFO(std::string(between));
    const Model model = ModelOf(MaskedDecoder(between).c_str());
    for (const int level : {0, 2}) {
      Session passing(model, {.level = level}), keeping(model, {.level = level});
      std::vector<Datum> expected = {{}};
      for (unsigned cache = 0; cache < 4; ++cache) expected.emplace_back(NormalTensor({1, 2, 61, 8}, cache));
      for (int64_t past = 61; past < 67; ++past) {
        std::vector<Datum> inputs = MaskedStep(past, expected);
        expected = EvaluateModel(model, inputs);
        CheckAgreement(passing.Run(inputs), expected);
        if (past > 61) std::fill_n(inputs.begin() + 1, 4, Datum());
        std::vector<Datum> outputs = keeping.Decode(inputs);
        for (int cache = 1; cache <= 4; ++cache) outputs[cache] = keeping.CacheContents(cache);
        CheckAgreement(outputs, expected);
      }
      CHECK(passing.statistics().plans_built == 1);
      CHECK(keeping.statistics().plans_built == 1);
    }
  }
}

TEST_CASE("a step that fails leaves the caches as they were") {
  const Model model = ModelOf(R"((float[1,n] x, float[1,p] past, int64[1] i) => (y, present) {
      present = Concat<axis=1>(past, x) s = ReduceSum(present) y = Gather(s, i) })");
  Session session(model);
  const Tensor x = NormalTensor({1, 1});
  session.Decode(std::vector<Datum>{x, NormalTensor({1, 3}), Tensor::Int64s({0})});
  const Tensor before = session.CacheContents(1);
  CHECK_THROWS_AS(session.Decode(std::vector<Datum>{x, {}, Tensor::Int64s({5})}), Error);
  CHECK(session.CacheContents(1) == before);
}

TEST_CASE("planning ahead packs the weights, and bears with a model that refuses its guesses") {
  const Model model = ModelOf("(float[b,n,128] x, float[128,128] w) => (y) { y = MatMul(x, w) }");
  Session session(model);
  session.PlanAhead();
  const int64_t packed = session.statistics().shared_weight_bytes;
  CHECK(packed > 0);
  for (const int64_t length : {2, 40}) CheckSessionRun(session, model, {NormalTensor({1, length, 128})});
  CHECK(session.statistics().shared_weight_bytes == packed);

  const Model encoder = ModelOf("(int64[b,n] ids, float[4,8] w) => (y) { y = Gather(w, ids) }");
  Session serving(encoder);
  serving.PlanAhead();
  const int64_t planned = serving.statistics().plans_built;
  for (const int64_t length : {1, 17, 128})
    CheckSessionRun(serving, encoder, {Tensor(ElementType::kInt64, {1, length})});
  CHECK(serving.statistics().plans_built == planned);

  const Model choosy = ModelOf("(float[n] x) => (y) <int64[2] s = {7,-1}> { y = Reshape(x, s) }");
  Session other(choosy);
  other.PlanAhead();
  CheckSessionRun(other, choosy, {NormalTensor({14})});
}

TEST_CASE("weights that the passes make are shared, though the model has a loop, a sequence or an Einsum") {
  for (const char* rest : {R"(y = Einsum<equation="ij,ij,ij->i">(h, h, h))",
                           "s = SplitToSequence(h) y = ConcatFromSequence<axis=1>(s)",
                           R"(n = Size(x) y = Loop<body = b (int64 i, bool c, a) => (d, z) {
                              d = Identity(c) z = Add(a, h) }>(n, , h))"}) {
    const std::string graph = StrCat(R"((float[n,32] x, float[32,40] w1, float[32,40] w2) => (y) {
        p = MatMul(x, w1) q = MatMul(x, w2) h = Mul(p, q) )",
                                     rest, "}");
    CheckSharedWeights(graph.c_str(), {{2, 32}, {3, 32}});
  }
}

TEST_CASE("a cache that grows in place takes no room in the arena") {
  for (const char* graph : {kConcatenatingDecoder, kAttendingDecoder}) {
    const Model model = ModelOf(graph);
    const Tensor past = NormalTensor({2, 3, 1000, 4});
    const std::vector<Datum> inputs = {NormalTensor({2, 3, 1, 4}), past, past};
    Session session(model);
    CHECK_THROWS_WITH_AS(session.Decode(std::vector<Datum>{inputs[0], {}, {}}), doctest::Contains("input pk"),
                         Error);
    session.Decode(inputs);
    CHECK(session.statistics().arena_bytes < past.byte_size() / 10);
    CHECK(Plan(model, inputs).statistics().arena_bytes > 2 * past.byte_size());
  }
}

TEST_CASE("an input that is not the start of exactly one output is no cache") {
  for (const char* graph :
       {"(float[n] x, float[m] p) => (y) { t = Neg(x) y = Concat<axis=0>(t, p) }",
        "(float[n] x, float[m] p) => (y, z) { y = Concat<axis=0>(p, x) z = Concat<axis=0>(p, p) }"}) {
    CHECK(Session(ModelOf(graph)).CacheInputs().empty());
  }
}

}  // namespace
}  // namespace graphweld
