// Compiled both for the host and to PTX, so that the CPU shows what the CUDA simulator must compute.
#include <stdint.h>

// Keeps the compiler from knowing where a value came from, so that it stays in the type that it has.
#define APART static __attribute__((noinline))

#define INTEGERS(T, U)                                                                                   \
  APART uint64_t* test_##T(T a, T b, uint64_t* out) {                                                    \
    const int bits = sizeof(T) * 8, n = b & (bits - 1);                                                  \
    const T divisor = b == 0 || b == (T) - 1 ? 3 : b;                                                    \
    const T results[] = {a + b,                                                                          \
                         a - b,                                                                          \
                         a * b,                                                                          \
                         a / divisor,                                                                    \
                         a % divisor,                                                                    \
                         a / 7,                                                                          \
                         a % 10,                                                                         \
                         a >> n,                                                                         \
                         (U)a << n,                                                                      \
                         a & b,                                                                          \
                         a | ~b,                                                                         \
                         a ^ b,                                                                          \
                         -a,                                                                             \
                         a < 0 ? -a : a,                                                                 \
                         a < b ? a : b,                                                                  \
                         a > b ? a : b,                                                                  \
                         a <= b,                                                                         \
                         a == b,                                                                         \
                         a >> 2 & 7,                                                                     \
                         (T)((U)a << 2) >> 4,                                                            \
                         (U)a << n | (U)a >> (-n & (bits - 1)),                                          \
                         __builtin_popcountg((U)a),                                                      \
                         __builtin_clzg((U)a, bits),                                                     \
                         (int8_t)a,                                                                      \
                         (int16_t)b};                                                                    \
    for (unsigned i = 0; i < sizeof(results) / sizeof(T); ++i) *out++ = ((const volatile T*)results)[i]; \
    *out++ = (int64_t)a * b + 5;                                                                         \
    *out++ = bits_of_float(a);                                                                           \
    *out++ = bits_of_double(a);                                                                          \
    return out;                                                                                          \
  }

#define FLOATS(T, f)                                                                                    \
  APART uint64_t* test_##T(T a, T b, uint64_t* out) {                                                   \
    const T results[] = {a + b,                                                                         \
                         a - b,                                                                         \
                         a * b,                                                                         \
                         a / b,                                                                         \
                         1 / a,                                                                         \
                         -a,                                                                            \
                         __builtin_fma##f(a, b, a),                                                     \
                         __builtin_sqrt##f(a),                                                          \
                         __builtin_fabs##f(a),                                                          \
                         __builtin_floor##f(a),                                                         \
                         __builtin_ceil##f(a),                                                          \
                         __builtin_trunc##f(a),                                                         \
                         __builtin_rint##f(a),                                                          \
                         __builtin_copysign##f(a, b),                                                   \
                         __builtin_fmin##f(a, b) + 1,                                                   \
                         __builtin_fmax##f(a, b) + 1,                                                   \
                         (float)a};                                                                     \
    for (unsigned i = 0; i < sizeof(results) / sizeof(T); ++i) *out++ = bits_of_##T(results[i]);        \
    *out++ = (a < b) | (a <= b) << 1 | (a == b) << 2 | (a != b) << 3 | !(a > b) << 4 | !(a >= b) << 5 | \
             (a < b || a > b) << 6 | __builtin_isunordered(a, b) << 7;                                  \
    *out++ = __builtin_fabs##f(a) < 2e9 ? (int32_t)a : 0;                                               \
    *out++ = a > 0 && a < 1.8e19 ? (uint64_t)a : 0;                                                     \
    return out;                                                                                         \
  }

static uint64_t bits_of_float(float a) {
  return a != a ? 1
                : (union {
                    float f;
                    uint32_t u;
                  }){a}
                      .u;
}
static uint64_t bits_of_double(double a) {
  return a != a ? 1
                : (union {
                    double f;
                    uint64_t u;
                  }){a}
                      .u;
}

INTEGERS(int8_t, uint8_t)
INTEGERS(uint8_t, uint8_t)
INTEGERS(int16_t, uint16_t)
INTEGERS(uint16_t, uint16_t)
INTEGERS(int32_t, uint32_t)
INTEGERS(uint32_t, uint32_t)
INTEGERS(int64_t, uint64_t)
INTEGERS(uint64_t, uint64_t)
FLOATS(float, f)
FLOATS(double, )

typedef union {
  uint64_t whole;
  int8_t __attribute__((ext_vector_type(8))) bytes;
} Packed;

APART uint64_t* test_others(uint64_t a, uint64_t b, uint64_t* out) {
  static const int16_t table[] = {5, -300, 77, 12345, -1};
  *out++ = table[a % 5];
  *out++ = (Packed){.bytes = (Packed){a}.bytes * (Packed){b}.bytes.s70615243 >> 1}.whole;
  *out++ = __builtin_bswap64(a) ^ __builtin_bitreverse32(b);
  *out++ = ((__int128)(int64_t)a * (int64_t)b + ((__int128)b << 64 | a) - ((__int128)a << 64 | b)) >> 64;
  for (int i = a & 7; i > 0; --i) {
    switch ((b >> i) % 7) {
      case 0:
        a += 3;
        break;
      case 1:
        a *= b;
        break;
      case 2:
        a ^= out[-1];
        break;
      case 3:
        a -= out[-2];
        continue;
      case 4:
        a /= 3;
        break;
      case 5:
        return *out = a, out + 1;
    }
    ++b;
  }
  return *out = a + b, out + 1;
}

// Fills up to 320 results for one pair of integers and one of doubles.
void test_pair(const uint64_t* integers, const double* floats, uint64_t* out, int pair) {
  const uint64_t a = integers[2 * pair], b = integers[2 * pair + 1];
  out = test_uint8_t(a, b, test_int8_t(a, b, out + 320 * pair));
  out = test_uint16_t(a, b, test_int16_t(a, b, out));
  out = test_uint32_t(a, b, test_int32_t(a, b, out));
  out = test_uint64_t(a, b, test_int64_t(a, b, out));
  out = test_float(floats[2 * pair], floats[2 * pair + 1], out);
  test_others(a, b, test_double(floats[2 * pair], floats[2 * pair + 1], out));
}

#ifdef __NVPTX__
__attribute__((nvptx_kernel)) void test(const uint64_t* integers, const double* floats, uint64_t* out) {
  test_pair(integers, floats, out,
            __nvvm_read_ptx_sreg_ctaid_x() * __nvvm_read_ptx_sreg_ntid_x() + __nvvm_read_ptx_sreg_tid_x());
}
#endif
