// Where a path leads, and content that waits to go there. A FileTransaction makes and commits these.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>

#include "support/files.h"
#include "support/tensor.h"

namespace graphweld {

// As a destination, this one may lose its reader without an error, as it does under `head`.
inline constexpr const char* kStandardOutput = "/proc/self/fd/1";
// Whether what is written to `path` would mix with what is printed.
bool IsStandardOutput(const std::string& path);

struct Destination {
  // Follows links, also to a file that does not exist yet. Throws kOutput.
  static Destination Of(const std::string& path, bool follows_last_link = true);

  std::string path;        // As it was given, for messages.
  std::string real;        // Absolute, and without links.
  bool is_stream = false;  // A pipe, a device or an open descriptor: written into, never replaced.
  int descriptor = -1;     // For /dev/stdout, /dev/fd/N and links to them.
};

// Throws kOutput with errno's text.
void RequireWritten(bool succeeded, const std::string& path);
// An unused hidden name in the folder of `path`.
std::string TemporaryBeside(const std::string& path);

// A file without a name in the destination's folder or, for a stream, bytes in memory. Nothing is left of it
// when it is destroyed. Every method throws kOutput.
class StagedFile {
 public:
  explicit StagedFile(Destination destination);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  void Write(std::string_view bytes);
  void Write(const Tensor& tensor);  // Its bytes, giving back the pages of a view as they go out.
  int64_t size() const { return size_; }
  const Destination& destination() const { return destination_; }

  // After this, the file needs no more room on the disk than a name.
  void Flush();
  std::shared_ptr<const MappedFile> ReadBack();  // Not for a stream.
  // Ends the writing, and returns a temporary name from which the file can be renamed. Not for a stream.
  const std::string& Close();
  // Only for a stream. A pipe's reader sees its end when this object is destroyed.
  void Send();

 private:
  void WriteThrough(std::string_view bytes);

  Destination destination_;
  std::string temporary_;  // Empty while the file has no name.
  std::string buffer_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace graphweld
