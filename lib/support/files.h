// Reading files without copying them, and writing files that appear whole or not at all.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "support/error.h"
#include "support/tensor.h"

namespace graphweld {

// The bytes of a file, read-only. They stay valid when the file is replaced or removed.
class MappedFile : public ByteSource {
 public:
  // A pipe is read to its end. Throws kInput, naming the file.
  static std::shared_ptr<const MappedFile> Open(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() override;

  std::string_view text() const { return content_; }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(content_)); }
  void Release(std::span<const std::byte> part) const override;

 private:
  MappedFile() = default;

  std::string_view content_;
  std::string piped_;
  bool mapped_ = false;
};

// Calls `work`, and puts the path before the message of an Error that it throws.
template <typename Work>
auto NamingFile(const std::string& path, const Work& work) {
  try {
    return work();
  } catch (const Error& error) {
    Fail(error.kind(), path, ": ", error.what());
  }
}

// UTF-8 text without its byte order mark. Throws kInput, naming the file.
std::string ReadTextFile(const std::string& path);
// The same for bytes in memory; the error does not name a file.
std::string_view Utf8Text(std::string_view bytes);

// In lower case, with the dot: ".onnx". Empty when there is none.
std::string ExtensionOf(const std::string& path);

// A file that takes its name only on Commit. Until then an earlier file of that name is untouched, whatever
// happens to the process. A device or a pipe is written directly. Every method throws kOutput.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);  // Its folder must exist.
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void Write(std::string_view bytes);
  void Write(const Tensor& tensor);  // Its bytes, giving back the pages of a view as they go out.
  int64_t size() const { return size_; }
  // After this, Commit needs no more room on the disk than a name.
  void Flush();
  void Commit();

 private:
  void WriteThrough(std::string_view bytes);
  void Check(bool succeeded) const;

  std::string path_;
  std::string temporary_;  // Empty while the file has no name.
  std::string buffer_;
  int descriptor_ = -1;
  bool direct_ = false;
  int64_t size_ = 0;
};

// Through an AtomicFile.
void WriteFile(const std::string& path, std::string_view content);
// With its parents; it may exist. Throws kOutput.
void CreateFolder(const std::string& path);

}  // namespace graphweld
