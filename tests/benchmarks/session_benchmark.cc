// What a new input shape costs a session, beside one run at that shape.
//
//   session_benchmark MODEL.onnx [LENGTH]
//
// The model takes tokens: its first open axis is a batch of 1, and its other open axes are lengths. A model
// without a key/value cache runs at each of 24 lengths from LENGTH (32) on. A decoder takes 24 steps of one
// token after a past of LENGTH, first with its caches passed in and out, and then with them kept in the
// session.
//
// Times are medians of the CPU time of one thread, so other work on the machine disturbs them little.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <functional>
#include <optional>
#include <vector>

#include "executor/session.h"
#include "executor/timing.h"
#include "formats/model_file.h"
#include "support/error.h"

namespace graphweld {
namespace {

constexpr int kShapes = 24;

template <typename Work>
double CpuMs(const Work& work) {
  const std::clock_t start = std::clock();
  work();
  return 1000.0 * static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
}

// Ones everywhere. In a decoder, a length that differs from the first input's is the past's, or else the
// whole's.
std::vector<Datum> InputsAt(const Model& model, const std::vector<int>& caches, int64_t length) {
  const std::vector<Value*>& declared = model.graph().inputs;
  std::vector<Datum> inputs;
  for (int i = 0; i < std::ssize(declared); ++i) {
    const Type& type = declared[i]->type;
    Require(type.is_tensor() && type.shape, "the input ", declared[i]->name, " has no rank");
    Dims dims;
    for (const Expr& dim : *type.shape) {
      const bool is_past = caches.empty() || std::ranges::count(caches, i) > 0;
      const int64_t open = is_past ? length : dim == declared[0]->type.dim(-1) ? 1 : length + 1;
      dims.push_back(dim.constant().value_or(dims.empty() ? 1 : open));
    }
    Tensor tensor(type.element, dims);
    for (int64_t j = 0; j < tensor.size(); ++j) tensor.SetDouble(j, 1);
    inputs.emplace_back(tensor);
  }
  return inputs;
}

// The medians of what the first run at a shape takes longer than the second, and of the second.
void PrintCost(const char* title, std::vector<double> first, const std::vector<double>& second) {
  std::ranges::transform(first, second, first.begin(), std::minus());
  std::printf("%-25s %9.2f ms, and a new shape %.2f ms more: %.1f%%\n", title, Median(second), Median(first),
              100 * Median(first) / Median(second));
}

// Each length twice, from a cache that is given anew and is then one step old.
void ReportDecoding(Session& session, const Model& model, int64_t length) {
  const std::vector<int> caches = session.CacheInputs();
  std::vector<double> times[2];
  for (int shape = 0; shape < kShapes; ++shape, length += 2) {
    for (std::vector<double>& each : times) {
      session.Decode(InputsAt(model, caches, length));
      std::vector<Datum> inputs = InputsAt(model, caches, length + 1);
      for (const int cache : caches) inputs[cache] = {};
      each.push_back(CpuMs([&] { session.Decode(inputs); }));
    }
  }
  PrintCost("step with caches in place", times[0], times[1]);
}

void ReportRuns(const char* title, Session& session, const Model& model, int64_t length) {
  std::vector<double> first, second;
  for (int shape = 0; shape < kShapes; ++shape) {
    const std::vector<Datum> inputs = InputsAt(model, session.CacheInputs(), length + shape);
    first.push_back(CpuMs([&] { session.Run(inputs); }));
    second.push_back(CpuMs([&] { session.Run(inputs); }));
  }
  PrintCost(title, first, second);
}

void Report(const Model& model, int64_t length) {
  Session session(model), ahead(model);
  const std::vector<int> caches = session.CacheInputs();
  ReportRuns("run", session, model, length);
  if (!caches.empty()) ReportDecoding(session, model, length);
  std::printf("planning ahead            %9.2f ms\n", CpuMs([&] { ahead.PlanAhead(); }));
  const int64_t packed = ahead.statistics().shared_weight_bytes;
  ReportRuns("run after that", ahead, model, length);
  std::printf("packed by those runs      %9ld bytes\n", ahead.statistics().shared_weight_bytes - packed);

  const std::vector<Datum> inputs = InputsAt(model, caches, length + kShapes / 2);
  std::optional<Plan> plan;
  std::printf("plan without a session    %9.2f ms\n", CpuMs([&] { plan.emplace(model, inputs); }));
  std::vector<double> running(kShapes);
  for (double& ms : running) ms = CpuMs([&] { plan->Run(inputs); });
  std::printf("its run                   %9.2f ms, %zu steps\n", Median(running), plan->steps().size());
}

}  // namespace
}  // namespace graphweld

int main(int argc, char** argv) try {
  graphweld::Require(argc == 2 || argc == 3, "usage: session_benchmark MODEL.onnx [LENGTH]");
  graphweld::Report(graphweld::LoadModel(argv[1]), argc == 3 ? std::atoi(argv[2]) : 32);
} catch (const graphweld::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 2;
}
