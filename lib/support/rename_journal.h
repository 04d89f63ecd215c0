// The last step of a FileTransaction: changes to names that are kept together or undone together.
#pragma once

#include <signal.h>

#include <set>
#include <string>
#include <vector>

namespace graphweld {

// While it exists, no other journal works in its folders, and Ctrl-C waits. Its methods throw kOutput.
class RenameJournal {
 public:
  explicit RenameJournal(const std::set<std::string>& folders);  // Real paths. Waits for other journals.
  RenameJournal(const RenameJournal&) = delete;
  RenameJournal& operator=(const RenameJournal&) = delete;
  // Unless Keep was called, undoes the steps, last first, so it passes only through states that there were.
  ~RenameJournal();

  // `to` names its earlier file until it names the new one.
  void Rename(const std::string& from, const std::string& to);
  // Gives a file a second name, which must be free. False where the file system has no hard links.
  bool Link(const std::string& from, const std::string& to);
  void Remove(const std::string& path);  // It need not exist.
  void Keep() { kept_ = true; }

 private:
  struct Step {
    std::string path;
    std::string backup;  // Where the earlier file is. Empty if there was none.
  };
  struct Lock {
    std::string path;
    int descriptor;
  };

  std::vector<Lock> locks_;
  std::vector<Step> steps_;
  sigset_t earlier_signals_{};
  bool kept_ = false;
};

}  // namespace graphweld
