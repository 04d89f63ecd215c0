#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "support/error.h"

namespace graphweld {
namespace {

constexpr size_t kBufferBytes = size_t{256} << 10;
constexpr size_t kStreamedBytes = size_t{4} << 20;  // How much of a view is resident while it is written.
constexpr size_t kMaxPipedBytes = size_t{2} << 30;

struct Descriptor {
  ~Descriptor() { close(number); }
  int number;
};

void RequireRead(bool succeeded, const std::string& path) {
  if (!succeeded) Fail(ErrorKind::kInput, path, ": cannot read: ", std::strerror(errno));
}

std::string ReadToEnd(int descriptor, const std::string& path) {
  std::string content;
  std::string block(kBufferBytes, '\0');
  while (const ssize_t count = read(descriptor, block.data(), block.size())) {
    RequireRead(count > 0, path);
    content.append(block, 0, count);
    if (content.size() > kMaxPipedBytes) Fail(ErrorKind::kLimit, path, ": a pipe may carry at most 2 GiB");
  }
  return content;
}

std::string FolderOf(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  return folder.empty() ? "." : folder;
}

std::string TemporaryBeside(const std::string& path) {
  static std::atomic<int> count = 0;
  return StrCat(FolderOf(path), "/.graphweld-", getpid(), "-", count++, ".tmp");
}

}  // namespace

std::shared_ptr<const MappedFile> MappedFile::Open(const std::string& path) {
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  RequireRead(number >= 0, path);
  const Descriptor descriptor{number};
  struct stat status{};
  RequireRead(fstat(number, &status) == 0, path);
  Require(!S_ISDIR(status.st_mode), path, ": this is a folder, not a file");

  std::shared_ptr<MappedFile> file(new MappedFile);
  if (!S_ISREG(status.st_mode)) {
    file->piped_ = ReadToEnd(number, path);
    file->content_ = file->piped_;
  } else if (status.st_size > 0) {
    void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, number, 0);
    RequireRead(address != MAP_FAILED, path);
    file->content_ = {static_cast<const char*>(address), static_cast<size_t>(status.st_size)};
    file->mapped_ = true;
  }
  return file;
}

MappedFile::~MappedFile() {
  if (mapped_) munmap(const_cast<char*>(content_.data()), content_.size());
}

void MappedFile::Release(std::span<const std::byte> part) const {
  if (!mapped_ || part.empty()) return;
  // Rounding outward is harmless: a page that is still wanted comes back from the page cache.
  const size_t page = sysconf(_SC_PAGESIZE);
  const size_t offset = part.data() - bytes().data();
  const size_t first = offset / page * page;
  madvise(const_cast<char*>(content_.data()) + first, offset - first + part.size(), MADV_DONTNEED);
}

std::string_view Utf8Text(std::string_view bytes) {
  Require(!bytes.starts_with("\xFF\xFE") && !bytes.starts_with("\xFE\xFF"),
          "the text is UTF-16 or UTF-32\nSave it as UTF-8.");
  return bytes.substr(bytes.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

std::string ReadTextFile(const std::string& path) {
  const auto file = MappedFile::Open(path);
  return NamingFile(path, [&] { return std::string(Utf8Text(file->text())); });
}

std::string ExtensionOf(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& letter : extension) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  return extension;
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  struct stat earlier{};
  const bool exists = stat(path_.c_str(), &earlier) == 0;
  direct_ = exists && !S_ISREG(earlier.st_mode);
  // A file without a name leaves nothing behind after a kill. Network file systems have no such files.
  descriptor_ = direct_ ? open(path_.c_str(), O_WRONLY | O_CLOEXEC)
                        : open(FolderOf(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  if (descriptor_ < 0 && !direct_) {
    temporary_ = TemporaryBeside(path_);
    descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
  }
  Check(descriptor_ >= 0);
  if (exists && !direct_) fchmod(descriptor_, earlier.st_mode & 0777);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::Check(bool succeeded) const {
  if (!succeeded) Fail(ErrorKind::kOutput, path_, ": cannot write: ", std::strerror(errno));
}

void AtomicFile::WriteThrough(std::string_view bytes) {
  // Only a hint: ext4 writes three times as fast into blocks that it has found at once.
  fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, lseek(descriptor_, 0, SEEK_CUR), std::ssize(bytes));
  while (!bytes.empty()) {
    const ssize_t count = write(descriptor_, bytes.data(), bytes.size());
    Check(count >= 0);
    bytes.remove_prefix(count);
  }
}

void AtomicFile::Write(std::string_view bytes) {
  size_ += static_cast<int64_t>(bytes.size());
  if (buffer_.size() + bytes.size() > kBufferBytes) Flush();
  if (bytes.size() > kBufferBytes) {
    WriteThrough(bytes);
  } else {
    buffer_ += bytes;
  }
}

void AtomicFile::Write(const Tensor& tensor) {
  const std::span<const std::byte> bytes = tensor.bytes();
  for (size_t done = 0; done < bytes.size(); done += kStreamedBytes) {
    const auto part = bytes.subspan(done, std::min(kStreamedBytes, bytes.size() - done));
    Write({reinterpret_cast<const char*>(part.data()), part.size()});
    tensor.ReleasePages(part);
  }
}

void AtomicFile::Flush() {
  WriteThrough(buffer_);
  buffer_.clear();
}

void AtomicFile::Commit() {
  Flush();
  if (direct_) return;
  if (temporary_.empty()) {  // A link cannot replace a file, but a rename can.
    temporary_ = TemporaryBeside(path_);
    const std::string self = StrCat("/proc/self/fd/", descriptor_);
    Check(linkat(AT_FDCWD, self.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) == 0);
  }
  Check(close(std::exchange(descriptor_, -1)) == 0);
  Check(rename(temporary_.c_str(), path_.c_str()) == 0);
  temporary_.clear();
}

void WriteFile(const std::string& path, std::string_view content) {
  AtomicFile file(path);
  file.Write(content);
  file.Commit();
}

void CreateFolder(const std::string& path) {
  std::error_code error;
  if (!path.empty()) std::filesystem::create_directories(path, error);
  if (error) Fail(ErrorKind::kOutput, path, ": cannot create the folder: ", error.message());
}

}  // namespace graphweld
