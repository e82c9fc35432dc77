#pragma once
// All that the runtime asks of a system. This folder has a file for each.

#include <atomic>
#include <cstddef>
#include <cstdint>

#include "runtime/cpu_features.h"

namespace kiln::runtime::os {

/// Aligned to kAlignment, or null.
void* allocate(size_t bytes);
/// `bytes` is what `allocate` was given.
void release(void* memory, size_t bytes);
/// A hint that each run reads all of these bytes of the library.
void expect_reads(const void* memory, size_t bytes);

/// The CPUs that this process may keep busy; at least 1.
int available_cpus();

/// Stays where it is from `start` to `join`.
struct Thread {
  void (*main)(void* argument) = nullptr;
  void* argument = nullptr;
  uintptr_t handle = 0;
};

/// Gives false if the system has no thread to give.
bool start(Thread& thread);
void join(Thread& thread);
/// The forks between this process and the one that loaded the library. Threads do not survive one.
uint32_t fork_depth();

/// Offers the CPU to another thread.
void yield();
/// Sleeps if `word` is `expected`, until `wake_all`. May return early.
void wait(std::atomic<uint32_t>& word, uint32_t expected);
void wake_all(std::atomic<uint32_t>& word);

/// Never goes back. Stands still where there is no clock.
int64_t nanoseconds();

/// Those of `wanted` that the system does not rule out. On ARM only it can tell what the CPU has, and on x86 it may
/// have to be asked for permission.
CpuFeatures allowed_features(CpuFeatures wanted);

}  // namespace kiln::runtime::os
