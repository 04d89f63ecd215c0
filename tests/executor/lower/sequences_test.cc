#include <cmath>

#include "executor/cases.h"
#include "support/error.h"

namespace graphweld {
namespace {

TEST_CASE("attention is one step on heads as they lie") {
  CheckSteps({
      {"attention", R"((float[2,37,72] x, float[2,1,1,37] m) => (y) {
         q, k, v = Split<axis=2, num_outputs=3>(x) y = Attention<q_num_heads=3, kv_num_heads=3>(q, k, v, m) })"},
      {"attention", R"((float[1,40,32] q, float[1,45,16] k, float[1,45,10] v) => (y) {
         y = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1, scale=0.3>(q, k, v) })"},
      {"attention", R"((float[2,9,3,8] x, float[9,9] m) => (y) {
         q = Transpose<perm=[0,2,1,3]>(x) a = Attention<softcap=1.5>(q, q, q, m) y = Transpose<perm=[0,2,1,3]>(a) })"},
      {"attention",
       "(float[2,4,1,20] q, float[2,2,33,20] k, float[4,1,33] m) => (y) { y = Attention<softcap=2.0>(q, k, "
       "k, m) }"},
      {"attention",
       "(float[1,1,150,8] q, float[1,1,300,8] k, float[150,300] m) => (y) { y = Attention(q, k, k, m) }"},
  });
}

TEST_CASE("attention takes boolean, short and broadcast masks, and counts of keys") {
  CheckSteps({
      {"attention.mask attention",
       "(float[2,1,9,8] q, float[2,1,30,8] k, bool[2,1,9,30] m) => (y) { y = Attention(q, k, k, m) }"},
      {"attention.mask attention", "(float[2,1,9,8] q, float[9,1] m) => (y) { y = Attention(q, q, q, m) }"},
      {"attention.mask attention",
       R"((float[2,1,5,8] q, float[2,1,9,8] k, float[5,7] m) => (y) <int64[2] n = {7, 3}> {
         y = Attention(q, k, k, m, , , n) })",
       24},
  });
}

TEST_CASE("attention appends to its cache") {
  CheckSteps({
      {"copy copy copy copy attention",
       R"((float[2,1,32] q, float[2,1,16] k, float[2,1,16] v, float[2,2,11,8] pk,
         float[2,2,11,8] pv) => (y, nk, nv) {
         y, nk, nv = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, v, , pk, pv) })"},
      {"copy copy copy copy attention", R"((float[1,1,6,8] q, float[1,1,11,8] p, float[6,17] m) => (y) {
         y = Attention<is_causal=1>(q, q, q, m, p, p) })"},
  });
}

TEST_CASE("attention gives NaN and infinity as the reference does") {
  CheckWithElement("(float[1,2,9,8] q, float[1,2,9,8] k) => (y) { y = Attention(q, k, k) }", 20,
                   {NAN, INFINITY});
  CheckWithElement("(float[1,2,9,8] v, float[1,2,9,8] q) => (y) { y = Attention(q, q, v) }", 20,
                   {NAN, INFINITY});
  CheckWithElement("(float[9,9] m, float[1,2,9,8] q) => (y) { y = Attention(q, q, q, m) }", 17,
                   {NAN, INFINITY, -INFINITY});
  // Every key of one query is hidden.
  CheckWithElement("(float[9,1] m, float[1,2,9,8] q) => (y) { y = Attention(q, q, q, m) }", 4, {-INFINITY});
}

TEST_CASE("rotary embedding rotates halves or neighbours") {
  CheckSteps({
      {"rotary",
       "(float[2,5,120] x, float[2,5,20] c, float[2,5,20] s) => (y) { y = RotaryEmbedding<num_heads=3>(x, c, "
       "s) }"},
      {"rotary", R"((float[2,1,5,40] x, float[4,17] wc, float[4,17] ws, int64[2,5] p) => (y) {
         y = RotaryEmbedding<interleaved=1, rotary_embedding_dim=34>(x, wc, ws, p) })"},
  });
  const Model model =
      ModelOf("(int64[1,5] p, float[1,1,5,4] x, float[4,2] w) => (y) { y = RotaryEmbedding(x, w, w, p) }");
  std::vector<Datum> inputs = SampleInputs(model);
  inputs[0].tensor.SetInt(2, 4);
  CHECK_THROWS_WITH_AS(Plan(model, inputs).Run(inputs), doctest::Contains("position 4"), Error);
}

TEST_CASE("recurrent cells run in either direction, with states and lengths") {
  CheckSteps({
      {"lstm",
       R"((float[4,3,5] x, float[2,28,5] w, float[2,28,7] wr, float[2,56] wb, float[2,3,7] h, float[2,3,7] c)
         => (y, yh, yc) <int64[3] s = {4,3,14}> {
         o, yh, yc = LSTM<hidden_size=7, direction="bidirectional">(x, w, wr, wb, , h, c)
         t = Transpose<perm=[0,2,1,3]>(o) y = Reshape(t, s) })"},
      {"lstm",
       R"((float[13,4,5] x, float[1,12,5] w, float[1,12,3] wr, float[13,1,3] h, int32[13] n) => (y, yh) {
         y, yh = LSTM<hidden_size=3, direction="reverse", layout=1>(x, w, wr, , n, h) })"},
      {"lstm",
       "(float[2,1,5] x, float[1,640,5] w, float[1,640,160] wr) => (yh) { y, yh = LSTM<hidden_size=160>(x, "
       "w, wr) }"},
      {"gru", R"((float[3,4,5] x, float[2,21,5] w, float[2,21,7] wr, float[2,42] wb, int32[3] n) => (y, yh) {
         y, yh = GRU<hidden_size=7, direction="bidirectional", linear_before_reset=1, layout=1>(x, w, wr, wb, n) })"},
      {"gru", R"((float[4,3,5] x, float[1,21,5] w, float[1,21,7] wr, float[1,42] wb, float[1,3,7] h) => (y) {
         y = GRU<hidden_size=7>(x, w, wr, wb, , h) })"},
      {"rnn", R"((float[3,4,5] x, float[2,7,5] w, float[2,7,7] wr, float[2,14] wb) => (y) {
         y = RNN<hidden_size=7, direction="bidirectional", activations=["Tanh", "Relu"], layout=1>(x, w, wr, wb) })"},
      {"reference:LSTM",
       "(float[2,1,5] x, float[1,8,5] w, float[1,8,2] wr) => (y) { y = LSTM<hidden_size=2, clip=0.5>(x, w, "
       "wr) }"},
  });
  CheckWithElement(
      "(float[3,2,5] x, float[1,8,5] w, float[1,8,2] wr) => (y) { y = LSTM<hidden_size=2>(x, w, wr) }", 12,
      {NAN, INFINITY, -1e30});
}

TEST_CASE("a sequence longer than the input is an error") {
  const Model model =
      ModelOf("(int32[1] n, float[3,1,2] x, float[1,2,2] w) => (y) { y = RNN<hidden_size=2>(x, w, w, , n) }");
  std::vector<Datum> inputs = SampleInputs(model);
  inputs[0].tensor.SetInt(0, 4);
  CHECK_THROWS_WITH_AS(Plan(model, inputs).Run(inputs), doctest::Contains("length of 4"), Error);
}

}  // namespace
}  // namespace graphweld
