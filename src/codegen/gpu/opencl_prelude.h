#pragma once
// OpenCL C that makes up for what a device need not offer. The runtime asks the device, and defines the macros that
// choose (runtime/gpu/opencl_program.cc). It joins a library's sources, so each part must bear repeating.

#include <string_view>

namespace kiln::gpu {

/// Where a work-group cannot be as large as a block, each work-item runs several of the block's threads in turn.
inline constexpr std::string_view kOpenClTurns = R"(#ifdef KILN_TAKES_TURNS
#define KILN_TURNS(function) function##_turns
#define KILN_EACH_THREAD for (int turn = 0, thread_index = get_local_id(0); turn < turns && thread_index < threads; \
                              ++turn, thread_index += (threads - 1) / turns + 1)
#else
#define KILN_TURNS(function) 1
#define KILN_EACH_THREAD
#endif
)";

// A device's quotient may be off by 2.5 units in the last place and its root by 3, so that floor(6.0f / 3.0f) is 1.
// These start from its result for the 24-bit mantissas, and correct that by the remainder, which is small enough to be
// exact modulo 2^32.

inline constexpr std::string_view kOpenClDivide = R"(#ifndef KILN_HAS_DIVIDE
#define KILN_HAS_DIVIDE
float kiln_divide(float a, float b) {
#ifndef KILN_ROUNDS_CORRECTLY
  if (isnormal(a) && isnormal(b)) {
    const int y = (as_int(b) & 0x7fffff) | 0x800000;
    int x = (as_int(a) & 0x7fffff) | 0x800000, exponent = (as_int(a) >> 23 & 255) - (as_int(b) >> 23 & 255);
    if (x < y) x *= 2, --exponent;
    int q = (int)((float)x / (float)y * 8388608.0f);
    int rest = as_int(((uint)x << 23) - (uint)q * (uint)y);
    while (2 * rest > y) rest -= y, ++q;
    while (2 * rest < -y) rest += y, --q;
    return ldexp((float)((a < 0) == (b < 0) ? q : -q), exponent - 23);
  }
#endif
  return a / b;
}
#endif
)";

inline constexpr std::string_view kOpenClSqrt = R"(#ifndef KILN_HAS_SQRT
#define KILN_HAS_SQRT
float kiln_sqrt(float a) {
#ifndef KILN_ROUNDS_CORRECTLY
  if (isnormal(a) && a > 0) {
    const int exponent = (as_int(a) >> 23) - 127, x = ((as_int(a) & 0x7fffff) | 0x800000) << (exponent & 1);
    int q = (int)sqrt((float)x * 8388608.0f);
    int rest = as_int(((uint)x << 23) - (uint)q * (uint)q);
    while (rest > q) rest -= 2 * q + 1, ++q;
    while (rest <= -q) --q, rest += 2 * q + 1;
    return ldexp((float)q, (exponent >> 1) - 23);
  }
#endif
  return sqrt(a);
}
#endif
)";

}  // namespace kiln::gpu
