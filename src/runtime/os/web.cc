// WebAssembly in a browser or in node. The other side of this file is the JavaScript in runtime/web.
#include "runtime/os/web.h"

#include <algorithm>
#include <new>

#include "kiln/abi.h"
#include "runtime/exports.h"
#include "runtime/memory.h"
#include "runtime/os/heap.h"
#include "runtime/os/os.h"

extern "C" {
[[clang::import_name("milliseconds")]] double kiln_web_milliseconds();
[[clang::import_name("is_cancelled")]] int kiln_web_is_cancelled();

// Nothing runs when a module is dropped.
int __cxa_atexit(void (* /*function*/)(void*), void* /*argument*/, void* /*library*/) { return 0; }
}

// As runtime/web/library.js reads and writes them.
static_assert(sizeof(DLTensor) == 40 && sizeof(KilnTensorInfo) == 20 && sizeof(KilnPort) == 20 &&
              sizeof(KilnModelInfo) == 48 && sizeof(KilnKernelProfile) == 48 && sizeof(KilnGeneration) == 104);

namespace kiln::runtime::os {
namespace {

constexpr size_t kPageBytes = 64 << 10;
/// Each growth of the memory costs the engine about as much as a small model's run.
constexpr size_t kLeastGrowth = 16;
/// A waiting thread looks this often whether another has crashed.
constexpr int64_t kLookNanoseconds = 200'000'000;

/// Where a worker waits for threads to run. Workers start only while JavaScript's event loop turns, so they are made
/// beforehand. A seat lies just above its worker's stack.
struct alignas(kAlignment) Seat {
  std::atomic<uint32_t> is_taken = 0;
  Thread* thread = nullptr;
  Seat* next = nullptr;
};

constinit Heap heap;
Seat* seats = nullptr;
bool caller_may_block = false;
std::atomic<bool> has_crashed = false;

bool is_caller() { return reinterpret_cast<uintptr_t>(__builtin_frame_address(0)) <= kWebStackBytes; }

void sleep(std::atomic<uint32_t>& word, uint32_t expected, int64_t nanoseconds) {
  __builtin_wasm_memory_atomic_wait32(reinterpret_cast<int*>(&word), static_cast<int>(expected), nanoseconds);
}

}  // namespace

void* allocate(size_t bytes) {
  for (;;) {  // Another thread may take what this one adds.
    if (void* const memory = heap.allocate(bytes)) return memory;
    // The memory never shrinks, so what is free at its end must count.
    const size_t there = std::min(heap.free_bytes_before(__builtin_wasm_memory_size(0) * kPageBytes), bytes);
    const size_t pages = std::max((bytes - there) / kPageBytes + 1, kLeastGrowth);
    const size_t first = __builtin_wasm_memory_grow(0, pages);
    if (first == SIZE_MAX) return nullptr;
    heap.add(reinterpret_cast<void*>(first * kPageBytes), pages * kPageBytes);
  }
}

void release(void* memory, size_t bytes) { heap.release(memory, bytes); }
void expect_reads(const void* /*memory*/, size_t /*bytes*/) {}

// JavaScript always names a number.
int available_cpus() { return 1; }

bool start(Thread& thread) {
  for (Seat* seat = seats; seat != nullptr; seat = seat->next) {
    if (seat->is_taken.load() != 0) continue;
    seat->thread = &thread;
    thread.handle = reinterpret_cast<uintptr_t>(seat);
    seat->is_taken.store(1);
    wake_all(seat->is_taken);
    return true;
  }
  return false;
}

void join(Thread& thread) {
  Seat& seat = *reinterpret_cast<Seat*>(thread.handle);
  while (seat.is_taken.load() != 0) wait(seat.is_taken, 1);
}

uint32_t fork_depth() { return 0; }

// The shortest sleep is WebAssembly's only way, and takes too long for the caller, on whom every loop waits.
void yield() {
  std::atomic<uint32_t> unwatched = 0;
  if (!is_caller()) sleep(unwatched, 0, 10'000);
}

// A page's main thread may not block, so it polls.
void wait(std::atomic<uint32_t>& word, uint32_t expected) {
  if (!is_caller()) return sleep(word, expected, -1);
  if (has_crashed.load()) __builtin_trap();
  if (caller_may_block) sleep(word, expected, kLookNanoseconds);
}

void wake_all(std::atomic<uint32_t>& word) {
  __builtin_wasm_memory_atomic_notify(reinterpret_cast<int*>(&word), UINT32_MAX);
}

int64_t nanoseconds() { return static_cast<int64_t>(kiln_web_milliseconds() * 1e6); }

CpuFeatures allowed_features(CpuFeatures wanted) { return wanted; }

extern "C" {

void* kiln_web_allocate(size_t bytes) { return allocate(bytes); }
void kiln_web_release(void* memory, size_t bytes) { release(memory, bytes); }
void kiln_web_allow_blocking() { caller_may_block = true; }
void kiln_web_report_crash() { has_crashed.store(true); }

KilnStatus kiln_web_create(int32_t threads, int32_t profile, int32_t random_series, KilnContext** context) {
  KilnOptions options = kiln_default_options();
  options.threads = threads;
  options.profile = profile;
  options.random_series = random_series;
  options.pads_sub_byte_types = 1;
  options.cancel.is_requested = [](void* /*user*/) { return kiln_web_is_cancelled(); };
  return kiln_export_create(&options, context);
}

/// Null if there is no memory for it.
Seat* kiln_web_new_seat() {
  auto* const stack = static_cast<std::byte*>(allocate(kWebStackBytes + sizeof(Seat)));
  return stack == nullptr ? nullptr : new (stack + kWebStackBytes) Seat;
}

/// Once its worker is there.
void kiln_web_offer_seat(Seat* seat) {
  seat->next = seats;
  seats = seat;
}

/// A worker's whole life.
[[noreturn]] void kiln_web_serve(Seat* seat) {
  for (;;) {
    while (seat->is_taken.load() == 0) wait(seat->is_taken, 0);
    seat->thread->main(seat->thread->argument);
    seat->is_taken.store(0);
    wake_all(seat->is_taken);
  }
}
}

}  // namespace kiln::runtime::os
