// The files of one job. All that it writes appears on Commit or not at all, and only if all that it has read
// is still as it was.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "support/files.h"
#include "support/staged_file.h"

namespace graphweld {

class RenameJournal;

// While a transaction exists, each MappedFile::Open of its thread adds an input to it, so no reader can
// forget to. Transactions nest, and an inner one has the inputs of the outer ones too.
//
// Methods throw kOutput for what cannot be written, kUsage for what must not be, and kInput for a changed
// input.
class FileTransaction {
 public:
  // `guard` is given each destination that is an existing regular file, and throws to refuse it.
  explicit FileTransaction(std::function<void(const Destination&)> guard = {});
  FileTransaction(const FileTransaction&) = delete;
  FileTransaction& operator=(const FileTransaction&) = delete;
  ~FileTransaction();

  // Finds out before the long work whether `path` can be written, and is neither an input nor reserved
  // already. Only the input `replaceable` may be named; if a link leads there, the link is what is replaced.
  const Destination& Reserve(const std::string& path, const std::string& replaceable = "");

  // These reserve the path unless that has been done. A file must be complete before the next is created.
  StagedFile& Create(const std::string& path, const std::string& replaceable = "");
  void Write(const std::string& path, std::string_view content) { Create(path).Write(content); }
  // For a file that jobs extend: `content` is called when no other job can commit to it.
  void Update(const std::string& path, std::function<std::string()> content);
  void Remove(const std::string& path) { removals_.push_back(Destination::Of(path, false).real); }

  // A file that another one, its owner, refers to by name. At every instant of the commit, the owner's path
  // holds the earlier file with its data or the new one with its own.
  struct DataFile {
    std::unique_ptr<StagedFile> file;
    std::function<bool()> may_replace;       // Asked during the commit, if its name is taken then.
    std::function<std::string()> free_path;  // Another name that the owner could refer to.
    std::function<void(const std::string& data_path, StagedFile&)> write_owner;
  };
  void Attach(const StagedFile& owner, DataFile data);

  // What has been created for `path`: the file, and then its data file if it has one.
  std::vector<StagedFile*> FilesFor(const std::string& path) const;
  bool IsReserved(const std::string& real_path) const;
  bool IsInput(const std::string& path) const;
  void RequireInputsUnchanged() const;

  // Streams are served first, since they cannot be taken back. A kill may leave some files missing, but never
  // files of two jobs side by side; the first file that was created is never missing.
  void Commit();

 private:
  friend class MappedFile;

  struct Input {
    std::string path;
    FileStamp stamp;
    std::vector<FaultFlag> faults;
  };
  struct Output {
    Destination destination;
    std::optional<FileStamp> earlier;  // The file to be replaced, which must not be an input.
    std::unique_ptr<StagedFile> file;  // Null while it is only reserved.
    std::function<std::string()> content;
    DataFile data;
  };

  static FileTransaction* Current();
  void AddInput(const std::string& path, const std::shared_ptr<const MappedFile>& file);
  std::shared_ptr<const MappedFile> FindPipe(const std::string& path) const;
  const Input* FindInput(const FileStamp& file) const;
  void RequireNoInput(const Output& output) const;
  Output& AddOutput(const std::string& path, const std::string& replaceable);
  static void Install(Output& output, RenameJournal& journal);

  FileTransaction* const outer_;
  const std::function<void(const Destination&)> guard_;
  std::map<std::pair<uint64_t, uint64_t>, Input> inputs_;  // By device and inode.
  std::map<std::string, std::shared_ptr<const MappedFile>> pipes_;
  std::multimap<std::string, Output> outputs_;  // By real path, which only streams can share.
  std::vector<Output*> reserved_, created_;
  std::set<std::string> data_paths_;
  std::vector<std::string> removals_;
};

}  // namespace graphweld
