// How every job meets the file system.
#pragma once

#include <exception>
#include <string>

#include "formats/data_file_name.h"
#include "report/report.h"
#include "support/file_transaction.h"

namespace graphweld {

// Calls `work(files)` and commits what it has staged. Its result counts only if no input changed meanwhile.
template <typename Work>
auto InTransaction(const Work& work) {
  FileTransaction files(RequireNoModelsData);
  auto result = [&] {
    try {
      return work(files);
    } catch (const std::exception&) {
      files.RequireInputsUnchanged();  // A change would be the cause of whatever else went wrong.
      throw;
    }
  }();
  files.Commit();
  return result;
}

// For the files that flags name: "" stands for none, and "-" for stdout. Reserve all before staging any, or a
// descriptor that the user has left closed could come to be a staged file's.
inline void ReserveReport(FileTransaction& files, const std::string& path) {
  if (!path.empty()) files.Reserve(path == "-" ? kStandardOutput : path);
}
inline void StageReport(FileTransaction& files, const std::string& path, const std::string& text) {
  if (!path.empty()) files.Write(path == "-" ? kStandardOutput : path, text);
}
// Whether tables on stdout would mix with that file.
inline bool TakesStandardOutput(const std::string& path) { return path == "-" || IsStandardOutput(path); }

// For a job that writes nothing but the report that `make` returns.
template <typename Make>
Report WithReport(const std::string& path, const Make& make) {
  return InTransaction([&](FileTransaction& files) {
    ReserveReport(files, path);
    Report report = make();
    StageReport(files, path, ReportJson(report));
    return report;
  });
}

}  // namespace graphweld
