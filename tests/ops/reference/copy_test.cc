#include "ops/reference/copy.h"

#include <doctest/doctest.h>

namespace graphweld {
namespace {

TEST_CASE("a large matrix is transposed across whole and partial tiles, at every element size") {
  const int64_t swap[] = {1, 0};
  for (ElementType type :
       {ElementType::kUint8, ElementType::kInt16, ElementType::kFloat32, ElementType::kInt64}) {
    for (const Dims& dims : {Dims{64, 128}, Dims{131, 70}, Dims{3, 65}, Dims{0, 64}}) {
      const int64_t rows = dims[0], columns = dims[1];
      std::vector<double> values(rows * columns), expected(rows * columns);
      for (int64_t i = 0; i < rows * columns; ++i)
        values[i] = expected[i % columns * rows + i / columns] = static_cast<double>(i % 251);
      CHECK(Transposed(Tensor::FromDoubles(type, dims, values), swap).ToDoubles() == expected);
    }
  }
}

}  // namespace
}  // namespace graphweld
