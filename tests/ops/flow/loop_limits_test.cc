#include "ops/flow/loop_limits.h"

#include <doctest/doctest.h>

#include "formats/model_file.h"
#include "ops/reference/interpreter.h"
#include "support/error.h"

namespace graphweld {
namespace {

// Counts the iterations of a Loop. `condition` computes `more` from the count `next` or the old condition.
std::string CountedIterations(int64_t trips, const char* condition) {
  const Model model = ParseModelText(
      StrCat("<ir_version: 10, opset_import: [\"\" : 23]> g () => (y) <int64 trips = {", trips,
             "}, int64 zero = {0}, int64 one = {1}, int64 few = {200}, int64 many = {1000}> { y = "
             "Loop(trips, \"\", zero)"
             "<body = b (int64 i, bool old, int64 n) => (bool more, int64 next) { next = Add(n, one) more = ",
             condition, " }> }"));
  try {
    return StrCat(EvaluateModel(model, {})[0].tensor.IntAt(0));
  } catch (const Error& error) {
    CHECK(error.kind() == ErrorKind::kLimit);
    return error.what();
  }
}

TEST_CASE("a loop that is certain to pass the limit is refused before it starts") {
  CHECK(CountedIterations(kMaxIterations + 1, "Identity(old)") ==
        "Loop: it would not end within 1000000 iterations");
  CHECK(CountedIterations(INT64_MAX, "Less(next, many)") == "1000");
}

TEST_CASE("a budget ends only a loop that is long and has no usable trip count") {
  {
    const LoopBudget spent(std::chrono::seconds(0));
    CHECK(CountedIterations(INT64_MAX, "Less(next, many)") == "Loop: it has not ended after 0 s of CPU time");
    CHECK(CountedIterations(INT64_MAX, "Less(next, few)") == "200");
    CHECK(CountedIterations(5000, "Less(next, many)") == "1000");
  }
  CHECK(CountedIterations(INT64_MAX, "Less(next, many)") == "1000");
}

TEST_CASE("nested loops share the limit on iterations") {
  RunningLoop outer(2, /*may_stop_early=*/false);
  outer.BeginIteration();
  {
    RunningLoop inner(kMaxIterations, /*may_stop_early=*/true);
    for (int64_t i = 1; i < kMaxIterations; ++i) inner.BeginIteration();
  }
  CHECK_THROWS_WITH(outer.BeginIteration(), "it has not ended after 1000000 iterations");
}

}  // namespace
}  // namespace graphweld
