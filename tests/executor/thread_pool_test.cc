#include "executor/runtime/thread_pool.h"

#include <doctest/doctest.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <stdexcept>
#include <thread>
#include <vector>

namespace graphweld {
namespace {

TEST_CASE("every task runs once, and no two at a time have the same worker") {
  for (int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    std::vector<std::atomic<int>> occupied(threads);
    std::atomic<int> clashes = 0;
    for (int round = 0; round < 500; ++round) {
      if (round % 100 == 0)
        std::this_thread::sleep_for(std::chrono::milliseconds(3));  // Workers fall asleep.
      std::vector<int> runs(round % 23);
      pool.ParallelFor(runs.size(), [&](int64_t task, int worker) {
        clashes += occupied.at(worker)++;
        ++runs[task];
        --occupied[worker];
      });
      REQUIRE_EQ(std::ranges::count(runs, 1), runs.size());
    }
    CHECK_EQ(clashes.load(), 0);
  }
}

TEST_CASE("a sleeping worker wakes up to take its share") {
  ThreadPool pool(2);
  std::this_thread::sleep_for(std::chrono::milliseconds(10));
  std::atomic<int> arrived = 0;
  std::vector<int> workers(2);
  pool.ParallelFor(2, [&](int64_t task, int worker) {
    workers[task] = worker;
    for (++arrived; arrived < 2;) std::this_thread::yield();
  });
  CHECK_NE(workers[0], workers[1]);
}

TEST_CASE("ranges cover the count and respect the grain") {
  ThreadPool pool(3);
  for (int count : {0, 1, 9, 10, 25, 1000}) {
    std::vector<int> lengths(count);
    pool.ParallelRanges(count, 10, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) lengths[i] += end - begin;
    });
    CHECK(std::ranges::all_of(lengths,
                              [&](int length) { return length >= std::min(count, 10) && length <= count; }));
  }
}

TEST_CASE("an exception in a task reaches the caller and leaves the pool usable") {
  ThreadPool pool(3);
  CHECK_THROWS_AS(pool.ParallelFor(9,
                                   [](int64_t task, int) {
                                     if (task == 7) throw std::runtime_error("task");
                                   }),
                  std::runtime_error);
  std::atomic<int> runs = 0;
  pool.ParallelFor(9, [&](int64_t, int) { ++runs; });
  CHECK_EQ(runs.load(), 9);
}

}  // namespace
}  // namespace graphweld
