#pragma once

#include <xmmintrin.h>

#include "runtime/message.h"

namespace kiln::runtime {

/// The N of the best x86-64-vN that both the CPU and the operating system support.
int cpu_level();

/// Lists the features of that level which this machine lacks.
void write_missing_features(Message& message, int level);

/// The CPUs that affinity and cgroup quotas leave to this process.
int available_cpus();

/// The tightest quota, rounded up to whole CPUs, of the groups that the file `membership` lists and of their parents
/// under `root`; 0 if there is none.
int cgroup_cpu_limit(const char* membership, const char* root);

/// Sets the floating-point mode of kernels on this thread for a scope: round to nearest, no traps, and denormals read
/// and written as zero, because each one can cost over a hundred cycles.
class KernelFloatMode {
 public:
  KernelFloatMode() : saved_(_mm_getcsr()) { _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON | kDenormalsAreZero); }
  KernelFloatMode(const KernelFloatMode&) = delete;
  KernelFloatMode& operator=(const KernelFloatMode&) = delete;
  ~KernelFloatMode() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned kDenormalsAreZero = 0x40;
  unsigned saved_;
};

}  // namespace kiln::runtime
