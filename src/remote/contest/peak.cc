#include "remote/contest/peak.h"

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <thread>
#include <vector>

#include "runtime/os/os.h"

namespace kiln {
namespace {

#ifdef __aarch64__
// Up to four units, with a latency of four cycles.
constexpr int kChains = 20;
#else
// Two units with a latency of up to five cycles need ten independent sums; twelve still fit in sixteen registers.
constexpr int kChains = 12;
#endif
// A burst takes about a millisecond, so that some run without being interrupted even on a busy machine.
constexpr int64_t kSteps = 500'000;
constexpr int kBursts = 100;
constexpr int kSweeps = 7;
constexpr size_t kStreamBytes = size_t{sizeof(void*) == 8 ? 512 : 64} << 20;  // 32-bit boards have little memory.

template <int Lanes>
using Floats [[gnu::vector_size(Lanes * sizeof(float))]] = float;

template <int Lanes>
[[gnu::always_inline]] inline float multiply_and_add(float seed) {
  Floats<Lanes> sums[kChains];
  for (int chain = 0; chain < kChains; ++chain) sums[chain] = Floats<Lanes>{} + seed * static_cast<float>(chain);
  for (int64_t step = 0; step < kSteps; ++step) {
#pragma GCC unroll 20
    for (auto& sum : sums) {
#ifndef __x86_64__
      sum += sum * (seed - 0.5F);  // ARM's instruction accumulates in place, so the other form would cost a move.
#else
      sum = sum * seed + seed;
#endif
    }
  }
  float total = 0;
  for (const auto& sum : sums) {
    for (int lane = 0; lane < Lanes; ++lane) total += sum[lane];
  }
  return total;
}

struct Arithmetic {
  int lanes;
  float (*run)(float seed);
};

#ifndef __x86_64__
[[gnu::target("neon")]] float with_neon(float seed) { return multiply_and_add<4>(seed); }

Arithmetic widest_arithmetic() { return {4, with_neon}; }
#else
[[gnu::target("avx512f")]] float with_avx512(float seed) { return multiply_and_add<16>(seed); }
[[gnu::target("avx2,fma")]] float with_avx2(float seed) { return multiply_and_add<8>(seed); }
float with_sse(float seed) { return multiply_and_add<4>(seed); }

Arithmetic widest_arithmetic() {
  if (__builtin_cpu_supports("avx512f")) return {16, with_avx512};
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return {8, with_avx2};
  return {4, with_sse};
}
#endif

/// Touches one word in each cache line, of several streams at once, so that memory is the limit and arithmetic is not.
uint64_t read_lines(const uint64_t* words, size_t count) {
  constexpr size_t kStreams = 4;
  constexpr size_t kWordsInLine = 8;
  const size_t length = count / kStreams;
  uint64_t total = 0;
  for (size_t i = 0; i < length; i += kWordsInLine) {
    for (size_t stream = 0; stream < kStreams; ++stream) total += words[stream * length + i];
  }
  return total;
}

/// The shortest time that `work` takes: whatever else the machine is doing can only lengthen it.
double best_seconds(int trials, const std::function<void()>& work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

void on_each_thread(int threads, const std::function<void(int thread)>& work) {
  std::vector<std::jthread> others;
  for (int thread = 1; thread < threads; ++thread) others.emplace_back(work, thread);
  work(0);
}

}  // namespace

double measure_peak_flops(int threads) {
  const Arithmetic arithmetic = widest_arithmetic();
  const auto burst = [&] {
    volatile float opaque = 0.5F;
    opaque = arithmetic.run(opaque);
  };
  // Each thread is timed by itself, so threads that share a CPU would each claim all of it.
  std::vector<double> rates(std::min(threads, runtime::os::available_cpus()));
  on_each_thread(static_cast<int>(rates.size()), [&](int thread) {
    rates[thread] = 2.0 * arithmetic.lanes * kChains * kSteps / best_seconds(kBursts, burst);
  });
  return std::accumulate(rates.begin(), rates.end(), 0.0);
}

double measure_peak_bandwidth(int threads) {
  const std::vector<uint64_t> words(kStreamBytes / sizeof(uint64_t), 1);
  const size_t share = words.size() / threads;
  const auto read_share = [&](int thread) {
    [[maybe_unused]] volatile const uint64_t kept = read_lines(words.data() + share * thread, share);
  };
  return static_cast<double>(kStreamBytes) / best_seconds(kSweeps, [&] { on_each_thread(threads, read_share); });
}

}  // namespace kiln
