// Linux with any C library. It is compiled with glibc's headers, and calls only what musl and Android's have in the
// same form, with structs that are no larger. They differ in how to hear of a fork: see linux_forks.cc.
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <csignal>
#include <cstdlib>
#include <ctime>

#include "runtime/memory.h"
#include "runtime/os/cgroups.h"
#include "runtime/os/os.h"

namespace kiln::runtime::os {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
/// From here up a block covers more small pages than a first-level TLB holds, and their random physical addresses
/// collide in the L2 cache.
constexpr size_t kHugeThreshold = size_t{384} << 10;
constexpr size_t kStackBytes = size_t{8} << 20;

void* thread_main(void* thread) {
  const Thread& self = *static_cast<Thread*>(thread);
  self.main(self.argument);
  return nullptr;
}

}  // namespace

void* allocate(size_t bytes) {
  if (bytes < kHugeThreshold) {
    void* memory = nullptr;
    return posix_memalign(&memory, kAlignment, bytes) == 0 ? memory : nullptr;
  }
  bytes = round_up(bytes, kHugePage);
  void* const mapping = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  const size_t lead = -reinterpret_cast<uintptr_t>(mapping) % kHugePage;
  std::byte* const memory = static_cast<std::byte*>(mapping) + lead;
  if (lead != 0) munmap(mapping, lead);
  munmap(memory + bytes, kHugePage - lead);
  madvise(memory, bytes, MADV_HUGEPAGE);
  return memory;
}

void release(void* memory, size_t bytes) {
  if (bytes < kHugeThreshold)
    std::free(memory);
  else
    munmap(memory, round_up(bytes, kHugePage));
}

// File systems that can will then read and map them in huge pages.
void expect_reads(const void* memory, size_t bytes) { madvise(const_cast<void*>(memory), bytes, MADV_HUGEPAGE); }

int available_cpus() {
  // Not through libc, whose oldest sched_getaffinity, which an unversioned reference gets, has other parameters.
  uint64_t mask[128] = {};
  syscall(SYS_sched_getaffinity, 0, sizeof mask, mask);
  int cpus = 0;
  for (const uint64_t word : mask) cpus += std::popcount(word);
  if (const int limit = cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup")) cpus = std::min(cpus, limit);
  return std::max(cpus, 1);
}

bool start(Thread& thread) {
  // The thread inherits a full mask, so that the application's signals go to threads of its own.
  sigset_t all, saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  pthread_t handle{};
  const bool has_started = pthread_create(&handle, &attributes, thread_main, &thread) == 0;
  thread.handle = handle;
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &saved, nullptr);
  return has_started;
}

void join(Thread& thread) { pthread_join(thread.handle, nullptr); }

void yield() { sched_yield(); }

void wait(std::atomic<uint32_t>& word, uint32_t expected) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, expected, nullptr);
}

void wake_all(std::atomic<uint32_t>& word) { syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, INT_MAX); }

int64_t nanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return int64_t{time.tv_sec} * 1'000'000'000 + time.tv_nsec;
}

CpuFeatures allowed_features(CpuFeatures wanted) {
#ifdef __x86_64__
  // A process may use the tiles only once it has asked, because they enlarge every signal frame.
  constexpr long kRequestPermission = 0x1023, kTileData = 18;
  if (includes(wanted, kAmx) && syscall(SYS_arch_prctl, kRequestPermission, kTileData) != 0) wanted &= ~kAmx;
#else
  const auto require = [&](CpuFeature feature, unsigned long word, unsigned long bits) {
    if ((getauxval(word) & bits) != bits) wanted &= ~feature;
  };
#ifdef __aarch64__
  require(kDotProd, AT_HWCAP, HWCAP_ASIMDDP);
  require(kI8mm, AT_HWCAP2, HWCAP2_I8MM);
  require(kFp16, AT_HWCAP, HWCAP_FPHP | HWCAP_ASIMDHP);
#else
  require(kNeon, AT_HWCAP, HWCAP_ARM_NEON);
#endif
#endif
  return wanted;
}

}  // namespace kiln::runtime::os
