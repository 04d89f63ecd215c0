#include "support/tensor.h"

#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <mutex>

#include "support/error.h"
#include "support/huge_pages.h"
#include "support/integers.h"

namespace graphweld {
namespace {

constexpr size_t kAlignment = 64;
// A pass over a mapped tensor releases its pages after each piece of this size.
constexpr size_t kPieceBytes = size_t{4} << 20;

using Allocation = std::unique_ptr<void, void (*)(void*)>;

// calloc, because it leaves the pages of a large block untouched.
std::span<std::byte> AllocateZeros(int64_t bytes, Allocation& allocation) {
  if (bytes <= kMaxAllocationBytes) allocation.reset(std::calloc(bytes + kAlignment, 1));
  if (!allocation) Fail(ErrorKind::kLimit, "a tensor of ", bytes, " bytes is too large to hold in memory");
  auto* start = static_cast<std::byte*>(allocation.get());
  AdviseHugePages(start, bytes);
  return {start + (-reinterpret_cast<uintptr_t>(start) & (kAlignment - 1)), static_cast<size_t>(bytes)};
}

int64_t CountElements(std::span<const int64_t> dims) {
  if (dims.size() > kMaxRank)
    Fail(ErrorKind::kLimit, "rank ", dims.size(), " is past the limit of ", kMaxRank);
  if (std::ranges::any_of(dims, [](int64_t dim) { return dim < 0; })) {
    Fail(ErrorKind::kInput, "the shape ", ListText(dims), " has a negative dimension");
  }
  return std::ranges::count(dims, 0) ? 0 : CheckedProduct(dims);
}

}  // namespace

struct Tensor::Storage {
  std::span<const std::byte> bytes;
  std::vector<std::string> strings;
  std::shared_ptr<const ByteSource> source;
  std::span<std::byte> owned;  // The bytes themselves, or the aligned copy of a view.
  Allocation allocation{nullptr, std::free};
  std::once_flag copied;
};

int64_t ByteSizeOf(ElementType type, std::span<const int64_t> dims) {
  const int64_t count = CountElements(dims);
  const int bits = BitsOf(type);
  return bits % 8 ? CeilDiv(count, 8 / bits) : CheckedMultiply(count, bits / 8);
}

constinit const Tensor::Header Tensor::kNoTensor{ElementType::kUnknown};

void Tensor::SetHeader(ElementType type, Dims dims, std::shared_ptr<Storage> storage) {
  const int64_t size = CountElements(dims);
  header_ = std::make_shared<const Header>(Header{type, std::move(dims), size, std::move(storage)});
}

Tensor::Tensor(ElementType type, Dims dims) {
  SetHeader(type, std::move(dims), std::make_shared<Storage>());
  if (type == ElementType::kString) Fail(ErrorKind::kUnsupported, "there is no kernel for string tensors");
  storage()->bytes = storage()->owned = AllocateZeros(ByteSizeOf(type, this->dims()), storage()->allocation);
}

Tensor Tensor::View(ElementType type, Dims dims, std::span<const std::byte> bytes,
                    std::shared_ptr<const ByteSource> source) {
  if (const int64_t needed = ByteSizeOf(type, dims); needed != std::ssize(bytes)) {
    Fail(ErrorKind::kInput, NameOf(type), ListText(dims), " needs ", needed, " bytes of data, but has ",
         bytes.size());
  }
  Tensor tensor;
  tensor.SetHeader(type, std::move(dims), std::make_shared<Storage>());
  tensor.storage()->bytes = bytes;
  tensor.storage()->source = std::move(source);
  return tensor;
}

Tensor Tensor::Strings(Dims dims, std::vector<std::string> strings) {
  Tensor tensor = View(ElementType::kString, std::move(dims), {}, nullptr);
  Require(tensor.size() == std::ssize(strings), "a tensor of ", tensor.size(), " strings holds ",
          strings.size());
  tensor.storage()->strings = std::move(strings);
  return tensor;
}

int64_t Tensor::byte_size() const {
  int64_t total = std::ssize(bytes());
  for (const std::string& text : strings()) total += std::ssize(text);
  return total;
}

std::span<const std::byte> Tensor::bytes() const {
  return storage() ? storage()->bytes : std::span<const std::byte>();
}

std::span<std::byte> Tensor::mutable_bytes() {
  Ensure(storage() && storage()->owned.data() == storage()->bytes.data(),
         "a view of a file cannot be written");
  return storage()->owned;
}

const std::vector<std::string>& Tensor::strings() const {
  static const std::vector<std::string> kNone;
  return storage() ? storage()->strings : kNone;
}

const void* Tensor::AlignedData(size_t element_size) const {
  if (!header_) return nullptr;
  if (BitsOf(type()) != 8 * element_size) {
    Fail(ErrorKind::kUnsupported, "there is no kernel for ", NameOf(type()), " here");
  }
  Storage& storage = *header().storage;
  if (reinterpret_cast<uintptr_t>(storage.bytes.data()) % element_size == 0) return storage.bytes.data();
  std::call_once(storage.copied, [&] {
    storage.owned = AllocateZeros(std::ssize(storage.bytes), storage.allocation);
    for (size_t at = 0; at < storage.bytes.size(); at += kPieceBytes) {
      const auto piece = storage.bytes.subspan(at, std::min(kPieceBytes, storage.bytes.size() - at));
      std::memcpy(storage.owned.data() + at, piece.data(), piece.size());
      ReleasePages(piece);
    }
  });
  return storage.owned.data();
}

void Tensor::ReleasePages() const { ReleasePages(bytes()); }

void Tensor::ReleasePages(std::span<const std::byte> part) const {
  if (storage() && storage()->source) storage()->source->Release(part);
}

Tensor Tensor::Reshaped(Dims dims) const {
  if (CountElements(dims) != size()) {
    Fail(ErrorKind::kInput, "a tensor of shape ", ListText(this->dims()), " cannot take the shape ",
         ListText(dims));
  }
  Tensor tensor;
  tensor.SetHeader(type(), std::move(dims), header().storage);
  return tensor;
}

bool Tensor::operator==(const Tensor& other) const {
  if (type() != other.type() || dims() != other.dims() || strings() != other.strings()) return false;
  const auto ours = bytes(), theirs = other.bytes();
  if (ours.data() == theirs.data()) return true;
  for (size_t at = 0; at < ours.size(); at += kPieceBytes) {
    const size_t length = std::min(kPieceBytes, ours.size() - at);
    const bool same = std::memcmp(ours.data() + at, theirs.data() + at, length) == 0;
    if (ours.size() > kPieceBytes) {
      ReleasePages(ours.subspan(at, length));
      other.ReleasePages(theirs.subspan(at, length));
    }
    if (!same) return false;
  }
  return true;
}

uint64_t Tensor::Hash() const {
  const auto data = bytes();
  const size_t end_bytes = std::min<size_t>(data.size(), 256);
  uint64_t hash =
      XXH3_64bits_withSeed(dims().data(), dims().size() * sizeof(int64_t), static_cast<uint64_t>(type()));
  hash = XXH3_64bits_withSeed(data.data(), end_bytes, hash);
  if (data.size() > end_bytes) hash = XXH3_64bits_withSeed(data.last(end_bytes).data(), end_bytes, hash);
  for (const std::string& text : strings()) hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
  return hash;
}

}  // namespace graphweld
