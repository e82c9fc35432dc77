#include "runtime/pool.h"

#include <algorithm>

#include "runtime/cpu.h"

namespace kiln::runtime {
namespace {

constexpr uint32_t kCallerAsleep = 1U << 31;

// Waking a thread takes tens of microseconds, longer than many kernels. So a waiting thread first spins, then offers
// its CPU to any other thread that wants it, and only then sleeps.
constexpr int64_t kSpinNanoseconds = 50'000;
constexpr int64_t kAwakeBetweenRunsNanoseconds = 500'000;
constexpr int64_t kAwakeInRunNanoseconds = 3'000'000;

/// Polls `ready` until it holds, or for as many nanoseconds as `patience` gives.
template <typename Ready, typename Patience>
bool poll(Ready ready, Patience patience) {
  for (int64_t start = 0;;) {
    for (int i = 0; i < 64; ++i) {
      if (ready()) return true;
      spin_briefly();
    }
    const int64_t time = os::nanoseconds();
    if (start == 0) start = time;
    if (time - start > patience()) return false;
    if (time - start > kSpinNanoseconds) os::yield();
  }
}

constexpr uint64_t pack(uint32_t first, uint32_t end) { return first | uint64_t{end} << 32; }
constexpr uint32_t first_of(uint64_t range) { return static_cast<uint32_t>(range); }
constexpr uint32_t end_of(uint64_t range) { return static_cast<uint32_t>(range >> 32); }
constexpr bool is_empty(uint64_t range) { return first_of(range) == end_of(range); }

}  // namespace

void Pool::start(Slot* slots, int count, RunTasks run_tasks, const KilnParallelFor& parallel_for) {
  slots_ = slots;
  count_ = count;
  run_tasks_ = run_tasks;
  parallel_for_ = parallel_for;
  if (count > 1 && parallel_for.run == nullptr) start_threads();
}

void Pool::start_threads() {
  has_threads_ = true;
  fork_depth_ = os::fork_depth();
  int started = 1;
  for (; started < count_; ++started) {
    Slot& slot = slots_[started];
    slot.pool = this;
    slot.thread = {thread_main, &slot};
    if (!os::start(slot.thread)) break;
  }
  count_ = started;
}

void Pool::stop() {
  if (!has_threads_ || fork_depth_ != os::fork_depth()) return;
  stopping_.store(true);
  wake_sleepers();
  for (int worker = 1; worker < count_; ++worker) os::join(slots_[worker].thread);
  has_threads_ = false;
}

void Pool::begin() {
  if (!has_threads_) return;
  if (fork_depth_ != os::fork_depth()) start_threads();
  busy_.store(true, std::memory_order_relaxed);
}

int Pool::run(Task task, int first, int count, uint8_t* closure) {
  const int workers = std::min(count_, count);
  if (workers <= 1) return run_tasks_(slots_[0].worker_context, task, first, count, closure);

  pending_.store(count, std::memory_order_relaxed);
  const auto boundary = [&](int64_t worker) { return static_cast<uint32_t>((worker * count + workers - 1) / workers); };
  for (int worker = workers - 1; worker >= 0; --worker) {
    Slot& slot = slots_[worker];
    slot.task = task;
    slot.closure = closure;
    slot.first_index = first;
    slot.unclaimed.store(pack(boundary(worker), boundary(worker + 1)), std::memory_order_release);
  }

  if (parallel_for_.run != nullptr) {
    parallel_for_.run(parallel_for_.user, workers, user_job, this);
  } else {
    // Either a thread that is going to sleep sees its share, or this sees its flag.
    std::atomic_thread_fence(std::memory_order_seq_cst);
    if (has_sleepers_.load(std::memory_order_relaxed)) wake_sleepers();
    work(0);
    await_completion();
  }
  return failure_.load(std::memory_order_relaxed) == 0 ? 0 : failure_.exchange(0);
}

/// Runs tasks of the slot until it has no more, and gives their number.
uint32_t Pool::drain(Slot& slot, void* worker_context, bool from_end) {
  uint32_t done = 0;
  uint64_t range = slot.unclaimed.load(std::memory_order_relaxed);
  while (!is_empty(range)) {
    // Claims shrink with what is left, so that they are few and yet the workers finish together.
    const uint32_t first = first_of(range), end = end_of(range);
    const uint32_t size = std::max((end - first) / 4, 1U);
    const uint64_t rest = from_end ? pack(first, end - size) : pack(first + size, end);
    // If `range` is from an earlier loop and yet matches, the claim is as good: nothing else is read before it.
    if (!slot.unclaimed.compare_exchange_weak(range, rest, std::memory_order_acquire, std::memory_order_relaxed))
      continue;
    const int start = slot.first_index + static_cast<int>(from_end ? end - size : first);
    if (const int result = run_tasks_(worker_context, slot.task, start, static_cast<int>(size), slot.closure))
      failure_.store(result, std::memory_order_relaxed);
    done += size;
    range = rest;
  }
  return done;
}

void Pool::work(int worker) {
  void* const worker_context = slots_[worker].worker_context;
  Slot* const own = slots_ + worker;
  for (int victim = worker;;) {
    if (const uint32_t done = drain(slots_[victim], worker_context, victim != worker)) {
      const uint32_t left = pending_.fetch_sub(done, std::memory_order_acq_rel) - done;
      if (left == kCallerAsleep) os::wake_all(pending_);
      if ((left & ~kCallerAsleep) == 0) return;
    }
    victim = victim + 1 == count_ ? 0 : victim + 1;
    // A share of its own means that the next loop has begun.
    if (victim == worker || !is_empty(own->unclaimed.load(std::memory_order_relaxed))) return;
  }
}

void Pool::await_completion() {
  const auto is_done = [&] { return (pending_.load(std::memory_order_acquire) & ~kCallerAsleep) == 0; };
  if (poll(is_done, [] { return kAwakeInRunNanoseconds; })) return;
  for (uint32_t left = 0; (left = pending_.fetch_or(kCallerAsleep) | kCallerAsleep) != kCallerAsleep;)
    os::wait(pending_, left);
}

/// Gives false when the pool stops.
bool Pool::await_share(const Slot& slot) {
  const auto is_ready = [&] { return !is_empty(slot.unclaimed.load()) || stopping_.load(); };
  const auto patience = [&] {
    return busy_.load(std::memory_order_relaxed) ? kAwakeInRunNanoseconds : kAwakeBetweenRunsNanoseconds;
  };
  while (!poll(is_ready, patience)) {
    const uint32_t alarm = alarm_.load();
    has_sleepers_.store(true);
    if (!is_ready()) os::wait(alarm_, alarm);
  }
  return !stopping_.load(std::memory_order_relaxed);
}

void Pool::wake_sleepers() {
  has_sleepers_.store(false);
  alarm_.fetch_add(1);
  os::wake_all(alarm_);
}

void Pool::thread_main(void* slot) {
  const Slot& own = *static_cast<Slot*>(slot);
  Pool& pool = *own.pool;
  const StandardFloatMode mode;
  while (pool.await_share(own)) pool.work(static_cast<int>(&own - pool.slots_));
}

void Pool::user_job(void* pool, int32_t worker) {
  const StandardFloatMode mode;
  static_cast<Pool*>(pool)->work(worker);
}

}  // namespace kiln::runtime
