#include "support/file_transaction.h"

#include <algorithm>
#include <filesystem>
#include <set>
#include <utility>

#include "support/error.h"
#include "support/rename_journal.h"

namespace graphweld {
namespace {

// A file without a name needs a descriptor, of which a process has about a thousand.
constexpr size_t kMaxOpenFiles = 64;

thread_local FileTransaction* current_transaction = nullptr;

[[noreturn]] void FailChanged(const std::string& path) {
  Fail(ErrorKind::kInput, path, ": the file changed while graphweld was using it\n",
       "Nothing was written. Try again when it is complete.");
}

}  // namespace

FileTransaction::FileTransaction(std::function<void(const Destination&)> guard)
    : outer_(std::exchange(current_transaction, this)), guard_(std::move(guard)) {}

FileTransaction::~FileTransaction() { current_transaction = outer_; }

FileTransaction* FileTransaction::Current() { return current_transaction; }

void FileTransaction::AddInput(const std::string& path, const std::shared_ptr<const MappedFile>& file) {
  const FileStamp& stamp = file->stamp();
  if (!stamp.is_regular) {
    pipes_.try_emplace(path, file);
    return;
  }
  Input& input = inputs_.try_emplace({stamp.device, stamp.inode}, Input{path, stamp}).first->second;
  if (file->faulted()) input.faults.push_back(file->faulted());
  for (const auto& [real, output] : outputs_) RequireNoInput(output);
}

std::shared_ptr<const MappedFile> FileTransaction::FindPipe(const std::string& path) const {
  if (const auto found = pipes_.find(path); found != pipes_.end()) return found->second;
  return outer_ ? outer_->FindPipe(path) : nullptr;
}

const FileTransaction::Input* FileTransaction::FindInput(const FileStamp& file) const {
  if (const auto found = inputs_.find({file.device, file.inode}); found != inputs_.end())
    return &found->second;
  return outer_ ? outer_->FindInput(file) : nullptr;
}

bool FileTransaction::IsInput(const std::string& path) const {
  const std::optional<FileStamp> file = FileStamp::Of(path);
  return file && FindInput(*file);
}

void FileTransaction::RequireInputsUnchanged() const {
  if (outer_) outer_->RequireInputsUnchanged();
  for (const auto& [identity, input] : inputs_) {
    if (FileStamp::Of(input.path) != input.stamp) FailChanged(input.path);
    Require(std::ranges::none_of(input.faults, [](const FaultFlag& flag) { return flag->load(); }),
            input.path, ": cannot read: the disk or the network failed\nNothing was written.");
  }
}

void FileTransaction::RequireNoInput(const Output& output) const {
  const Input* input = output.earlier ? FindInput(*output.earlier) : nullptr;
  if (!input) return;
  const std::string& path = output.destination.path;
  Fail(ErrorKind::kUsage, path, ": this would replace ", input->path == path ? "an input" : "the input ",
       input->path == path ? "" : input->path, "\nChoose another name.");
}

bool FileTransaction::IsReserved(const std::string& real_path) const {
  return outputs_.contains(real_path) || data_paths_.contains(real_path);
}

FileTransaction::Output& FileTransaction::AddOutput(const std::string& path, const std::string& replaceable) {
  const std::optional<FileStamp> earlier = FileStamp::Of(path), source = FileStamp::Of(replaceable);
  const bool is_source = earlier && source && earlier->is_regular && earlier->IsSameFile(*source);
  // A link to an input usually leads into a store, such as a download cache, which others read too.
  const bool replaces_source = is_source && !Destination::Of(path).is_stream;
  Output output{Destination::Of(path, !replaces_source), replaces_source ? std::nullopt : earlier};
  const Destination& destination = output.destination;
  if (!destination.is_stream) {
    if (IsReserved(destination.real)) Fail(ErrorKind::kUsage, path, " is named for two different files");
    if (output.earlier && guard_) guard_(destination);
  }
  RequireNoInput(output);
  const std::string real = destination.real;
  return outputs_.emplace(real, std::move(output))->second;
}

const Destination& FileTransaction::Reserve(const std::string& path, const std::string& replaceable) {
  const Destination& destination = reserved_.emplace_back(&AddOutput(path, replaceable))->destination;
  const StagedFile probe(destination);
  return destination;
}

StagedFile& FileTransaction::Create(const std::string& path, const std::string& replaceable) {
  const auto reserved = std::ranges::find_if(
      reserved_, [&](const Output* output) { return !output->file && output->destination.path == path; });
  Output& output = reserved != reserved_.end() ? **reserved : AddOutput(path, replaceable);
  if (created_.size() >= kMaxOpenFiles) {
    const Output& last = *created_.back();
    if (!last.destination.is_stream && !last.content) last.file->Close();
  }
  output.file = std::make_unique<StagedFile>(output.destination);
  created_.push_back(&output);
  return *output.file;
}

void FileTransaction::Update(const std::string& path, std::function<std::string()> content) {
  StagedFile& file = Create(path);
  if (file.destination().is_stream) return file.Write(content());
  created_.back()->content = std::move(content);
}

void FileTransaction::Attach(const StagedFile& owner, DataFile data) {
  Ensure(!created_.empty() && created_.back()->file.get() == &owner, "a data file must follow its owner");
  data_paths_.insert(data.file->destination().real);
  created_.back()->data = std::move(data);
}

std::vector<StagedFile*> FileTransaction::FilesFor(const std::string& path) const {
  std::vector<StagedFile*> files;
  for (const Output* output : created_) {
    if (output->destination.path != path) continue;
    files.push_back(output->file.get());
    if (output->data.file) files.push_back(output->data.file.get());
  }
  return files;
}

// Two files cannot be replaced in one step. Where the data file's name is taken, the new owner therefore
// first appears with its data under a free name. That frees the usual name, to which the pair then moves.
void FileTransaction::Install(Output& output, RenameJournal& journal) {
  const std::string& path = output.destination.real;
  const DataFile& data = output.data;
  if (!data.file) return journal.Rename(output.file->Close(), path);
  const std::string& usual = data.file->destination().real;
  if (!NameIsTaken(usual)) {
    journal.Rename(data.file->Close(), usual);
    return journal.Rename(output.file->Close(), path);
  }
  if (!data.may_replace()) {
    Fail(ErrorKind::kOutput, usual,
         ": another program took this name meanwhile\nNothing was written. Try again.");
  }
  const std::string spare = data.free_path();
  StagedFile interim(output.destination);
  data.write_owner(spare, interim);
  journal.Rename(data.file->Close(), spare);
  journal.Rename(interim.Close(), path);
  journal.Remove(usual);
  if (!journal.Link(spare, usual)) return;  // The pair is right as it stands.
  journal.Rename(output.file->Close(), path);
  journal.Remove(spare);
}

void FileTransaction::Commit() {
  RequireInputsUnchanged();
  std::vector<Output*> on_disk;
  std::set<std::string> folders;
  for (Output* output : created_) {
    if (output->destination.is_stream) continue;
    output->file->Flush();
    if (output->data.file) output->data.file->Flush();
    on_disk.push_back(output);
    folders.insert(FolderOf(output->destination.real));
  }
  for (const std::string& path : removals_) folders.insert(FolderOf(path));
  // A reader may take several pipes in turn, so each but the last must end before the next is opened.
  Output* last_stream = nullptr;
  for (Output* output : created_) {
    if (!output->destination.is_stream) continue;
    if (last_stream) last_stream->file.reset();
    output->file->Send();
    last_stream = output;
  }
  if (folders.empty()) return;

  RenameJournal journal(folders);
  RequireInputsUnchanged();
  for (Output* output : on_disk) {
    if (output->content) output->file->Write(output->content());
  }
  for (const std::string& path : removals_) journal.Remove(path);
  // The other earlier files go before the first is replaced, so that none can be taken to describe the new
  // one.
  for (size_t i = 1; i < on_disk.size(); ++i) journal.Remove(on_disk[i]->destination.real);
  for (Output* output : on_disk) Install(*output, journal);
  journal.Keep();
}

}  // namespace graphweld
