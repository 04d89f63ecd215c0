// Reading files without copying them. Writing is in support/file_transaction.h.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "support/error.h"
#include "support/mapping_guard.h"
#include "support/tensor.h"

namespace graphweld {

// Which file a path leads to, and which version of it.
struct FileStamp {
  static std::optional<FileStamp> Of(const std::string& path);  // Follows links. Nothing if there is no file.
  bool IsSameFile(const FileStamp& other) const { return device == other.device && inode == other.inode; }
  bool operator==(const FileStamp&) const = default;

  uint64_t device = 0, inode = 0;
  int64_t size = 0, modified_ns = 0, changed_ns = 0;
  bool is_regular = false;
};

// The bytes of a file, read-only. They stay valid when the file is replaced or removed, but not when it is
// rewritten in place; a FileTransaction notices that.
class MappedFile : public ByteSource {
 public:
  // Opens an input of this thread's FileTransaction, if it has one. A pipe is read to its end, once for each
  // transaction. Throws kInput, naming the file.
  static std::shared_ptr<const MappedFile> Open(const std::string& path);
  // The same for a file that is no input: the job may replace it, and others may change it.
  static std::shared_ptr<const MappedFile> Peek(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile() override;

  std::string_view text() const { return content_; }
  std::span<const std::byte> bytes() const { return std::as_bytes(std::span(content_)); }
  const FileStamp& stamp() const { return stamp_; }  // From before the first byte was read.
  const FaultFlag& faulted() const { return faulted_; }
  void Release(std::span<const std::byte> part) const override;

 private:
  MappedFile() = default;

  std::string_view content_;
  std::string piped_;
  FileStamp stamp_;
  FaultFlag faulted_;  // Null unless the content is mapped.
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

// An input's UTF-8 text without its byte order mark. Throws kInput, naming the file.
std::string ReadTextFile(const std::string& path);
// The same for bytes in memory; the error does not name a file.
std::string_view Utf8Text(std::string_view bytes);

// In lower case, with the dot: ".onnx". Empty when there is none.
std::string ExtensionOf(const std::string& path);
std::string FolderOf(const std::string& path);  // "." for a bare name.
bool NameIsTaken(const std::string& path);      // By anything, even a link that leads nowhere.

// One file in a FileTransaction of its own. Throws kOutput.
void WriteFile(const std::string& path, std::string_view content);
// With its parents; it may exist. Throws kOutput.
void CreateFolder(const std::string& path);

}  // namespace graphweld
