#include "report/figures.h"

#include <doctest/doctest.h>

#include "harness/rewrite_check.h"
#include "report/markup.h"
#include "report/rewrites.h"
#include "report/roofline.h"
#include "report/terminal.h"

namespace graphweld {
namespace {

GraphFigures FiguresOf(const std::string& text, const NamedShapes& shapes = {}) {
  const Model model = TestModel(text);
  GraphFigures figures = CountFigures(model);
  AtShapes(model, shapes, [&](const Model& shaped) { AddCosts(shaped, figures); });
  return figures;
}

TEST_CASE("FLOPs and live bytes are counted at the test shapes") {
  const GraphFigures figures = FiguresOf(
      "(float[N,4] x, float[4,8] w) => (float[N,8] y) { p = MatMul(x, w) v = Identity(p) y = Relu(v) }",
      {{"x", {10, 4}}});
  CHECK(figures.operations == 3);
  CHECK(figures.flops == 2 * 10 * 4 * 8 + 10 * 8);
  CHECK(figures.peak_activation_bytes == 2 * 10 * 8 * 4);
}

TEST_CASE("a figure that depends on the data is unknown") {
  const GraphFigures figures = FiguresOf("(float[4] x) => (int64[1,N] y) { i = NonZero(x) y = Abs(i) }");
  CHECK((!figures.flops && !figures.peak_activation_bytes));
  CHECK(!ShareSaved(figures.flops, 1));
  CHECK((ShareSaved(4, 1) == 0.75 && ShareSaved(4, 5) == 0));
}

TEST_CASE("sizes that are computed in floats are followed") {
  const GraphFigures figures =
      FiguresOf(R"((float[N] x) => (float[M] y) <float half = {0.5}, int64[1] zero = {0}> {
    s = Shape(x) f = Cast<to = 1>(s) h = Mul(f, half) c = Ceil(h) e = Cast<to = 7>(c) t = Slice(x, zero, e) y = Neg(t) })",
                {{"x", {1001}}});
  CHECK((figures.flops >= 501 && figures.flops < 510));
}

TEST_CASE("a fused chain is estimated to pass over memory once") {
  const Model model =
      TestModel("(float[1000000] x) => (float[1000000] y) { a = Neg(x) b = Abs(a) y = Relu(b) }");
  CHECK(*EstimateSeconds(model) / *EstimateFusedSeconds(model) == doctest::Approx(3));
}

TEST_CASE("each fused node lists its own origins, also after its region was rebuilt") {
  Model model =
      TestModel(R"((float[B,S,2] x) => (float[B,S,2] y) <float[2,2] w = {1, 2, 3, 4}, float[2] b = {5, 6}> {
    p0 = MatMul(x, w) s0 = Add(p0, b) t0 = Tanh(s0) p1 = MatMul(t0, w) s1 = Add(p1, b) t1 = Tanh(s1)
    p2 = MatMul(t1, w) s2 = Add(p2, b) t2 = Tanh(s2) p3 = MatMul(t2, w) s3 = Add(p3, b) t3 = Tanh(s3)
    p4 = MatMul(t3, w) s4 = Add(p4, b) t4 = Tanh(s4) p5 = MatMul(t4, w) y = Add(p5, b) })");
  Report report;
  AddRewrites(model, RunPipeline(model, DefaultPipeline(2)), report);
  CHECK(report.fused_operations == 12);
  for (const FusedNode& node : report.fused_nodes) {
    CHECK((node.op == "Gemm" && node.origin_ops == std::vector<std::string>{"MatMul", "Add"}));
  }
}

TEST_CASE("text stays text") {
  CHECK(XmlText("<a b='&'>\n") == "&#60;a b=&#39;&#38;&#39;&#62; ");
  CHECK(MarkdownCode("a|b") == "`a\\|b`");
  CHECK(MarkdownCode("`a``") == "``` `a`` ```");
  CHECK(Printable("\x1b[2J") == "?[2J");
}

}  // namespace
}  // namespace graphweld
