#include "support/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cctype>
#include <cerrno>
#include <cstring>
#include <filesystem>

#include "support/error.h"
#include "support/file_transaction.h"

namespace graphweld {
namespace {

constexpr size_t kPipeBlockBytes = size_t{256} << 10;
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
  std::string block(kPipeBlockBytes, '\0');
  while (const ssize_t count = read(descriptor, block.data(), block.size())) {
    RequireRead(count > 0, path);
    content.append(block, 0, count);
    if (content.size() > kMaxPipedBytes) Fail(ErrorKind::kLimit, path, ": a pipe may carry at most 2 GiB");
  }
  return content;
}

FileStamp StampOf(const struct stat& status) {
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  };
  return {status.st_dev,
          status.st_ino,
          status.st_size,
          nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim),
          S_ISREG(status.st_mode)};
}

}  // namespace

std::optional<FileStamp> FileStamp::Of(const std::string& path) {
  struct stat status{};
  return stat(path.c_str(), &status) == 0 ? std::optional(StampOf(status)) : std::nullopt;
}

std::shared_ptr<const MappedFile> MappedFile::Open(const std::string& path) {
  std::shared_ptr<const MappedFile> file = Peek(path);
  if (FileTransaction* transaction = FileTransaction::Current()) transaction->AddInput(path, file);
  return file;
}

std::shared_ptr<const MappedFile> MappedFile::Peek(const std::string& path) {
  if (const FileTransaction* transaction = FileTransaction::Current()) {
    if (auto drained = transaction->FindPipe(path)) return drained;
  }
  const int number = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  RequireRead(number >= 0, path);
  const Descriptor descriptor{number};
  struct stat status{};
  RequireRead(fstat(number, &status) == 0, path);
  Require(!S_ISDIR(status.st_mode), path, ": this is a folder, not a file");

  std::shared_ptr<MappedFile> file(new MappedFile);
  file->stamp_ = StampOf(status);
  if (!S_ISREG(status.st_mode)) {
    file->piped_ = ReadToEnd(number, path);
    file->content_ = file->piped_;
  } else if (status.st_size > 0) {
    void* address = mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, number, 0);
    RequireRead(address != MAP_FAILED, path);
    file->content_ = {static_cast<const char*>(address), static_cast<size_t>(status.st_size)};
    file->faulted_ = GuardMapping(file->content_);
  }
  return file;
}

MappedFile::~MappedFile() {
  if (!faulted_) return;
  UnguardMapping(content_);
  munmap(const_cast<char*>(content_.data()), content_.size());
}

void MappedFile::Release(std::span<const std::byte> part) const {
  if (!faulted_ || part.empty()) return;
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

std::string FolderOf(const std::string& path) {
  const std::string folder = std::filesystem::path(path).parent_path();
  return folder.empty() ? "." : folder;
}

bool NameIsTaken(const std::string& path) {
  struct stat status{};
  return lstat(path.c_str(), &status) == 0;
}

void WriteFile(const std::string& path, std::string_view content) {
  FileTransaction files;
  files.Write(path, content);
  files.Commit();
}

void CreateFolder(const std::string& path) {
  std::error_code error;
  if (!path.empty()) std::filesystem::create_directories(path, error);
  if (error) Fail(ErrorKind::kOutput, path, ": cannot create the folder: ", error.message());
}

}  // namespace graphweld
