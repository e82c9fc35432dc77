#pragma once

#include <atomic>
#include <cstdint>

#include "kiln/abi.h"
#include "runtime/os/os.h"

namespace kiln::runtime {

/// Runs the parallel loops of one context, on threads of its own or through the user's parallel-for.
///
/// Worker N starts on the Nth contiguous share of every loop, so that it mostly reads what it wrote in the kernel
/// before. Then it steals from the ends of the others' shares. A loop is over when its tasks are, whichever workers ran
/// them, so a thread that is asleep or has no CPU delays nothing that it has not begun.
class Pool {
 public:
  using Task = int (*)(void* worker_context, int index, uint8_t* closure);
  /// Calls a task for consecutive indices, and gives its first result that is not 0, or else 0.
  using RunTasks = int (*)(void* worker_context, Task task, int first, int count, uint8_t* closure);

  /// A worker's share of the current loop. Everything that it needs in order to start is in one cache line.
  struct alignas(64) Slot {
    /// The tasks that nobody has claimed: the first in the low half, the end in the high half.
    std::atomic<uint64_t> unclaimed = 0;
    /// Valid for whoever has claimed tasks and not yet reported them.
    Task task = nullptr;
    uint8_t* closure = nullptr;
    int first_index = 0;

    /// What this worker's tasks are given.
    void* worker_context = nullptr;
    Pool* pool = nullptr;
    os::Thread thread;
    /// Prefetchers fetch cache lines in pairs, so neighbours are kept a line apart.
    char gap[56] = {};
  };

  /// The caller of `run` is worker 0. If the system refuses a thread, the pool goes on with those that it has.
  void start(Slot* slots, int count, RunTasks run_tasks, const KilnParallelFor& parallel_for);
  void stop();

  /// Brackets a series of loops, between which the threads stay awake longer. After a fork, `begin` starts new ones.
  void begin();
  void end() { busy_.store(false, std::memory_order_relaxed); }

  /// Calls `task` for `count` indices from `first`, and gives a result of one that is not 0, or else 0.
  int run(Task task, int first, int count, uint8_t* closure);

 private:
  static void thread_main(void* slot);
  static void user_job(void* pool, int32_t worker);

  void start_threads();
  void work(int worker);
  uint32_t drain(Slot& slot, void* worker_context, bool from_end);
  bool await_share(const Slot& slot);
  void await_completion();
  void wake_sleepers();

  Slot* slots_ = nullptr;
  int count_ = 1;
  RunTasks run_tasks_ = nullptr;
  KilnParallelFor parallel_for_ = {};
  bool has_threads_ = false;
  /// That of the process in which they run.
  uint32_t fork_depth_ = 0;
  std::atomic<int> failure_ = 0;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> has_sleepers_ = false;
  /// Sleeping threads wait for this to change.
  std::atomic<uint32_t> alarm_ = 0;

  /// The tasks that are not yet reported done, and kCallerAsleep.
  alignas(64) std::atomic<uint32_t> pending_ = 0;
  alignas(64) std::atomic<bool> busy_ = false;
};

}  // namespace kiln::runtime
