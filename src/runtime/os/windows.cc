// Windows 10 and later. The build has no SDK, so this declares what it calls.
#include <algorithm>
#include <bit>

#include "runtime/host_interface.h"
#include "runtime/os/os.h"

#define KILN_IMPORT extern "C" __declspec(dllimport)

KILN_IMPORT void* VirtualAlloc(void* address, size_t bytes, uint32_t action, uint32_t protection);
KILN_IMPORT int VirtualFree(void* address, size_t bytes, uint32_t action);
KILN_IMPORT int GetProcessAffinityMask(intptr_t process, uint64_t* of_process, uint64_t* of_system);
KILN_IMPORT uint32_t GetActiveProcessorCount(uint16_t group);
KILN_IMPORT uintptr_t CreateThread(void* security, size_t stack_bytes, uint32_t (*main)(void*), void* argument,
                                   uint32_t flags, uint32_t* id);
KILN_IMPORT uint32_t WaitForSingleObject(uintptr_t handle, uint32_t milliseconds);
KILN_IMPORT int CloseHandle(uintptr_t handle);
KILN_IMPORT int SwitchToThread();
KILN_IMPORT int WaitOnAddress(void* address, void* expected, size_t bytes, uint32_t milliseconds);
KILN_IMPORT void WakeByAddressAll(void* address);
KILN_IMPORT int QueryPerformanceCounter(int64_t* ticks);
KILN_IMPORT int QueryPerformanceFrequency(int64_t* ticks_a_second);
KILN_IMPORT void* _aligned_malloc(size_t bytes, size_t alignment);
KILN_IMPORT void _aligned_free(void* memory);

namespace kiln::runtime::os {
namespace {

/// From here up a block gets pages of its own, which go back to the system when it is released.
constexpr size_t kPagesThreshold = size_t{384} << 10;
constexpr size_t kStackBytes = size_t{8} << 20;
constexpr uint32_t kReserveAndCommit = 0x3000, kRelease = 0x8000, kReadWrite = 4, kOnlyReserveStack = 0x10000;
constexpr uint32_t kForever = UINT32_MAX;
constexpr uint16_t kAllGroups = UINT16_MAX;
constexpr intptr_t kThisProcess = -1;

int64_t ticks_a_second = 0;

__attribute__((constructor)) void read_clock_rate() { QueryPerformanceFrequency(&ticks_a_second); }

uint32_t thread_main(void* thread) {
  const Thread& self = *static_cast<Thread*>(thread);
  self.main(self.argument);
  return 0;
}

}  // namespace

void* allocate(size_t bytes) {
  return bytes < kPagesThreshold ? _aligned_malloc(bytes, kAlignment)
                                 : VirtualAlloc(nullptr, bytes, kReserveAndCommit, kReadWrite);
}

void release(void* memory, size_t bytes) {
  if (bytes < kPagesThreshold)
    _aligned_free(memory);
  else
    VirtualFree(memory, 0, kRelease);
}

void expect_reads(const void* /*memory*/, size_t /*bytes*/) {}

int available_cpus() {
  uint64_t allowed = 0, all = 0;
  GetProcessAffinityMask(kThisProcess, &allowed, &all);
  // A process with threads in several groups of 64 CPUs has no mask.
  return std::max(allowed != 0 ? std::popcount(allowed) : static_cast<int>(GetActiveProcessorCount(kAllGroups)), 1);
}

bool start(Thread& thread) {
  thread.handle = CreateThread(nullptr, kStackBytes, thread_main, &thread, kOnlyReserveStack, nullptr);
  return thread.handle != 0;
}

void join(Thread& thread) {
  WaitForSingleObject(thread.handle, kForever);
  CloseHandle(thread.handle);
}

uint32_t fork_depth() { return 0; }

void yield() { SwitchToThread(); }
void wait(std::atomic<uint32_t>& word, uint32_t expected) { WaitOnAddress(&word, &expected, sizeof word, kForever); }
void wake_all(std::atomic<uint32_t>& word) { WakeByAddressAll(&word); }

int64_t nanoseconds() {
  constexpr int64_t kSecond = 1'000'000'000;
  int64_t ticks = 0;
  QueryPerformanceCounter(&ticks);
  return ticks / ticks_a_second * kSecond + ticks % ticks_a_second * kSecond / ticks_a_second;
}

// Windows asks for no permission: the registers that it saves may be used.
CpuFeatures allowed_features(CpuFeatures wanted) { return wanted; }

}  // namespace kiln::runtime::os
