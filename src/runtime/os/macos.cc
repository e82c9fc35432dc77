// macOS on Apple silicon. The build has no SDK, so this declares what it calls of libSystem.
#include <algorithm>

#include "runtime/host_interface.h"
#include "runtime/os/os.h"

extern "C" {
struct ThreadAttributes {
  int64_t opaque[8];
};
int pthread_attr_init(ThreadAttributes* attributes);
int pthread_attr_setstacksize(ThreadAttributes* attributes, size_t bytes);
int pthread_attr_destroy(ThreadAttributes* attributes);
int pthread_create(uintptr_t* thread, const ThreadAttributes* attributes, void* (*main)(void*), void* argument);
int pthread_join(uintptr_t thread, void** result);
int pthread_atfork(void (*prepare)(), void (*parent)(), void (*child)());
int pthread_sigmask(int how, const uint32_t* signals, uint32_t* before);
int posix_memalign(void** memory, size_t alignment, size_t bytes);
void free(void* memory);
int sched_yield();
int sysctlbyname(const char* name, void* value, size_t* bytes, void* new_value, size_t new_bytes);
uint64_t clock_gettime_nsec_np(int clock);
// What libc++ builds std::atomic::wait on there.
int __ulock_wait(uint32_t operation, void* word, uint64_t expected, uint32_t microseconds);
int __ulock_wake(uint32_t operation, void* word, uint64_t value);
}

namespace kiln::runtime::os {
namespace {

constexpr size_t kStackBytes = size_t{8} << 20;
constexpr int kSetMask = 3, kUptimeClock = 8;
constexpr uint32_t kCompareAndWait = 1, kWakeAll = 0x100;

uint32_t depth = 0;

__attribute__((constructor)) void watch_forks() {
  pthread_atfork(nullptr, nullptr, [] { ++depth; });
}

/// 0 if the system has no such figure.
int32_t figure(const char* name) {
  int32_t value = 0;
  size_t bytes = sizeof value;
  return sysctlbyname(name, &value, &bytes, nullptr, 0) == 0 ? value : 0;
}

void* thread_main(void* thread) {
  const Thread& self = *static_cast<Thread*>(thread);
  self.main(self.argument);
  return nullptr;
}

}  // namespace

void* allocate(size_t bytes) {
  void* memory = nullptr;
  return posix_memalign(&memory, kAlignment, bytes) == 0 ? memory : nullptr;
}

void release(void* memory, size_t /*bytes*/) { free(memory); }
void expect_reads(const void* /*memory*/, size_t /*bytes*/) {}

int available_cpus() { return std::max(figure("hw.activecpu"), 1); }

bool start(Thread& thread) {
  // The thread inherits a full mask, so that the application's signals go to threads of its own.
  const uint32_t all = UINT32_MAX;
  uint32_t saved = 0;
  pthread_sigmask(kSetMask, &all, &saved);
  ThreadAttributes attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const bool has_started = pthread_create(&thread.handle, &attributes, thread_main, &thread) == 0;
  pthread_attr_destroy(&attributes);
  pthread_sigmask(kSetMask, &saved, nullptr);
  return has_started;
}

void join(Thread& thread) { pthread_join(thread.handle, nullptr); }
uint32_t fork_depth() { return depth; }

void yield() { sched_yield(); }
void wait(std::atomic<uint32_t>& word, uint32_t expected) { __ulock_wait(kCompareAndWait, &word, expected, 0); }
void wake_all(std::atomic<uint32_t>& word) { __ulock_wake(kCompareAndWait | kWakeAll, &word, 0); }

int64_t nanoseconds() { return static_cast<int64_t>(clock_gettime_nsec_np(kUptimeClock)); }

// The M1 has all the others.
CpuFeatures allowed_features(CpuFeatures wanted) {
  return figure("hw.optional.arm.FEAT_I8MM") != 0 ? wanted : wanted & ~kI8mm;
}

}  // namespace kiln::runtime::os
