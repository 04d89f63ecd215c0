// The readers on damaged input, in process so that the sanitizers see them. tests/end_to_end checks their
// messages.
#include <doctest/doctest.h>
#include <unistd.h>

#include <filesystem>
#include <functional>
#include <random>

#include "formats/model_file.h"
#include "formats/numpy.h"
#include "formats/wire.h"
#include "support/error.h"
#include "support/files.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

struct Scratch {
  Scratch() { fs::create_directories(folder); }
  ~Scratch() { fs::remove_all(folder); }
  std::string operator/(const std::string& name) const { return folder / name; }
  fs::path folder = fs::temp_directory_path() / StrCat("graphweld-formats-", getpid());
};

// With a subgraph, and a tensor large enough to be mapped and not copied.
Model Sample() {
  return ParseModelText(StrCat(R"(<ir_version: 10, opset_import: ["" : 18]>
    g (float[n,300] x, bool c) => (float[n,300] y) <float[300] w = {)",
                               Join(std::vector<std::string>(300, "0.1"), ","), R"(}> {
      y = If(c) <then_branch = t () => (float[n,300] a) { a = Add(x, w) },
                 else_branch = e () => (float[n,300] b) { b = LeakyRelu<alpha = 0.3>(x) }>
    })"));
}

std::string BytesOf(const std::string& path) { return std::string(MappedFile::Open(path)->text()); }

// Returns whether `read` refused its input.
bool Refuses(const std::function<void()>& read) {
  try {
    read();
    return false;
  } catch (const Error& error) {
    CHECK_MESSAGE(error.kind() != ErrorKind::kInternal, std::string(error.what()));
    return true;
  }
}

TEST_CASE("every format gives the model back") {
  const Scratch scratch;
  for (const char* name : {"m.onnx", "m.onnxtxt", "m.json", "m.onnxjson"}) {
    for (const bool external_data : {false, true}) {
      SaveModel(Sample(), scratch / name, {external_data});
      CHECK(ModelText(LoadModel(scratch / name)) == ModelText(Sample()));
    }
  }
}

TEST_CASE("indices do not change with the bytes that they were read from") {
  std::vector<int64_t> stored(256, 3);
  const Tensor indices = PayloadOf(ElementType::kInt64, {256}, std::as_bytes(std::span(stored)), nullptr);
  const Tensor weights = PayloadOf(ElementType::kFloat64, {256}, std::as_bytes(std::span(stored)), nullptr);
  stored[0] = 0;
  CHECK(indices.IntAt(0) == 3);
  CHECK(weights.DoubleAt(0) == 0);
}

TEST_CASE("a damaged model is read or refused") {
  const Scratch scratch;
  std::mt19937 random(1);
  for (const std::string name : {"m.onnx", "m.onnxtxt", "m.json"}) {
    SaveModel(Sample(), scratch / name);
    const std::string whole = BytesOf(scratch / name);
    int refusals = 0;
    for (int round = 0; round < 400; ++round) {
      std::string damaged = whole;
      const size_t at = random() % whole.size();
      round % 2 == 0 ? void(damaged[at] = static_cast<char>(random()))
                     : void(damaged.erase(at, random() % 9));
      WriteFile(scratch / name, damaged);
      refusals += Refuses([&] { LoadModel(scratch / name); });
    }
    CHECK(refusals > 100);
  }
}

std::string NumpyFile(const std::string& header, std::string_view data) {
  return StrCat("\x93NUMPY\1", '\0', static_cast<char>(header.size()), '\0', header, data);
}

TEST_CASE("NumPy arrays come in either order of bytes and of axes") {
  const Tensor columns =
      ParseNumpy(NumpyFile("{'descr': '|u1', 'fortran_order': True, 'shape': (2, 3)}", "\1\2\3\4\5\6"));
  CHECK(ListText(columns.ToInts()) == "[1,3,5,2,4,6]");
  CHECK(ParseNumpy(NumpyFile("{'descr': '>i2', 'fortran_order': False, 'shape': ()}", "\1\2")).IntAt(0) ==
        258);
  CHECK(ParseNumpy(NumpyFile("{'descr': '<f4', 'fortran_order': False, 'shape': (0, 3)}", "")).dims() ==
        Dims{0, 3});
}

TEST_CASE("a NumPy array that is cut short, or is no array of numbers, is refused") {
  const Tensor tensor = Tensor::Int64s({1, 2, 3});
  const std::string whole =
      NumpyHeader(tensor).append(reinterpret_cast<const char*>(tensor.bytes().data()), 24);
  CHECK(ParseNumpy(whole) == tensor);
  for (size_t size = 0; size < whole.size(); ++size)
    CHECK(Refuses([&] { ParseNumpy(whole.substr(0, size)); }));
  for (const char* fields :
       {"'descr': '|O', 'shape': (1,)", "'descr': '|u1', 'shape': (-1,)", "'descr': '|u1', 'shape': (1",
        "'descr': '|u1', 'shape': (4294967296, 4294967296)", "'descr': '|u1'"}) {
    CHECK(Refuses([&] { ParseNumpy(NumpyFile(StrCat("{'fortran_order': False, ", fields, "}"), "\1")); }));
  }
}

}  // namespace
}  // namespace graphweld
