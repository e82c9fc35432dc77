// No system at all: memory is what the caller has given, and there is one thread and no clock.
#include "runtime/memory.h"
#include "runtime/os/heap.h"
#include "runtime/os/os.h"

namespace kiln::runtime::os {
namespace {

constinit Heap heap;

/// The arena that was given last, and the bytes of those before it.
std::byte *arena_start = nullptr, *arena_end = nullptr;
size_t earlier_bytes = 0;
/// How far into that arena a block has reached. The heap takes the first gap that fits, so none needs more.
std::atomic<size_t> reach = 0;

}  // namespace

void* allocate(size_t bytes) {
  auto* const block = static_cast<std::byte*>(heap.allocate(bytes));
  if (block < arena_start || block >= arena_end) return block;
  // With room to align an arena that lies elsewhere.
  const size_t end = block - arena_start + round_up(bytes) + kAlignment;
  for (size_t known = reach.load(); known < end && !reach.compare_exchange_weak(known, end);) {
  }
  return block;
}

void release(void* memory, size_t bytes) { heap.release(memory, bytes); }
void expect_reads(const void* /*memory*/, size_t /*bytes*/) {}

int available_cpus() { return 1; }
bool start(Thread& /*thread*/) { return false; }
void join(Thread& /*thread*/) {}
uint32_t fork_depth() { return 0; }

void yield() {}
void wait(std::atomic<uint32_t>& /*word*/, uint32_t /*expected*/) {}
void wake_all(std::atomic<uint32_t>& /*word*/) {}

int64_t nanoseconds() { return 0; }

// On armv7 only privileged code could look for NEON, so the target's word is taken.
CpuFeatures allowed_features(CpuFeatures wanted) {
#ifdef __aarch64__
  // Linux lets a program read these registers too.
  const auto require = [&](CpuFeature feature, uint64_t id, int field) {
    if (const uint64_t level = (id >> field) % 16; level == 0 || level == 15) wanted &= ~feature;
  };
  if (includes(wanted, kDotProd)) require(kDotProd, __builtin_arm_rsr64("id_aa64isar0_el1"), 44);
  if (includes(wanted, kI8mm)) require(kI8mm, __builtin_arm_rsr64("id_aa64isar1_el1"), 52);
  if (includes(wanted, kFp16)) require(kFp16, __builtin_arm_rsr64("id_aa64pfr0_el1"), 20);
#endif
  return wanted;
}

#ifdef __arm__
// What libgcc's divisions and the tables for unwinding name. Nothing divides by zero, and nothing unwinds.
extern "C" void raise(int /*signal*/) { __builtin_trap(); }
extern "C" void __aeabi_unwind_cpp_pr0() { __builtin_trap(); }
extern "C" void __aeabi_unwind_cpp_pr1() { __builtin_trap(); }
extern "C" void __aeabi_unwind_cpp_pr2() { __builtin_trap(); }
#endif

extern "C" void kiln_export_give_arena(void* memory, size_t bytes) {
  earlier_bytes += arena_end - arena_start;
  arena_start = static_cast<std::byte*>(memory);
  arena_end = arena_start + bytes;
  reach = 0;
  heap.add(memory, bytes);
}

extern "C" size_t kiln_export_arena_used() { return earlier_bytes + reach; }

}  // namespace kiln::runtime::os
