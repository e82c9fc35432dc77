#include "runtime/amx_simulator.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstdio>
#include <cstring>
#include <initializer_list>

#include "runtime/cpu.h"

#ifdef __x86_64__
#define KILN_WITH_FMA __attribute__((target("avx2,fma")))
#else
#define KILN_WITH_FMA
#endif

namespace kiln::runtime {
namespace {

constexpr int kRows = AmxState::kRows, kRowBytes = AmxState::kRowBytes, kWords = kRowBytes / 4;

using Floats = float __attribute__((ext_vector_type(kWords)));
using Doubles = double __attribute__((ext_vector_type(kWords)));
using Words = uint32_t __attribute__((ext_vector_type(kWords)));
using SignedWords = int32_t __attribute__((ext_vector_type(kWords)));

/// The operands of a dot product, and how many words of a row of `a` it sums over.
struct Product {
  uint8_t (*c)[kRowBytes];
  const uint8_t (*a)[kRowBytes];
  const uint8_t (*b)[kRowBytes];
  int rows, depth;
};

template <typename... Numbers>
const char* fault(AmxState& state, const char* instruction, const char* format, Numbers... numbers) {
  const int used = std::snprintf(state.fault, sizeof state.fault, "%s would fault: ", instruction);
  std::snprintf(state.fault + used, sizeof state.fault - used, format, numbers...);
  return state.fault;
}

const char* check_tile(AmxState& state, const char* instruction, int tile) {
  if (!state.is_configured)
    return fault(state, instruction, "tmm%d is used, but this thread has no configuration", tile);
  if (tile >= AmxState::kTiles) return fault(state, instruction, "there is no tmm%d", tile);
  if (state.rows[tile] == 0) return fault(state, instruction, "the configuration leaves out tmm%d", tile);
  return nullptr;
}

const char* check_words(AmxState& state, const char* instruction, int tile) {
  if (const char* message = check_tile(state, instruction, tile)) return message;
  if (state.row_bytes[tile] % 4 == 0) return nullptr;
  return fault(state, instruction, "a row of tmm%d has %d bytes, not a multiple of 4", tile, state.row_bytes[tile]);
}

const char* check_transfer(AmxState& state, const char* instruction, int tile) {
  if (const char* message = check_words(state, instruction, tile)) return message;
  if (state.start_row < state.rows[tile]) return nullptr;
  return fault(state, instruction, "it starts at row %d, and tmm%d has %d", state.start_row, tile, state.rows[tile]);
}

const char* check_product(AmxState& state, const char* instruction, int c, int a, int b) {
  for (const int tile : {c, a, b})
    if (const char* message = check_words(state, instruction, tile)) return message;
  if (c == a || c == b || a == b) return fault(state, instruction, "tmm%d, tmm%d and tmm%d must differ", c, a, b);
  if (state.rows[c] == state.rows[a] && state.row_bytes[c] == state.row_bytes[b] &&
      state.row_bytes[a] / 4 == state.rows[b])
    return nullptr;
  return fault(state, instruction, "in words, %dx%d times %dx%d does not give %dx%d", state.rows[a],
               state.row_bytes[a] / 4, state.rows[b], state.row_bytes[b] / 4, state.rows[c], state.row_bytes[c] / 4);
}

template <bool kHasFma>
[[gnu::always_inline]] inline void multiply_add(Floats& sum, float a, const Floats& b) {
  if constexpr (kHasFma) {
    sum = __builtin_elementwise_fma(Floats(a), b, sum);
  } else {
    // The product is exact in a double, which also has enough bits that rounding twice is rounding once.
    const Doubles wide = __builtin_convertvector(b, Doubles) * double{a} + __builtin_convertvector(sum, Doubles);
    sum = __builtin_convertvector(wide, Floats);
  }
}

/// The even and the odd elements have a sum each, which starts at 0. They are added together, and only then to `c`.
template <bool kHasFma>
[[gnu::always_inline]] inline void dot_bf16(const Product& p) {
  constexpr uint32_t kHighHalf = 0xffff0000;
  Floats even_b[kRows], odd_b[kRows];
  for (int k = 0; k < p.depth; ++k) {
    Words pairs;
    std::memcpy(&pairs, p.b[k], kRowBytes);
    even_b[k] = __builtin_bit_cast(Floats, pairs << 16);
    odd_b[k] = __builtin_bit_cast(Floats, pairs & kHighHalf);
  }
  for (int m = 0; m < p.rows; ++m) {
    uint32_t pairs[kWords];
    std::memcpy(pairs, p.a[m], kRowBytes);
    float even_a[kWords], odd_a[kWords];
    for (int k = 0; k < kWords; ++k) {
      even_a[k] = std::bit_cast<float>(pairs[k] << 16);
      odd_a[k] = std::bit_cast<float>(pairs[k] & kHighHalf);
    }
    Floats even = 0, odd = 0, row;
    for (int k = 0; k < p.depth; ++k) {
      multiply_add<kHasFma>(even, even_a[k], even_b[k]);
      multiply_add<kHasFma>(odd, odd_a[k], odd_b[k]);
    }
    std::memcpy(&row, p.c[m], kRowBytes);
    row += even + odd;
    std::memcpy(p.c[m], &row, kRowBytes);
  }
}

/// Sums wrap round.
template <typename A, typename B>
[[gnu::always_inline]] inline void dot_bytes(const Product& p) {
  Words wide_b[kRowBytes];
  for (int k = 0; k < 4 * p.depth; ++k) {
    Words fours;
    std::memcpy(&fours, p.b[k / 4], kRowBytes);
    const Words top = fours << (24 - 8 * (k % 4));
    wide_b[k] = B(-1) < 0 ? __builtin_bit_cast(Words, __builtin_bit_cast(SignedWords, top) >> 24) : top >> 24;
  }
  for (int m = 0; m < p.rows; ++m) {
    Words row;
    std::memcpy(&row, p.c[m], kRowBytes);
    for (int k = 0; k < 4 * p.depth; ++k) row += wide_b[k] * static_cast<uint32_t>(static_cast<A>(p.a[m][k]));
    std::memcpy(p.c[m], &row, kRowBytes);
  }
}

// Not inlined, so that no arithmetic moves out of the floating-point mode that the caller sets.
[[gnu::noinline]] void dot_bf16_anywhere(const Product& p) { dot_bf16<false>(p); }
[[gnu::noinline]] KILN_WITH_FMA void dot_bf16_with_fma(const Product& p) { dot_bf16<true>(p); }
template <typename A, typename B>
KILN_WITH_FMA void dot_bytes_with_fma(const Product& p) {
  dot_bytes<A, B>(p);
}

const char* multiply(AmxState& state, const char* instruction, int c, int a, int b, void (*dot)(const Product&)) {
  if (const char* message = check_product(state, instruction, c, a, b)) return message;
  dot({state.data[c], state.data[a], state.data[b], state.rows[c], state.rows[b]});
  if (const int used = state.row_bytes[c]; used < kRowBytes)
    for (uint8_t* row : state.data[c]) std::memset(row + used, 0, kRowBytes - used);
  state.start_row = 0;
  return nullptr;
}

template <typename A, typename B>
const char* multiply_bytes(AmxState& state, const char* instruction, int c, int a, int b) {
  return multiply(state, instruction, c, a, b, state.uses_fma ? dot_bytes_with_fma<A, B> : dot_bytes<A, B>);
}

/// A copy of constant size is a few moves, and any other a call.
void copy_row(uint8_t* to, const uint8_t* from, int bytes) {
  if (bytes == kRowBytes)
    std::memcpy(to, from, kRowBytes);
  else
    std::copy_n(from, bytes, to);
}

bool cpu_has_fma() {
#ifdef __x86_64__
  static std::atomic<int> answer = -1;  // Asking the CPU takes microseconds in a virtual machine.
  if (answer.load() < 0) answer.store(usable_features(kX86V3) != 0 ? 1 : 0);
  return answer.load() != 0;
#else
  return true;
#endif
}

}  // namespace

const char* kiln_amx_reset(AmxState* state) {
  state->uses_fma = cpu_has_fma();
  return kiln_amx_tilerelease(state);
}

const char* kiln_amx_tilerelease(AmxState* state) {
  state->is_configured = false;
  return nullptr;
}

const char* kiln_amx_ldtilecfg(AmxState* state, const AmxConfig* config) {
  constexpr const char* kName = "LDTILECFG";
  if (config->palette == 0) return kiln_amx_tilerelease(state);
  if (config->palette > 1) return fault(*state, kName, "there is no palette %d", config->palette);
  for (int i = 0; i < std::ssize(config->reserved); ++i)
    if (config->reserved[i] != 0) return fault(*state, kName, "byte %d is reserved", i + 2);
  for (int tile = 0; tile < std::ssize(config->rows); ++tile) {
    const int rows = config->rows[tile], bytes = config->row_bytes[tile];
    if (rows > (tile < AmxState::kTiles ? kRows : 0) || bytes > kRowBytes || (rows == 0) != (bytes == 0))
      return fault(*state, kName, "tmm%d cannot have %d rows of %d bytes", tile, rows, bytes);
  }
  std::copy_n(config->rows, AmxState::kTiles, state->rows);
  std::copy_n(config->row_bytes, AmxState::kTiles, state->row_bytes);
  // Rows and bytes outside a tile's shape stay zero from here on.
  std::memset(state->data, 0, sizeof state->data);
  state->start_row = config->start_row;
  state->is_configured = true;
  return nullptr;
}

const char* kiln_amx_tilezero(AmxState* state, uint8_t tile) {
  if (const char* message = check_tile(*state, "TILEZERO", tile)) return message;
  std::memset(state->data[tile], 0, sizeof state->data[tile]);
  state->start_row = 0;
  return nullptr;
}

const char* kiln_amx_tileloadd64(AmxState* state, uint8_t tile, const uint8_t* base, int64_t stride) {
  if (const char* message = check_transfer(*state, "TILELOADD", tile)) return message;
  for (int row = state->start_row; row < state->rows[tile]; ++row)
    copy_row(state->data[tile][row], base + row * stride, state->row_bytes[tile]);
  state->start_row = 0;
  return nullptr;
}

const char* kiln_amx_tilestored64(AmxState* state, uint8_t tile, uint8_t* base, int64_t stride) {
  if (const char* message = check_transfer(*state, "TILESTORED", tile)) return message;
  for (int row = state->start_row; row < state->rows[tile]; ++row)
    copy_row(base + row * stride, state->data[tile][row], state->row_bytes[tile]);
  state->start_row = 0;
  return nullptr;
}

const char* kiln_amx_tdpbf16ps(AmxState* state, uint8_t c, uint8_t a, uint8_t b) {
  const FlushingFloatMode mode;  // The instruction rounds to nearest and flushes denormals, whatever the thread's mode.
  return multiply(*state, "TDPBF16PS", c, a, b, state->uses_fma ? dot_bf16_with_fma : dot_bf16_anywhere);
}

const char* kiln_amx_tdpbssd(AmxState* state, uint8_t c, uint8_t a, uint8_t b) {
  return multiply_bytes<int8_t, int8_t>(*state, "TDPBSSD", c, a, b);
}

const char* kiln_amx_tdpbsud(AmxState* state, uint8_t c, uint8_t a, uint8_t b) {
  return multiply_bytes<int8_t, uint8_t>(*state, "TDPBSUD", c, a, b);
}

const char* kiln_amx_tdpbusd(AmxState* state, uint8_t c, uint8_t a, uint8_t b) {
  return multiply_bytes<uint8_t, int8_t>(*state, "TDPBUSD", c, a, b);
}

const char* kiln_amx_tdpbuud(AmxState* state, uint8_t c, uint8_t a, uint8_t b) {
  return multiply_bytes<uint8_t, uint8_t>(*state, "TDPBUUD", c, a, b);
}

}  // namespace kiln::runtime
