#include "executor/memory/arena.h"

#include <algorithm>
#include <limits>
#include <map>
#include <set>
#include <span>

#include "executor/memory/pages.h"
#include "support/integers.h"

namespace graphweld {
namespace {

// Placing by priority takes quadratic time. Past this many buffers, the sweep stands alone.
constexpr size_t kMostBuffersByPriority = 2048;
constexpr int kPriorityRounds = 24;

int64_t SizeOf(const Buffer* buffer) { return RoundUp(buffer->bytes, kCacheLine); }
int64_t EndOf(const Buffer* buffer) { return buffer->arena_offset + SizeOf(buffer); }

// The gaps below the highest byte in use.
class FreeList {
 public:
  int64_t Take(int64_t size) {
    const auto fit = by_size_.lower_bound({size, 0});
    if (fit == by_size_.end()) {
      top_ = CheckedAdd(top_, size);
      return top_ - size;
    }
    const auto [gap, offset] = *fit;
    Remove(by_offset_.find(offset));
    if (gap > size) Add(offset + size, gap - size);
    return offset;
  }

  void Give(int64_t offset, int64_t size) {
    if (const auto after = by_offset_.find(offset + size); after != by_offset_.end()) size += Remove(after);
    if (auto before = by_offset_.lower_bound(offset);
        before != by_offset_.begin() && (--before, before->first + before->second == offset)) {
      offset = before->first;
      size += Remove(before);
    }
    if (offset + size == top_) {
      top_ = offset;
    } else {
      Add(offset, size);
    }
  }

  int64_t top() const { return top_; }

 private:
  void Add(int64_t offset, int64_t size) {
    by_offset_[offset] = size;
    by_size_.emplace(size, offset);
  }
  int64_t Remove(std::map<int64_t, int64_t>::iterator gap) {
    const int64_t size = gap->second;
    by_size_.erase({size, gap->first});
    by_offset_.erase(gap);
    return size;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t top_ = 0;
};

// Best fit in the order of the steps.
ArenaSize PlaceInTime(std::vector<Buffer*> by_start) {
  std::ranges::stable_sort(by_start, {}, &Buffer::first_step);
  std::vector<Buffer*> by_end = by_start;
  std::ranges::stable_sort(by_end, {}, &Buffer::last_step);
  FreeList free;
  ArenaSize size;
  int64_t live = 0;
  auto ending = by_end.begin();
  for (Buffer* buffer : by_start) {
    for (; (*ending)->last_step < buffer->first_step; ++ending) {
      free.Give((*ending)->arena_offset, SizeOf(*ending));
      live -= SizeOf(*ending);
    }
    buffer->arena_offset = free.Take(SizeOf(buffer));
    live += SizeOf(buffer);
    size = {std::max(size.bytes, free.top()), std::max(size.live_bytes, live)};
  }
  return size;
}

// Puts each buffer in turn into the smallest gap among the earlier ones that are live with it. Returns the
// buffer that ends highest.
Buffer* PlaceByPriority(std::span<Buffer* const> buffers) {
  std::vector<Buffer*> placed;  // By offset.
  for (Buffer* buffer : buffers) {
    int64_t end = 0;
    int64_t best_offset = -1;
    int64_t best_gap = std::numeric_limits<int64_t>::max();
    for (const Buffer* other : placed) {
      if (other->last_step < buffer->first_step || buffer->last_step < other->first_step) continue;
      const int64_t gap = other->arena_offset - end;
      if (gap >= SizeOf(buffer) && gap < best_gap) {
        best_gap = gap;
        best_offset = end;
      }
      end = std::max(end, EndOf(other));
    }
    buffer->arena_offset = best_offset < 0 ? end : best_offset;
    placed.insert(std::ranges::upper_bound(placed, buffer->arena_offset, {}, &Buffer::arena_offset), buffer);
  }
  return std::ranges::max(placed, {}, EndOf);
}

}  // namespace

ArenaSize PlanArena(std::vector<Buffer*> buffers) {
  std::erase_if(buffers, [](const Buffer* buffer) { return buffer->bytes == 0; });
  ArenaSize best = PlaceInTime(buffers);
  if (buffers.size() > kMostBuffersByPriority) return best;

  std::vector<int64_t> offsets(buffers.size());
  const auto remember = [&] { std::ranges::transform(buffers, offsets.begin(), &Buffer::arena_offset); };
  remember();
  // Largest first. The buffer that then sticks out goes to the front for the next round.
  std::vector<Buffer*> priority = buffers;
  std::ranges::stable_sort(priority, std::greater(), &Buffer::bytes);
  for (int round = 0; round < kPriorityRounds && best.bytes > best.live_bytes + best.live_bytes / 50;
       ++round) {
    Buffer* highest = PlaceByPriority(priority);
    if (EndOf(highest) < best.bytes) {
      best.bytes = EndOf(highest);
      remember();
    }
    const auto position = std::ranges::find(priority, highest);
    std::rotate(priority.begin(), position, position + 1);
  }
  for (size_t i = 0; i < buffers.size(); ++i) buffers[i]->arena_offset = offsets[i];
  return best;
}

}  // namespace graphweld
