#include "formats/numpy.h"

#include <algorithm>
#include <charconv>
#include <cstring>

#include "support/error.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct NumpyType {
  std::string_view code;
  ElementType type;
};
constexpr NumpyType kTypes[] = {
    {"b1", ElementType::kBool},      {"i1", ElementType::kInt8},        {"u1", ElementType::kUint8},
    {"i2", ElementType::kInt16},     {"u2", ElementType::kUint16},      {"i4", ElementType::kInt32},
    {"u4", ElementType::kUint32},    {"i8", ElementType::kInt64},       {"u8", ElementType::kUint64},
    {"f2", ElementType::kFloat16},   {"f4", ElementType::kFloat32},     {"f8", ElementType::kFloat64},
    {"c8", ElementType::kComplex64}, {"c16", ElementType::kComplex128},
};

void SkipAny(std::string_view& text, std::string_view letters) {
  text.remove_prefix(std::min(text.find_first_not_of(letters), text.size()));
}

// The header is a Python dictionary. Gives the text from the key's value on.
std::string_view ValueOf(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  Require(at != std::string_view::npos, "the NumPy header has no '", key, "'");
  header.remove_prefix(at + key.size());
  SkipAny(header, "'\": ");
  return header;
}

Dims ParseShape(std::string_view text) {
  Require(text.starts_with('('), "the NumPy header has a malformed shape");
  Dims dims;
  for (SkipAny(text, "( "); !text.starts_with(')'); SkipAny(text, "L, ")) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), dims.emplace_back());
    Require(error == std::errc(), "the NumPy header has a malformed shape");
    text.remove_prefix(end - text.data());
  }
  return dims;
}

void SwapBytes(Tensor& tensor, std::string_view code) {
  const size_t width = SizeOf(tensor.type()) / (code.starts_with('c') ? 2 : 1);
  const std::span<std::byte> bytes = tensor.mutable_bytes();
  for (size_t at = 0; at < bytes.size(); at += width) std::ranges::reverse(bytes.subspan(at, width));
}

// In Fortran's order the first axis varies fastest.
void CopyFromColumnMajor(std::string_view data, Tensor& tensor) {
  const size_t width = SizeOf(tensor.type());
  for (int64_t index = 0; index < tensor.size(); ++index) {
    int64_t rest = index, source = 0;
    for (int axis = tensor.rank() - 1; axis >= 0; --axis) {
      source = source * tensor.dims()[axis] + rest % tensor.dims()[axis];
      rest /= tensor.dims()[axis];
    }
    std::memcpy(&tensor.mutable_bytes()[index * width], &data[source * width], width);
  }
}

}  // namespace

Tensor ParseNumpy(std::string_view bytes) {
  Require(!bytes.starts_with("PK"), "this is an .npz archive\nSave each array with numpy.save.");
  Require(bytes.starts_with(kMagic) && bytes.size() >= 12, "this is not a NumPy array");
  const size_t length_bytes = bytes[6] == 1 ? 2 : 4, start = 8 + length_bytes;
  uint32_t length = 0;
  std::memcpy(&length, &bytes[8], length_bytes);
  Require(length <= bytes.size() - start, "the file is truncated");
  const std::string_view header = bytes.substr(start, length), data = bytes.substr(start + length);

  std::string_view code = ValueOf(header, "descr");
  const bool big_endian = code.starts_with('>');
  SkipAny(code, "<>|=");
  code = code.substr(0, std::min<size_t>(code.find_first_of("'\""), 8));
  const auto* known = std::ranges::find(kTypes, code, &NumpyType::code);
  Require(known != std::end(kTypes), "the NumPy type '", code, "' is not a number or a bool");
  const Dims dims = ParseShape(ValueOf(header, "shape"));
  const int64_t needed = ByteSizeOf(known->type, dims);
  Require(needed == std::ssize(data), NameOf(known->type), ListText(dims), " needs ", needed,
          " bytes of data, but the file has ", data.size());

  Tensor tensor(known->type, dims);
  if (ValueOf(header, "fortran_order").starts_with("True")) {
    CopyFromColumnMajor(data, tensor);
  } else {
    std::memcpy(tensor.mutable_bytes().data(), data.data(), data.size());
  }
  if (big_endian) SwapBytes(tensor, code);
  return tensor;
}

bool NumpyCanHold(ElementType type) { return std::ranges::count(kTypes, type, &NumpyType::type) > 0; }

std::string NumpyHeader(const Tensor& tensor) {
  const auto* known = std::ranges::find(kTypes, tensor.type(), &NumpyType::type);
  if (known == std::end(kTypes)) Fail(ErrorKind::kOutput, "NumPy has no type for ", NameOf(tensor.type()));
  std::string header = StrCat("{'descr': '<", known->code, "', 'fortran_order': False, 'shape': (");
  for (int64_t dim : tensor.dims()) header += StrCat(dim, ", ");
  header += ")}";
  constexpr int64_t kPrefixBytes = 10, kDataAlignment = 64;
  header.resize(RoundUp(kPrefixBytes + std::ssize(header) + 1, kDataAlignment) - kPrefixBytes, ' ');
  header.back() = '\n';
  return StrCat(kMagic, '\1', '\0', static_cast<char>(header.size() & 0xFF),
                static_cast<char>(header.size() >> 8), header);
}

}  // namespace graphweld
