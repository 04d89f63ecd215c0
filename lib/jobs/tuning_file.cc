#include "jobs/tuning_file.h"

#include <xxhash.h>

#include "graph/traversal.h"
#include "report/report.h"
#include "report/version.h"
#include "support/files.h"
#include "support/json.h"
#include "support/staged_file.h"

namespace graphweld {
namespace {

constexpr int kTuningVersion = 1;
constexpr int kMostThreads = 1024;

// Weights' values are left out: a retrained model runs best in the same way.
std::string DigestOf(const Model& model) {
  std::string structure;
  for (const Node* node : AllNodes(model.graph())) {
    structure += node->op;
    for (const Value* input : node->inputs) {
      if (input && input->is_constant()) structure += ListText(input->constant.dims());
    }
  }
  return StrCat(XXH3_64bits(structure.data(), structure.size()));
}

int IntegerIn(const Json& json, int lowest, int highest) {
  const int64_t number = json.Integer();
  if (number < lowest || number > highest) json.Expect(StrCat("a number from ", lowest, " to ", highest));
  return static_cast<int>(number);
}

TuningEntry ReadEntry(const Json& json) {
  json.AllowOnly(std::vector<std::string>{"hardware", "graphweld", "model", "shapes", "level", "target",
                                          "threads", "kernels"});
  const std::optional<kernels::Target> target = kernels::TargetNamed(json.At("target").String());
  if (!target) json.At("target").Expect("the name of a SIMD target");
  TuningEntry entry{
      json.At("hardware").String(),
      json.At("graphweld").String(),
      json.At("model").String(),
      json.At("shapes").String(),
      {IntegerIn(json.At("threads"), 1, kMostThreads), *target, IntegerIn(json.At("level"), 0, 3)}};
  for (const Json& choice : json.At("kernels").Members())
    entry.options.choices[choice.key()] = choice.String();
  return entry;
}

Json EntryJson(const TuningEntry& entry) {
  Json json(Json::Kind::kObject);
  json.Add("hardware", Json::OfString(entry.hardware));
  json.Add("graphweld", Json::OfString(entry.program));
  json.Add("model", Json::OfString(entry.model));
  json.Add("shapes", Json::OfString(entry.shapes));
  json.Add("level", Json::OfInteger(entry.options.level));
  json.Add("target", Json::OfString(std::string(kernels::TargetName(entry.options.target))));
  json.Add("threads", Json::OfInteger(entry.options.threads));
  Json& choices = json.Add("kernels", Json(Json::Kind::kObject));
  for (const auto& [key, choice] : entry.options.choices) choices.Add(key, Json::OfString(choice));
  return json;
}

std::vector<TuningEntry> ParseTuning(const std::string& path, const MappedFile& file) {
  return NamingFile(path, [&] {
    const std::unique_ptr<const Json> json = Json::Parse(Utf8Text(file.text()));
    Require(json->Find("entries") != nullptr, "this is not a tuning file; 'graphweld tune' writes one");
    json->RequireVersion("version", kTuningVersion);
    json->AllowOnly(std::vector<std::string>{"$schema", "version", "entries"});
    std::vector<TuningEntry> entries;
    for (const Json& entry : json->At("entries").Items()) entries.push_back(ReadEntry(entry));
    return entries;
  });
}

}  // namespace

TuningEntry NewTuningEntry(const Model& model, const Inputs& inputs) {
  const Hardware hardware = ThisMachine();
  return {StrCat(hardware.cpu, ", ", hardware.cores, " cores"), std::string(ProgramVersion()),
          DigestOf(model), ShapesText(ShapesOf(model, inputs))};
}

bool SameWork(const TuningEntry& a, const TuningEntry& b) {
  return a.hardware == b.hardware && a.model == b.model && a.shapes == b.shapes;
}

std::vector<TuningEntry> LoadTuning(const std::string& path) {
  return ParseTuning(path, *MappedFile::Open(path));
}

std::vector<TuningEntry> TuningToExtend(const std::string& path) {
  if (!FileStamp::Of(path) || Destination::Of(path).is_stream) return {};
  return ParseTuning(path, *MappedFile::Peek(path));
}

std::string TuningJson(const std::vector<TuningEntry>& entries) {
  Json json(Json::Kind::kObject);
  json.Add("version", Json::OfInteger(kTuningVersion));
  Json& list = json.Add("entries", Json(Json::Kind::kArray));
  for (const TuningEntry& entry : entries) list.Add(EntryJson(entry));
  return json.Print();
}

}  // namespace graphweld
