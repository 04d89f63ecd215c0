#include <doctest/doctest.h>

#include <cmath>
#include <filesystem>
#include <limits>

#include "support/file_transaction.h"
#include "support/files.h"
#include "support/integers.h"
#include "support/json.h"
#include "support/tensor.h"

namespace graphweld {
namespace {

using enum ElementType;
namespace fs = std::filesystem;

struct Scratch {
  Scratch() : folder((fs::temp_directory_path() / "graphweld-XXXXXX").string()) {
    REQUIRE(mkdtemp(folder.data()));
  }
  ~Scratch() { fs::remove_all(folder); }
  std::string folder;
};

TEST_CASE("every 16-bit float survives widening and narrowing") {
  int wrong = 0;
  for (int bits = 0; bits < 1 << 16; ++bits) {
    const float half = Float16ToFloat(bits), brain = Bfloat16ToFloat(bits);
    wrong += std::isnan(half) ? !std::isnan(Float16ToFloat(ToFloat16(half))) : ToFloat16(half) != bits;
    wrong += std::isnan(brain) ? !std::isnan(Bfloat16ToFloat(ToBfloat16(brain))) : ToBfloat16(brain) != bits;
  }
  CHECK(wrong == 0);
}

TEST_CASE("narrowing rounds once, to nearest even") {
  CHECK(Float16ToFloat(ToFloat16(2049)) == 2048);
  CHECK(Float16ToFloat(ToFloat16(2051)) == 2052);
  CHECK(Float16ToFloat(ToFloat16(2049 + 1e-9)) == 2050);  // Through float32 it would be a tie.
  CHECK(Float16ToFloat(ToFloat16(65519)) == 65504);
  CHECK(std::isinf(Float16ToFloat(ToFloat16(65520))));
  CHECK(Float16ToFloat(ToFloat16(0x1.8p-25)) == 0x1p-24);
}

TEST_CASE("floats truncate and saturate to integers, and integers wrap") {
  const double floats[] = {-1.9, 300, -300, std::nan("")};
  CHECK(Tensor::FromDoubles(kInt8, {4}, floats).ToInts() == Dims{-1, 127, -128, 0});
  CHECK(Tensor::FromInts(kUint8, {2}, Dims{257, -1}).ToInts() == Dims{1, 255});
  CHECK(Tensor::Int64s({INT64_MAX}).IntAt(0) == INT64_MAX);
}

TEST_CASE("tensors are equal by their bytes, and a view may be unaligned") {
  CHECK(Tensor::Scalar(kFloat32, 0.0) != Tensor::Scalar(kFloat32, -0.0));
  CHECK(Tensor::Scalar(kFloat32, std::nan("")) == Tensor::Scalar(kFloat32, std::nan("")));
  alignas(8) const std::byte bytes[9] = {std::byte{9}, std::byte{7}};
  const Tensor view = Tensor::View(kInt64, {1}, std::span(bytes).subspan(1), nullptr);
  CHECK(view.values<int64_t>()[0] == 7);
  CHECK(view == Tensor::Int64s({7}));
  CHECK_THROWS_AS(Tensor::View(kInt64, {1}, bytes, nullptr), Error);
}

TEST_CASE("impossible sizes are refused") {
  CHECK_THROWS_AS(Tensor(kFloat32, {-1}), Error);
  CHECK_THROWS_AS(Tensor(kFloat32, {1 << 30, 1 << 30}), Error);
  CHECK_THROWS_AS(CheckedMultiply(INT64_MAX / 2, 3), Error);
}

TEST_CASE("a file changes only on commit, and a mapping keeps the old content") {
  const Scratch scratch;
  const std::string path = scratch.folder + "/file";
  WriteFile(path, "old");
  const auto mapped = MappedFile::Open(path);
  {
    FileTransaction abandoned;
    abandoned.Write(path, std::string(1 << 20, 'x'));
  }
  CHECK(ReadTextFile(path) == "old");
  WriteFile(path, "\xEF\xBB\xBFnew");
  CHECK(ReadTextFile(path) == "new");
  CHECK(mapped->text() == "old");
  CHECK(std::distance(fs::directory_iterator(scratch.folder), {}) == 1);
}

TEST_CASE("JSON errors give the line or the path") {
  CHECK_THROWS_WITH(Json::Parse("{\n\"a\" 1}"), doctest::Contains("line 2"));
  CHECK_THROWS_WITH(Json::Parse(R"({"a": {"b": 1, "b": 2}})"), doctest::Contains("twice"));
  CHECK_THROWS_WITH(Json::Parse(R"({"a": [1, "x"]})")->At("a").Items()[1].Number(),
                    doctest::Contains("a[1]"));
  CHECK_THROWS_WITH(Json::Parse(R"({"v": 2})")->RequireVersion("v", 1), doctest::Contains("newer"));
  CHECK(Json::Parse("9007199254740993")->Integer() == 9007199254740993);
  CHECK(ValidUtf8("a\xFF") == "a\xEF\xBF\xBD");
}

TEST_CASE("only a near name is suggested") {
  const std::vector<std::string> names = {"verify", "inspect"};
  CHECK(NearestName("inpsect", names) == "inspect");
  CHECK(NearestName("quantize", names).empty());
}

}  // namespace
}  // namespace graphweld
