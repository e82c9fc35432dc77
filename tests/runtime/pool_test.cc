#include "runtime/pool.h"

#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "runtime/cpu.h"

namespace kiln::runtime {
namespace {

using Body = std::function<int(int worker, int index)>;

class TestPool {
 public:
  explicit TestPool(int threads, const KilnParallelFor& parallel_for = {}) : slots_(threads), numbers_(threads) {
    std::iota(numbers_.begin(), numbers_.end(), 0);
    for (int i = 0; i < threads; ++i) slots_[i].worker_context = &numbers_[i];
    const auto run_tasks = [](void* worker, Pool::Task task, int first, int count, uint8_t* closure) {
      int result = 0;
      for (int i = 0; i < count && result == 0; ++i) result = task(worker, first + i, closure);
      return result;
    };
    pool_.start(slots_.data(), threads, run_tasks, parallel_for);
  }
  ~TestPool() { pool_.stop(); }

  int run(int first, int count, Body body) {
    const auto task = [](void* worker, int index, uint8_t* closure) {
      return (*reinterpret_cast<Body*>(closure))(*static_cast<int*>(worker), index);
    };
    pool_.begin();
    const int result = pool_.run(task, first, count, reinterpret_cast<uint8_t*>(&body));
    pool_.end();
    return result;
  }

  bool runs_each_index_once(int first, int count) {
    std::vector<std::atomic<int>> calls(count);
    run(first, count, [&](int, int index) { return ++calls.at(index - first), 0; });
    return std::ranges::all_of(calls, [](const auto& number) { return number == 1; });
  }

  /// Runs one task on each worker: none returns until all have begun.
  void run_together(const std::function<void(int worker, int index)>& body) {
    const int count = static_cast<int>(slots_.size());
    std::atomic<int> begun = 0;
    run(0, count, [&](int worker, int index) {
      for (++begun; begun < count;) std::this_thread::yield();
      body(worker, index);
      return 0;
    });
  }

 private:
  Pool pool_;
  std::vector<Pool::Slot> slots_;
  std::vector<int> numbers_;
};

void let_threads_fall_asleep() { std::this_thread::sleep_for(std::chrono::milliseconds(20)); }

TEST(Pool, RunsEveryIndexOnceWithAnyNumberOfThreads) {
  for (const int threads : {1, 2, 3, 32}) {
    TestPool pool(threads);
    for (int round = 0; round < 3000; ++round)
      ASSERT_TRUE(pool.runs_each_index_once(round % 7 - 3, round % 67)) << threads << " threads, round " << round;
    EXPECT_TRUE(pool.runs_each_index_once(0, 100'000));
  }
}

TEST(Pool, OneThreadRunsInOrderOnTheCaller) {
  std::vector<int> order;
  const auto caller = std::this_thread::get_id();
  TestPool(1).run(5, 3, [&](int, int index) {
    EXPECT_EQ(std::this_thread::get_id(), caller);
    order.push_back(index);
    return 0;
  });
  EXPECT_EQ(order, (std::vector{5, 6, 7}));
}

TEST(Pool, SleepingThreadsWakeAndTakeTheirOwnShares) {
  TestPool pool(4);
  for (int round = 0; round < 3; ++round) {
    let_threads_fall_asleep();
    pool.run_together([](int worker, int index) { EXPECT_EQ(worker, index); });
  }
}

TEST(Pool, TheCallerSleepsUntilASlowTaskEnds) {
  std::atomic<int> done = 0;
  TestPool(2).run_together([&](int worker, int) {
    if (worker == 1) let_threads_fall_asleep();
    ++done;
  });
  EXPECT_EQ(done, 2);
}

TEST(Pool, OthersStealTheShareOfAStuckWorker) {
  std::atomic<int> done = 0;
  TestPool(2).run(0, 8, [&](int, int index) {
    while (index == 0 && done < 7) std::this_thread::yield();
    return ++done, 0;
  });
  EXPECT_EQ(done, 8);
}

TEST(Pool, ReportsAFailureOnlyForItsOwnLoop) {
  for (const int threads : {1, 3}) {
    TestPool pool(threads);
    EXPECT_EQ(pool.run(0, 50, [](int, int index) { return index == 41 ? -11 : 0; }), -11);
    EXPECT_EQ(pool.run(0, 50, [](int, int) { return 0; }), 0);
  }
}

TEST(Pool, ThreadsDoNotInheritTheCallersFloatMode) {
  const FlushingFloatMode callers;
  TestPool(3).run_together([](int worker, int) {
    if (worker != 0) EXPECT_EQ(_MM_GET_FLUSH_ZERO_MODE(), _MM_FLUSH_ZERO_OFF);
  });
}

TEST(Pool, AUsersParallelForGetsOneJobForEachWorker) {
  std::vector<int> counts;
  const auto backwards = [](void* user, int32_t count, void (*job)(void*, int32_t), void* argument) {
    static_cast<std::vector<int>*>(user)->push_back(count);
    while (count > 0) job(argument, --count);
    EXPECT_EQ(_MM_GET_FLUSH_ZERO_MODE(), _MM_FLUSH_ZERO_ON);
  };
  const FlushingFloatMode callers;
  TestPool pool(4, {backwards, &counts});
  EXPECT_TRUE(pool.runs_each_index_once(0, 1000));
  EXPECT_TRUE(pool.runs_each_index_once(0, 3));
  EXPECT_TRUE(pool.runs_each_index_once(0, 1));
  EXPECT_EQ(counts, (std::vector{4, 3}));
}

TEST(Pool, AForkedChildGetsThreadsOfItsOwn) {
  TestPool pool(3);
  pool.run_together([](int, int) {});
  const pid_t child = fork();
  if (child == 0) {
    alarm(60);
    pool.run_together([](int, int) {});
    _exit(pool.runs_each_index_once(0, 100) ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace kiln::runtime
