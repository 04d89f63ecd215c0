#include "executor/memory/arena.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <random>

namespace graphweld {
namespace {

ArenaSize PlanAndCheck(std::vector<Buffer>& buffers) {
  std::vector<Buffer*> pointers;
  for (Buffer& buffer : buffers) pointers.push_back(&buffer);
  const ArenaSize size = PlanArena(pointers);
  for (const Buffer& a : buffers) {
    const auto collides = [&](const Buffer& b) {
      return &a != &b && a.first_step <= b.last_step && b.first_step <= a.last_step &&
             a.arena_offset < b.arena_offset + b.bytes && b.arena_offset < a.arena_offset + a.bytes;
    };
    REQUIRE(std::ranges::none_of(buffers, collides));
    REQUIRE(a.arena_offset % 64 == 0);
    REQUIRE(a.arena_offset + a.bytes <= size.bytes);
  }
  return size;
}

TEST_CASE("a chain of equal buffers needs room for two") {
  std::vector<Buffer> buffers;
  for (int step = 0; step < 9; ++step)
    buffers.push_back({.bytes = 640, .first_step = step, .last_step = step + 1});
  const ArenaSize size = PlanAndCheck(buffers);
  CHECK(size.live_bytes == 1280);
  CHECK(size.bytes == 1280);
}

TEST_CASE("no buffers need no arena") { CHECK(PlanArena({}).bytes == 0); }

TEST_CASE("buffers that are live together never overlap, and little is wasted") {
  std::mt19937 random(3);
  double waste = 0;
  constexpr int kTrials = 40;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::vector<Buffer> buffers;
    for (int step = 0; step < 60; ++step) {
      const int life = random() % 4 == 0 ? 2 + random() % 4 : 1;  // A skip connection, or the next step.
      buffers.push_back(
          {.bytes = (1000 << random() % 5) + trial, .first_step = step, .last_step = step + life});
    }
    const ArenaSize size = PlanAndCheck(buffers);
    REQUIRE(size.bytes >= size.live_bytes);
    waste += static_cast<double>(size.bytes - size.live_bytes) / size.live_bytes / kTrials;
  }
  CHECK(waste < 0.03);
}

}  // namespace
}  // namespace graphweld
