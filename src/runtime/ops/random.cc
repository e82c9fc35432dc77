#include "runtime/context.h"

namespace kiln::runtime {
namespace {

/// Element `position` of the SplitMix64 series that starts at `state`.
uint64_t split_mix(uint64_t state, uint64_t position) {
  uint64_t bits = state + (position + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D049BB133111EB;
  return bits ^ (bits >> 31);
}

}  // namespace

// The integers say whether there is a seed, then give it, and then the shape.
KILN_RUNTIME_OP(random) {
  const int64_t* shape = call.integers + 2;
  const int32_t rank = call.integer_count - 2;
  const Tensor result = {call.result_storage(0, shape, rank), shape, rank};
  if (result.data == nullptr) return false;
  // Two contexts may read the clock in the same tick.
  const uint64_t seed = call.integers[0] != 0 ? call.integers[1]
                                              : split_mix(os::nanoseconds(), reinterpret_cast<uintptr_t>(call.context));
  const uint64_t state = split_mix(split_mix(seed, call.context->options.random_series), call.context->random_draws++);
  const int64_t count = result.count();
  for (int64_t i = 0; i < count; ++i) {
    result.as<double>()[i] = (static_cast<double>(split_mix(state, i) >> 12) + 0.5) * 0x1p-52;
  }
  return true;
}

}  // namespace kiln::runtime
