#pragma once

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

#include <cstdint>

#include "runtime/cpu_features.h"
#include "runtime/message.h"

namespace kiln::runtime {

/// Those of this architecture's features in `wanted` that both the CPU and the operating system support. Asks the
/// system for any that needs its permission.
CpuFeatures usable_features(CpuFeatures wanted);

/// Lists what this machine lacks of them.
void write_missing_features(Message& message, CpuFeatures wanted);

/// Names a target that this machine can run, if there is one.
void write_best_target(Message& message);

/// The CPUs that affinity and cgroup quotas leave to this process.
int available_cpus();

/// The tightest quota, rounded up to whole CPUs, of the groups that the file `membership` lists and of their parents
/// under `root`; 0 if there is none.
int cgroup_cpu_limit(const char* membership, const char* root);

/// Sets this thread's floating-point mode for a scope: round to nearest and no traps, and perhaps denormals read and
/// written as zero.
template <bool kFlushesDenormals>
class FloatMode {
 public:
  FloatMode() : saved_(read()) { write(kStandard | (kFlushesDenormals ? kFlush : 0)); }
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;
  ~FloatMode() { write(saved_); }

 private:
#ifdef __aarch64__
  /// FPCR.FZ covers both operands and results.
  static constexpr uint64_t kStandard = 0, kFlush = 1U << 24;
  static uint64_t read() { return __builtin_arm_rsr64("fpcr"); }
  static void write(uint64_t mode) { __builtin_arm_wsr64("fpcr", mode); }
#else
  static constexpr unsigned kDenormalsAreZero = 0x40;
  static constexpr uint64_t kStandard = _MM_MASK_MASK, kFlush = _MM_FLUSH_ZERO_ON | kDenormalsAreZero;
  static uint64_t read() { return _mm_getcsr(); }
  static void write(uint64_t mode) { _mm_setcsr(mode); }
#endif
  uint64_t saved_;
};

/// IEEE 754's default, for kernels and for calls of a GPU's driver, whose compiler would use the caller's mode and
/// whose new threads would inherit it.
using StandardFloatMode = FloatMode<false>;
using FlushingFloatMode = FloatMode<true>;

/// A short delay for a loop that polls memory.
inline void spin_briefly() {
#ifdef __aarch64__
  asm volatile("isb");  // `yield` takes no time on cores that have one hardware thread.
#else
  _mm_pause();
#endif
}

}  // namespace kiln::runtime
