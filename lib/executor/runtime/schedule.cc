#include "executor/runtime/schedule.h"

#include <algorithm>

#include "executor/timing.h"
#include "support/error.h"
#include "support/interruption.h"

namespace graphweld {

void StepSchedule::Run(std::span<const Datum* const> arguments, ThreadPool& pool,
                       std::vector<double>* step_ms) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i].slot->datum = arguments[i];
    if (inputs[i].buffer) inputs[i].buffer->base = AlignedBytes(arguments[i]->tensor);
  }
  for (const Cache& each : caches) each.cache->SetCapacity(each.capacity);
  for (const auto& [slot, view] : new_tensors) {
    slot->own = Tensor(view.type, view.dims);
    view.buffer->base = slot->own.tensor.mutable_bytes().data();
  }
  double start = step_ms ? NowMs() : 0;
  for (const Step& step : steps) {
    Interruption::Check();
    if (step.inner) step.inner->Begin(step_ms != nullptr);
    try {
      step.body(pool);
    } catch (const Error& error) {
      Fail(error.kind(), "node ", step.info.name, ": ", error.what());
    }
    if (step_ms) {
      const double end = NowMs();
      step_ms->push_back(end - start);
      if (step.inner) step.inner->SplitLastTime(*step_ms);
      start = end;
    }
  }
  for (const Cache& each : caches) {
    if (each.grown_length >= 0) each.cache->SetLength(each.grown_length);
  }
}

std::byte* AlignedBytes(const Tensor& tensor) {
  const void* data = nullptr;
  switch (SizeOf(tensor.type())) {
    case 1:
      data = tensor.values<uint8_t>().data();
      break;
    case 2:
      data = tensor.values<uint16_t>().data();
      break;
    case 4:
      data = tensor.values<uint32_t>().data();
      break;
    default:
      data = tensor.values<uint64_t>().data();
  }
  // Steps write only to the arena.
  return static_cast<std::byte*>(const_cast<void*>(data));
}

Tensor Borrowed(const View& view) {
  if (view.size() == 0) return {view.type, view.dims};
  const int64_t width = SizeOf(view.type);
  const std::span bytes(view.buffer->base + view.offset * width, view.size() * width);
  static const auto kNoSource = std::make_shared<const ByteSource>();
  return Tensor::View(view.type, view.dims, bytes, kNoSource);
}

Datum Owned(const Datum& datum) {
  if (!datum.tensor || !IsPlain(datum.tensor.type())) return datum;
  Tensor copy(datum.tensor.type(), datum.tensor.dims());
  std::ranges::copy(datum.tensor.bytes(), copy.mutable_bytes().begin());
  return copy;
}

}  // namespace graphweld
