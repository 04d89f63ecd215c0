#include "formats/numpy_archive.h"

#include <google/protobuf/io/gzip_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include <cstring>
#include <limits>

#include "formats/numpy.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr std::string_view kDirectoryEnd = "PK\5\6", kDirectoryEntry = "PK\1\2", kLocalHeader = "PK\3\4";
constexpr uint64_t kMostArrayBytes = std::numeric_limits<int32_t>::max() - 64;
constexpr int kDeflate = 8;

std::string_view ArchivePart(std::string_view bytes, uint64_t at, uint64_t size) {
  Require(at <= bytes.size() && size <= bytes.size() - at, "the archive is truncated");
  return bytes.substr(at, size);
}

uint32_t ArchiveField(std::string_view bytes, uint64_t at, int size) {
  uint32_t field = 0;
  std::memcpy(&field, ArchivePart(bytes, at, size).data(), size);
  return field;
}

// ZIP and gzip hold the same stream and checksum, so in gzip's frame protobuf's reader unpacks and checks it.
std::string Inflated(const ArchivedArray& array) {
  const uint32_t trailer[] = {array.checksum, static_cast<uint32_t>(array.size)};
  const std::string framed = StrCat(std::string_view("\x1f\x8b\x08\0\0\0\0\0\0\xff", 10), array.stored,
                                    std::string_view(reinterpret_cast<const char*>(trailer), sizeof trailer));
  google::protobuf::io::ArrayInputStream source(framed.data(), static_cast<int>(framed.size()));
  google::protobuf::io::GzipInputStream stream(&source, google::protobuf::io::GzipInputStream::GZIP);
  std::string bytes;
  const void* piece = nullptr;
  for (int size = 0; bytes.size() <= array.size && stream.Next(&piece, &size);)
    bytes.append(static_cast<const char*>(piece), size);
  Require(bytes.size() == array.size && !stream.ZlibErrorMessage(), "its compressed data is damaged");
  return bytes;
}

}  // namespace

Tensor ArchivedArray::Unpack() const {
  try {
    return is_deflated ? ParseNumpy(Inflated(*this)) : ParseNumpy(stored);
  } catch (const Error& error) {
    Fail(error.kind(), "the array '", name, "': ", error.what());
  }
}

std::vector<ArchivedArray> ListNumpyArchive(std::string_view bytes) {
  const size_t end = bytes.rfind(kDirectoryEnd);
  Require(bytes.starts_with("PK"), "this is not an .npz archive");
  Require(end != std::string_view::npos, "the archive is truncated");
  Require(bytes.size() <= kMostArrayBytes, "an .npz archive may have at most 2 GiB");
  std::vector<ArchivedArray> arrays(ArchiveField(bytes, end + 10, 2));
  uint64_t entry = ArchiveField(bytes, end + 16, 4);
  for (ArchivedArray& array : arrays) {
    Require(ArchivePart(bytes, entry, 4) == kDirectoryEntry, "the archive's directory is damaged");
    const uint32_t method = ArchiveField(bytes, entry + 10, 2),
                   name_size = ArchiveField(bytes, entry + 28, 2);
    array.name = ArchivePart(bytes, entry + 46, name_size);
    if (array.name.ends_with(".npy")) array.name.resize(name_size - 4);
    Require(method == 0 || method == kDeflate, "the array '", array.name,
            "' is not compressed as NumPy does it");
    array.is_deflated = method == kDeflate;
    array.checksum = ArchiveField(bytes, entry + 16, 4);
    array.size = ArchiveField(bytes, entry + 24, 4);
    Require(array.size <= kMostArrayBytes, "the array '", array.name, "' has more than 2 GiB");

    const uint64_t header = ArchiveField(bytes, entry + 42, 4);
    Require(ArchivePart(bytes, header, 4) == kLocalHeader, "the archive's directory is damaged");
    const uint64_t data =
        header + 30 + ArchiveField(bytes, header + 26, 2) + ArchiveField(bytes, header + 28, 2);
    array.stored = ArchivePart(bytes, data, ArchiveField(bytes, entry + 20, 4));
    entry += 46 + name_size + ArchiveField(bytes, entry + 30, 2) + ArchiveField(bytes, entry + 32, 2);
  }
  return arrays;
}

}  // namespace graphweld
