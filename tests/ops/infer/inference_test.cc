// What inference proves about the output y, and what it must leave open.
#include "ops/infer/inference.h"

#include <doctest/doctest.h>

#include "formats/model_file.h"
#include "graph/traversal.h"
#include "ops/schema/definition.h"
#include "support/error.h"

namespace graphweld {
namespace {

Model Parsed(const std::string& inputs, const std::string& constants, const std::string& nodes) {
  return ParseModelText(StrCat("<ir_version: 10, opset_import: [\"\" : 23, \"vendor\" : 1]> g (", inputs,
                               ") => (y) <", constants, "> {", nodes, "}"));
}

// The shape, and the elements where they are tracked. Anything with an unknown is "?".
std::string Described(const Type& type) {
  const auto list = [](const std::vector<Expr>& expressions) {
    std::vector<std::string> parts;
    for (const Expr& expression : expressions)
      parts.push_back(expression.HasUnknown() ? "?" : expression.ToString());
    return Join(parts, ",");
  };
  if (!type.shape) return "any";
  return StrCat("[", list(*type.shape), "]", type.elements ? " = " + list(*type.elements) : "");
}

struct Case {
  const char *inputs, *constants, *nodes, *expected;
};

void CheckCases(std::initializer_list<Case> cases) {
  for (const Case& one : cases) {
    INFO(std::string(one.nodes));
    const Model model = Parsed(one.inputs, one.constants, one.nodes);
    CHECK(Described(model.graph().outputs()[0]->type) == one.expected);
  }
}

TEST_CASE("dimensions are expressions") {
  CheckCases({
      {"float[B,S,8] x", "int64[2] t = {-1, 4}", "y = Reshape(x, t)", "[2*B*S,4]"},
      {"float[B,S,8] x", "int64[4] t = {0, 0, 2, -1}", "y = Reshape(x, t)", "[B,S,2,4]"},
      {"float[B,S] x, float[B,P] p", "", "y = Concat<axis = 1>(p, x)", "[B,P + S]"},
      {"float[B,S,8] x", "", "y = Flatten<axis = 2>(x)", "[B*S,8]"},
      {"float[B,1] x, float[S] z", "", "y = Add(x, z)", "[B,S]"},
      {"float[N] x", "int64[2] p = {1, 2}", "y = Pad(x, p)", "[N + 3]"},
      {"float[N] x", "int64[1] r = {3}", "y = Tile(x, r)", "[3*N]"},
      {"float[N] x", "int64[1] a = {1}, int64[1] b = {9223372036854775807}", "y = Slice(x, a, b)", "[N - 1]"},
      {"float[B,3,H,8] x, float[4,3,3,3] w", "", "y = Conv<pads = [1, 1, 1, 1], strides = [1, 2]>(x, w)",
       "[B,4,H,4]"},
      {"float[B,3,H,W] x", "float[4] s = {1, 1, 2, 2}", "y = Resize(x, , s)", "[B,3,2*H,2*W]"},
      {"float[B,1,S,8] q, float[2,8,T] k", "", "y = MatMul(q, k)", "[B,2,S,T]"},
      {"float[9,4] e, int64[B,S] i", "", "y = Gather(e, i)", "[B,S,4]"},
      {"float[B,S,4] a, float[4,T] b", "", "y = Einsum<equation = \"...k,kt->t...\">(a, b)", "[T,B,S]"},
      {"float[S,B,3] x, float[1,8,3] w, float[1,8,2] r", "", "y = LSTM<hidden_size = 2>(x, w, r)",
       "[S,1,B,2]"},
  });
}

TEST_CASE("the elements of shape tensors are tracked") {
  CheckCases({
      {"float[B,S,8] x", "", "y = Shape<start = -2>(x)", "[2] = S,8"},
      {"float[B,S,8] x", "", "s = Shape(x) y = ReduceProd<keepdims = 0>(s)", "[] = 8*B*S"},
      {"float[B,768] x", "int64[2] d = {1, 12}", "s = Shape(x) y = Div(s, d)", "[2] = B,64"},
      {"float[B,8] x", "int64 m = {-1}", "s = Shape(x) e = Equal(s, m) y = Where(e, m, s)", "[2] = B,8"},
      {"float[B,8] x", "", "s = Shape(x) n = Cast<to = 6>(s) y = Cast<to = 7>(n)", "[2] = B,8"},
      {"float[B,8] x", "", "s = Shape(x) y = Cast<to = 3>(s)", "[2] = ?,8"},
      {"float[S] x", "int64 a = {0}, int64 b = {1}", "n = Size(x) y = Range(a, n, b)", "[S]"},
      {"float[B,S] x", "", "s = Shape(x) y = ConstantOfShape(s)", "[B,S]"},
  });
}

TEST_CASE("what depends on data stays open") {
  CheckCases({
      {"float[B,3] x", "", "y = NonZero(x)", "[2,?]"},
      {"float[B,3] x", "", "y = Squeeze(x)", "any"},
      {"float[6] x, int64[2] t", "", "y = Reshape(x, t)", "[?,?]"},
      {"float[6] x", "", "y = vendor.Thing(x)", "any"},
      {"float[2,3] x, float[2,4] z, bool c", "",
       "y = If(c) <then_branch = t () => (a) { a = Neg(x) }, else_branch = e () => (b) { b = Neg(z) }>",
       "[2,?]"},
      {"float[2,3] x, int64 n", "",
       "y = Loop(n, , x) <body = b (int64 i, bool c, float[2,3] v) => (d, w) { d = Identity(c) w = "
       "Concat<axis = 0>(v, v) }>",
       "[?,3]"},
  });
}

TEST_CASE("a node that cannot run is named as such, and has no FLOPs") {
  for (const char* node :
       {"y = MatMul(x, x)", "y = Add(x, z)", "y = Concat<axis = 0>(x, z)", "y = Transpose<perm = [0, 0]>(x)",
        "y = Conv(x, z)", "y = Gemm(x, x)", "y = Einsum<equation = \"ab,ab->c\">(x, x)"}) {
    INFO(std::string(node));
    const Model model = Parsed("float[2,3] x, float[2,4] z", "", node);
    const Node& only = *SortedNodes(model.graph())[0];
    CHECK_THROWS_AS(OutputTypes(only), Error);
    CHECK(CountFlops(only).value_or(0) == 0);
  }
}

TEST_CASE("FLOPs are counted at static shapes only") {
  const auto flops = [](const char* inputs, const char* node) {
    const Model model = Parsed(inputs, "", node);
    return CountFlops(*SortedNodes(model.graph())[0]).value_or(-1);
  };
  CHECK(flops("float[2,3] x, float[3,5] w", "y = MatMul(x, w)") == 60);
  CHECK(flops("float[1,4,5,5] x, float[6,2,3,3] w", "y = Conv<group = 2>(x, w)") == 2 * 6 * 9 * 18);
  CHECK(flops("float[2,3] x", "y = Transpose(x)") == 0);
  CHECK(flops("float[N,3] x, float[3,5] w", "y = MatMul(x, w)") == -1);
}

}  // namespace
}  // namespace graphweld
