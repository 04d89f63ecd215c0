// The corners of the reference evaluation that ONNX's node tests leave out.
#include <doctest/doctest.h>

#include "formats/model_file.h"
#include "ops/reference/interpreter.h"
#include "support/error.h"

namespace graphweld {
namespace {

// The elements of y, or the error's message.
std::string Result(const char* constants, const char* nodes) {
  try {
    const Model model = ParseModelText(
        StrCat("<ir_version: 10, opset_import: [\"\" : 23]> g () => (y) <", constants, "> {", nodes, "}"));
    const Tensor y = EvaluateModel(model, {})[0].tensor;
    std::vector<std::string> elements;
    for (int64_t i = 0; i < y.size(); ++i)
      elements.push_back(IsFloat(y.type()) ? StrCat(y.DoubleAt(i)) : StrCat(y.IntAt(i)));
    return Join(elements, " ");
  } catch (const Error& error) {
    CHECK(error.kind() != ErrorKind::kInternal);
    return error.what();
  }
}

TEST_CASE("integers wrap, truncate and keep all 64 bits") {
  CHECK(Result("int8[2] a = {127, -128}, int8 b = {1}", "y = Add(a, b)") == "-128 -127");
  CHECK(Result("int32[2] a = {-7, 7}, int32 b = {2}", "y = Div(a, b)") == "-3 3");
  CHECK(Result("int32[2] a = {-7, 7}, int32 b = {-2}", "y = Mod(a, b)") == "-1 -1");
  CHECK(Result("int64 a = {9007199254740992}, int64 b = {1}", "y = Add(a, b)") == "9007199254740993");
  CHECK(Result("int64[1,1] a = {9007199254740993}, int64[1,1] b = {1}", "y = MatMul(a, b)") ==
        "9007199254740993");
  CHECK(Result("uint64 a = {18446744073709551615}, uint64 b = {1}", "y = Greater(a, b)") == "1");
  CHECK(Result("int64[2] a = {9007199254740992, 9007199254740993}", "y = ArgMax(a)") == "1");
  CHECK(Result("float[3] a = {-1.9, 1.9, 1e20}", "y = Cast<to = 6>(a)") == "-1 1 2147483647");
}

TEST_CASE("floats round once, and sums do not lose small terms") {
  CHECK(Result("float[2] a = {2049, 70000}", "y = Cast<to = 10>(a)") == "2048 inf");
  CHECK(Result("float[3] a = {1e8, 1, -1e8}", "y = ReduceSum(a)") == "1");
  CHECK(Result("float[2] a = {1000, 1000}", "y = Softmax(a)") == "0.5 0.5");
  CHECK(Result("float[2] a = {-1000, 1000}", "y = Softplus(a)") == "0 1000");
  CHECK(Result("float[3] a = {0.5, 1.5, 2.5}", "y = Round(a)") == "0 2 2");
}

TEST_CASE("NaN passes through clamps") {
  for (const char* node :
       {"y = Relu(a)", "y = Max(b, a)", "y = Min(a, b)", "y = Clip(a, b, b)", "y = ReduceMax(a)"}) {
    CHECK(Result("float[1] a = {nan}, float b = {1}", node) == "nan");
  }
}

TEST_CASE("empty tensors") {
  CHECK(Result("float[0] a = {}", "y = ReduceSum(a)") == "0");
  CHECK(Result("float[0] a = {}", "y = ReduceMax(a)") == "-inf");
  CHECK(Result("float[2,0] a = {}, float[0,1] b = {}", "y = MatMul(a, b)") == "0 0");
  CHECK(Result("float[0] a = {}, float[1] b = {3}", "y = Concat<axis = 0>(a, b)") == "3");
}

TEST_CASE("bad operands are errors that name the operator") {
  const auto refuses = [](const char* constants, const char* node, const char* op) {
    const std::string message = Result(constants, node);
    INFO(message);
    CHECK(message.starts_with(op));
  };
  refuses("int32 a = {1}, int32 b = {0}", "y = Div(a, b)", "Div");
  refuses("float[2] a = {1, 2}, int64 i = {2}", "y = Gather(a, i)", "Gather");
  refuses("float[2] a = {1, 2}, int64[1] i = {-3}", "y = GatherElements(a, i)", "GatherElements");
  refuses("float[2] a = {1, 2}, int64[1,1] i = {5}, float[1] u = {0}", "y = ScatterND(a, i, u)", "ScatterND");
  refuses("float[2] a = {1, 2}, int64[1] k = {3}", "y, i = TopK(a, k)", "TopK");
  refuses("float[2] a = {1, 2}, int64[1] t = {3}", "y = Reshape(a, t)", "Reshape");
  refuses("float[1,1,0] a = {}, float[1,1,1] w = {1}", "y = Conv(a, w)", "Conv");
  refuses("float[1,1] a = {1}, float[2] c = {1, 2}", "y = Gemm<beta = 0.0>(a, a, c)", "Gemm");
  refuses("int64 a = {0}, int64 b = {5}", "y = Range(a, b, a)", "Range");
  refuses("int64[3] s = {100000, 100000, 100000}", "y = ConstantOfShape(s)", "ConstantOfShape");
}

}  // namespace
}  // namespace graphweld
