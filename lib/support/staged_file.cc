#include "support/staged_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <charconv>
#include <cstring>
#include <filesystem>
#include <random>
#include <utility>

#include "support/error.h"

namespace graphweld {
namespace {

namespace fs = std::filesystem;

constexpr size_t kBufferBytes = size_t{256} << 10;
constexpr size_t kStreamedBytes = size_t{4} << 20;  // How much of a view is resident while it is written.
constexpr int kMaxLinks = 40;                       // The kernel's limit for one path.

[[noreturn]] void FailToWrite(const std::string& path, int error) {
  if (path == kStandardOutput)
    Fail(ErrorKind::kOutput, "cannot write to standard output: ", std::strerror(error));
  Fail(ErrorKind::kOutput, path, ": cannot write: ", std::strerror(error));
}

std::string PathOfDescriptor(int descriptor) { return StrCat("/proc/self/fd/", descriptor); }

bool WriteAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

}  // namespace

bool IsStandardOutput(const std::string& path) {
  const std::optional<FileStamp> file = FileStamp::Of(path), output = FileStamp::Of(kStandardOutput);
  return file && output && file->IsSameFile(*output);
}

void RequireWritten(bool succeeded, const std::string& path) {
  if (!succeeded) FailToWrite(path, errno);
}

// Process ids repeat between containers and machines that share a folder, so the name is random.
std::string TemporaryBeside(const std::string& path) {
  std::random_device random;
  return StrCat(FolderOf(path), "/.graphweld-", uint64_t{random()} << 32 | random(), ".tmp");
}

Destination Destination::Of(const std::string& path, bool follows_last_link) {
  struct stat status{};
  const bool exists = stat(path.c_str(), &status) == 0;
  RequireWritten(exists || errno == ENOENT, path);
  if (exists && S_ISDIR(status.st_mode)) FailToWrite(path, EISDIR);

  std::error_code error;
  const fs::path descriptors = fs::canonical("/proc/self/fd", error);
  fs::path next = path;
  for (int links = 0; links <= kMaxLinks; ++links) {
    const fs::path folder = fs::canonical(FolderOf(next), error);
    if (error) FailToWrite(path, error.value());
    const std::string name = next.filename();
    Destination destination{path, folder / name, exists && !S_ISREG(status.st_mode)};
    // A redirected descriptor has its own offset and may append, so its file is neither reopened nor
    // replaced.
    if (folder == descriptors) {
      if (!exists) FailToWrite(path, EBADF);
      std::from_chars(name.data(), name.data() + name.size(), destination.descriptor);
      destination.is_stream = true;
      return destination;
    }
    if (!follows_last_link || !fs::is_symlink(destination.real, error)) return destination;
    next = folder / fs::read_symlink(destination.real, error);
  }
  FailToWrite(path, ELOOP);
}

StagedFile::StagedFile(Destination destination) : destination_(std::move(destination)) {
  if (destination_.is_stream) return;
  const std::string& real = destination_.real;
  // A file without a name leaves nothing behind after a kill. Network file systems have no such files.
  descriptor_ = open(FolderOf(real).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor_ < 0) {
    temporary_ = TemporaryBeside(real);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  }
  RequireWritten(descriptor_ >= 0, destination_.path);
  if (struct stat earlier{}; stat(real.c_str(), &earlier) == 0) fchmod(descriptor_, earlier.st_mode & 0777);
}

StagedFile::~StagedFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void StagedFile::WriteThrough(std::string_view bytes) {
  // Only a hint: ext4 writes three times as fast into blocks that it has found at once.
  fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, lseek(descriptor_, 0, SEEK_CUR), std::ssize(bytes));
  RequireWritten(WriteAll(descriptor_, bytes), destination_.path);
}

void StagedFile::Write(std::string_view bytes) {
  size_ += std::ssize(bytes);
  if (buffer_.size() + bytes.size() > kBufferBytes) Flush();
  if (bytes.size() > kBufferBytes && !destination_.is_stream) {
    WriteThrough(bytes);
  } else {
    buffer_ += bytes;
  }
}

void StagedFile::Write(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  for (size_t done = 0; done < bytes.size(); done += kStreamedBytes) {
    const auto part = bytes.subspan(done, std::min(kStreamedBytes, bytes.size() - done));
    Write({reinterpret_cast<const char*>(part.data()), part.size()});
    tensor.ReleasePages(part);
  }
}

void StagedFile::Flush() {
  if (destination_.is_stream || buffer_.empty()) return;
  WriteThrough(buffer_);
  buffer_.clear();
}

std::shared_ptr<const MappedFile> StagedFile::ReadBack() {
  Flush();
  return MappedFile::Peek(temporary_.empty() ? PathOfDescriptor(descriptor_) : temporary_);
}

const std::string& StagedFile::Close() {
  if (descriptor_ < 0) return temporary_;
  Flush();
  buffer_.shrink_to_fit();
  if (temporary_.empty()) {
    temporary_ = TemporaryBeside(destination_.real);
    const std::string self = PathOfDescriptor(descriptor_);
    RequireWritten(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0,
                   destination_.path);
  }
  RequireWritten(close(std::exchange(descriptor_, -1)) == 0, destination_.path);
  return temporary_;
}

void StagedFile::Send() {
  const std::string& path = destination_.path;
  descriptor_ = destination_.descriptor >= 0 ? fcntl(destination_.descriptor, F_DUPFD_CLOEXEC, 0)
                                             : open(path.c_str(), O_WRONLY | O_CLOEXEC);
  RequireWritten(descriptor_ >= 0, path);
  RequireWritten(WriteAll(descriptor_, buffer_) || (errno == EPIPE && path == kStandardOutput), path);
}

}  // namespace graphweld
