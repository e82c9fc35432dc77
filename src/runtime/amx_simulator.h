#pragma once
// Intel's AMX instructions in software, after the operation sections of the Software Developer's Manual, volume 2.
//
// Each function gives null, or a message where the CPU would raise an exception. Tiles are numbered 0 to 7.

#include <cstdint>

namespace kiln::runtime {

/// One thread's tile registers.
struct AmxState {
  static constexpr int kTiles = 8, kRows = 16, kRowBytes = 64;

  uint8_t data[kTiles][kRows][kRowBytes];
  uint16_t row_bytes[kTiles];
  uint8_t rows[kTiles];
  uint8_t start_row;
  bool is_configured;
  /// Whether the CPU has AVX2 and FMA. The results are the same without them.
  bool uses_fma;
  char fault[200];
};

/// The 64 bytes that LDTILECFG reads.
struct AmxConfig {
  uint8_t palette, start_row;
  uint8_t reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

extern "C" {

/// Not an instruction: makes uninitialised memory the state that a new thread has.
const char* kiln_amx_reset(AmxState* state);

const char* kiln_amx_ldtilecfg(AmxState* state, const AmxConfig* config);
const char* kiln_amx_tilerelease(AmxState* state);
const char* kiln_amx_tilezero(AmxState* state, uint8_t tile);
const char* kiln_amx_tileloadd64(AmxState* state, uint8_t tile, const uint8_t* base, int64_t stride);
const char* kiln_amx_tilestored64(AmxState* state, uint8_t tile, uint8_t* base, int64_t stride);

/// `c += a * b`, on pairs of bfloat16, or on fours of signed (s) or unsigned (u) bytes.
const char* kiln_amx_tdpbf16ps(AmxState* state, uint8_t c, uint8_t a, uint8_t b);
const char* kiln_amx_tdpbssd(AmxState* state, uint8_t c, uint8_t a, uint8_t b);
const char* kiln_amx_tdpbsud(AmxState* state, uint8_t c, uint8_t a, uint8_t b);
const char* kiln_amx_tdpbusd(AmxState* state, uint8_t c, uint8_t a, uint8_t b);
const char* kiln_amx_tdpbuud(AmxState* state, uint8_t c, uint8_t a, uint8_t b);
}

}  // namespace kiln::runtime
