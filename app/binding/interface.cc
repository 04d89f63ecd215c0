#include "binding/interface.h"

#include <unistd.h>

#include <clocale>
#include <memory>
#include <new>
#include <tuple>

#include "binding/lent_samples.h"
#include "binding/served_model.h"
#include "binding/values.h"
#include "jobs/failure.h"
#include "optimize_command.h"
#include "parser.h"
#include "program.h"
#include "report/transcript.h"
#include "report/version.h"
#include "support/interruption.h"
#include "support/mapping_guard.h"

namespace graphweld {
namespace {

constexpr int kStatusInterrupted = -1;

struct OwningReply : GraphweldReply {
  std::string own_text;
  std::vector<GraphweldValue> own_values;
  std::unique_ptr<ValueStore> store;
  std::unique_ptr<ServedModel> model;
  pid_t opener = 0;
  Tensor kept;

  ~OwningReply() {
    // A forked process has none of the session's threads, and so cannot wait for them to end.
    if (model && getpid() != opener) std::ignore = model.release();
  }

  void Describe(const std::vector<Datum>& data) {
    store = std::make_unique<ValueStore>();
    for (const Datum& datum : data) own_values.push_back(store->Describe(datum));
  }
};

// The host may have chosen a locale in which the C library reads and writes numbers with a comma.
class PlainLocale {
 public:
  PlainLocale() {
    static const locale_t kPlain = newlocale(LC_ALL_MASK, "C", nullptr);
    earlier_ = uselocale(kPlain);
  }
  PlainLocale(const PlainLocale&) = delete;
  ~PlainLocale() { uselocale(earlier_); }

 private:
  locale_t earlier_;
};

// Calls `fill(reply)`, and turns what it throws into the reply's status and text.
template <typename Fill>
GraphweldReply* Answer(GraphweldPoll poll, const Fill& fill) {
  try {
    InstallMappingGuard();
    const PlainLocale locale;
    const Interruption interruption(poll);
    auto reply = std::make_unique<OwningReply>();
    try {
      fill(*reply);
    } catch (const std::exception& error) {
      Failure failure = FailureOf(error);
      reply->status = failure.exit_status;
      reply->own_text = std::move(failure.message);
    } catch (const Interrupted&) {
      reply->status = kStatusInterrupted;
    }
    reply->text = reply->own_text.c_str();
    reply->values = reply->own_values.data();
    reply->count = static_cast<int32_t>(reply->own_values.size());
    return reply.release();
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

std::vector<std::string> WordsOf(const char* const* words) {
  std::vector<std::string> all;
  for (; *words; ++words) all.emplace_back(*words);
  return all;
}

Json StringsJson(const std::vector<std::string>& strings) {
  Json list(Json::Kind::kArray);
  for (const std::string& text : strings) list.Add(Json::OfString(text));
  return list;
}

Json FlagsJson(const Command& command) {
  Flags flags;
  const Action keeps_settings = command.define(flags);
  Json list(Json::Kind::kArray);
  for (const Flag& flag : flags.all()) {
    Json& entry = list.Add(Json(Json::Kind::kObject));
    entry.Add("names", StringsJson(SpellingsOf(flag)));
    entry.Add("value", Json::OfString(flag.value_name));
    entry.Add("group", Json::OfString(flag.group));
    entry.Add("takes_value", BoolJson(flag.arity != Flag::Arity::kNone));
    entry.Add("needs_value",
              BoolJson(flag.arity == Flag::Arity::kOne || flag.arity == Flag::Arity::kOneOrMore));
  }
  return list;
}

void DescribeProgram(OwningReply& reply) {
  Json commands(Json::Kind::kObject), program(Json::Kind::kObject);
  for (const Command& command : AllCommands()) commands.Add(std::string(command.name), FlagsJson(command));
  program.Add("version", Json::OfString(std::string(ProgramVersion())));
  program.Add("commands", std::move(commands));
  reply.own_text = program.Print();
}

int RunWithSamples(std::vector<std::string> words, std::span<const GraphweldFeed> samples) {
  if (samples.empty()) return ParseCommandLine(std::move(words))();
  Flags flags;
  const Action optimize = DefineOptimize(flags, std::make_shared<LentSamples>(samples));
  ParseFlags(flags, {words.begin() + 1, words.end()}, "");
  return optimize();
}

void RunWithTranscript(const char* const* words, std::span<const GraphweldFeed> samples, OwningReply& reply) {
  Transcript transcript;
  Json ending(Json::Kind::kObject);
  ending.Add("status", Json::OfInteger(StatusOf([&] { return RunWithSamples(WordsOf(words), samples); })));
  ending.Add("output", Json::OfString(transcript.output));
  ending.Add("notes", StringsJson(transcript.notes));
  ending.Add("error", Json::OfString(transcript.error));
  reply.own_text = ending.Print();
}

void RunServed(ServedModel& model, const GraphweldValue* values, bool on_caches, OwningReply& reply) {
  Inputs inputs;
  for (int i = 0; i < model.input_count(); ++i) inputs.push_back(DatumOf(values[i]));
  reply.Describe(model.Run(inputs, on_caches));
  if (!on_caches) return;
  for (const CacheState& cache : model.Caches()) {
    GraphweldValue& value = reply.own_values[cache.output] = reply.store->Describe(cache.storage);
    value.cache_axis = cache.axis;
    value.cache_length = cache.length;
  }
}

}  // namespace
}  // namespace graphweld

using graphweld::Answer;
using graphweld::OwningReply;

void graphweld_main(int argc, char** argv) {
  const graphweld::PlainLocale locale;
  graphweld::RunProgram(argc, argv);
}

GraphweldReply* graphweld_describe(GraphweldPoll poll) { return Answer(poll, graphweld::DescribeProgram); }

GraphweldReply* graphweld_command(const char* const* words, const GraphweldFeed* samples,
                                  int64_t sample_count, GraphweldPoll poll) {
  return Answer(poll, [&](OwningReply& reply) {
    graphweld::RunWithTranscript(words, std::span(samples, sample_count), reply);
  });
}

GraphweldReply* graphweld_open(const char* const* words, GraphweldPoll poll) {
  return Answer(poll, [&](OwningReply& reply) {
    reply.model = std::make_unique<graphweld::ServedModel>(graphweld::WordsOf(words));
    reply.opener = getpid();
    reply.own_text = reply.model->Interface().Print();
  });
}

GraphweldReply* graphweld_run(GraphweldReply* session, const GraphweldValue* inputs, bool on_caches,
                              GraphweldPoll poll) {
  return Answer(poll, [&](OwningReply& reply) {
    graphweld::RunServed(*static_cast<OwningReply*>(session)->model, inputs, on_caches, reply);
  });
}

GraphweldReply* graphweld_sample(GraphweldReply* session, const char* const* words, GraphweldPoll poll) {
  return Answer(poll, [&](OwningReply& reply) {
    reply.Describe(static_cast<OwningReply*>(session)->model->Sample(graphweld::WordsOf(words)));
  });
}

GraphweldReply* graphweld_keep(const void* tensor) {
  auto* reply = new (std::nothrow) OwningReply();
  if (reply) reply->kept = *static_cast<const graphweld::Tensor*>(tensor);
  return reply;
}

void graphweld_release(GraphweldReply* reply) { delete static_cast<OwningReply*>(reply); }
