// The hash table with which passes find an earlier node or value that can stand in for a later one.
#pragma once

#include <bit>
#include <cstdint>
#include <vector>

namespace graphweld {

// Keeps the passes linear when many things share a hash and are not equal, or not in scope.
inline constexpr size_t kMaxCandidates = 64;

inline uint64_t MixHash(uint64_t hash, uint64_t value) {
  return (std::rotl(hash, 23) ^ value) * 0x9e3779b97f4a7c15;
}

// The first of each kind seen so far, in one flat table: a node for each would cost more than the pass.
template <typename T>
class Representatives {
 public:
  explicit Representatives(size_t expected) : slots_(std::bit_ceil(2 * expected + kMaxCandidates)) {}

  // An earlier item that `can_stand_in`; without one, `item` itself, which is remembered.
  template <typename Test>
  T& Find(T& item, uint64_t hash, const Test& can_stand_in) {
    const size_t home = MixHash(0, hash) >> 32;
    const auto slot_at = [&](size_t probe) -> Slot& { return slots_[(home + probe) % slots_.size()]; };
    size_t probe = 0;
    for (; probe < kMaxCandidates && slot_at(probe).item; ++probe) {
      const Slot& slot = slot_at(probe);
      if (slot.hash == hash && (slot.item == &item || (slot.item->alive && can_stand_in(*slot.item))))
        return *slot.item;
    }
    slot_at(probe < kMaxCandidates ? probe : item.id % kMaxCandidates) = {hash, &item};
    return item;
  }

 private:
  struct Slot {
    uint64_t hash = 0;
    T* item = nullptr;
  };
  std::vector<Slot> slots_;
};

}  // namespace graphweld
