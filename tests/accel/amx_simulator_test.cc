#include "runtime/amx_simulator.h"

#include <gmock/gmock.h>

#include <array>
#include <bit>
#include <cfenv>
#include <cmath>
#include <random>

namespace kiln::runtime {
namespace {

using testing::HasSubstr;

template <typename T>
using Tile = std::array<std::array<T, 64 / sizeof(T)>, 16>;

float widen(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
uint16_t bfloat16(float exact) { return std::bit_cast<uint32_t>(exact) >> 16; }
float flushed(float x) { return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0F, x) : x; }

class AmxSimulatorTest : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    kiln_amx_reset(&state);
    state.uses_fma &= GetParam();
    for (int tile = 0; tile < 3; ++tile) shape(tile, 16, 64);
  }

  void shape(int tile, int rows, int bytes) {
    config.rows[tile] = rows;
    config.row_bytes[tile] = bytes;
  }
  std::string configure() { return text(kiln_amx_ldtilecfg(&state, &config)); }
  static std::string text(const char* fault) { return fault == nullptr ? "" : fault; }

  template <typename C, typename A, typename B>
  Tile<C> multiply(decltype(&kiln_amx_tdpbssd) instruction, Tile<C> c, const Tile<A>& a, const Tile<B>& b) {
    EXPECT_EQ(configure(), "");
    const void* const sources[] = {&c, &a, &b};
    for (uint8_t tile = 0; tile < 3; ++tile) {
      EXPECT_EQ(text(kiln_amx_tileloadd64(&state, tile, static_cast<const uint8_t*>(sources[tile]), 64)), "");
    }
    EXPECT_EQ(text(instruction(&state, 0, 1, 2)), "");
    EXPECT_EQ(text(kiln_amx_tilestored64(&state, 0, reinterpret_cast<uint8_t*>(&c), 64)), "");
    return c;
  }

  template <typename T, typename Make>
  Tile<T> random_tile(const Make& make) {
    Tile<T> tile;
    for (auto& row : tile) {
      for (T& element : row) element = static_cast<T>(make(static_cast<uint32_t>(random())));
    }
    return tile;
  }

  template <typename A, typename B>
  void check_bytes(decltype(&kiln_amx_tdpbssd) instruction) {
    const auto a = random_tile<A>(std::identity());
    const auto b = random_tile<B>(std::identity());
    auto c = random_tile<uint32_t>([](uint32_t bits) { return 0x7fff0000 + bits % 0x20000; });  // Some will wrap.
    const auto got = multiply(instruction, c, a, b);
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 16; ++n) {
        for (int k = 0; k < 64; ++k) c[m][n] += a[m][k] * b[k / 4][4 * n + k % 4];
      }
    }
    EXPECT_EQ(got, c);
  }

  AmxState state{};
  AmxConfig config{.palette = 1};
  std::mt19937 random{7};
};

INSTANTIATE_TEST_SUITE_P(WithAndWithoutFma, AmxSimulatorTest, testing::Bool());

TEST_P(AmxSimulatorTest, Bfloat16ProductsHaveTheBitsOfTheManualsPseudocode) {
  // Ordinary numbers, then products near the denormals, then denormal operands against large ones.
  for (const auto [a_exponent, b_exponent] : {std::pair(120, 120), std::pair(56, 56), std::pair(0, 230)}) {
    const auto around = [](int exponent) {
      return [=](uint32_t bits) { return (bits & 0x807f) | (exponent + (bits >> 16) % 12) << 7; };
    };
    const auto a = random_tile<uint16_t>(around(a_exponent));
    const auto b = random_tile<uint16_t>(around(b_exponent));
    const auto c = random_tile<float>(
        [&](uint32_t bits) { return widen(around(std::max(a_exponent + b_exponent - 127, 0))(bits)); });
    const auto got = multiply(kiln_amx_tdpbf16ps, c, a, b);
    for (int m = 0; m < 16; ++m) {
      for (int n = 0; n < 16; ++n) {
        float sums[2] = {};
        for (int k = 0; k < 32; ++k) {
          sums[k % 2] =
              flushed(std::fma(flushed(widen(a[m][k])), flushed(widen(b[k / 2][2 * n + k % 2])), sums[k % 2]));
        }
        const float expected = flushed(flushed(c[m][n]) + flushed(sums[0] + sums[1]));
        ASSERT_EQ(std::bit_cast<uint32_t>(got[m][n]), std::bit_cast<uint32_t>(expected)) << m << ", " << n;
      }
    }
  }
}

TEST_P(AmxSimulatorTest, EvenAndOddElementsAreSummedApartWhateverTheThreadsRounding) {
  Tile<uint16_t> a{}, b{};
  for (auto& row : b) row.fill(bfloat16(1));
  // Summed in order, 2^24 would swallow each 1.
  a[0] = {bfloat16(0x1p24F), bfloat16(1), bfloat16(-0x1p24F), bfloat16(1)};
  // A tie, which goes to the even neighbour and not upwards.
  a[1] = {bfloat16(0x1p24F), bfloat16(1)};
  std::fesetround(FE_UPWARD);
  const auto got = multiply(kiln_amx_tdpbf16ps, Tile<float>{}, a, b);
  EXPECT_EQ(std::fegetround(), FE_UPWARD);
  std::fesetround(FE_TONEAREST);
  EXPECT_EQ(got[0][0], 2);
  EXPECT_EQ(got[1][0], 0x1p24F);
}

TEST_P(AmxSimulatorTest, ByteProductsFollowEachOperandsSign) {
  check_bytes<int8_t, int8_t>(kiln_amx_tdpbssd);
  check_bytes<int8_t, uint8_t>(kiln_amx_tdpbsud);
  check_bytes<uint8_t, int8_t>(kiln_amx_tdpbusd);
  check_bytes<uint8_t, uint8_t>(kiln_amx_tdpbuud);
}

TEST_P(AmxSimulatorTest, SmallTilesTouchOnlyTheirShape) {
  shape(0, 2, 12);
  shape(1, 2, 20);
  shape(2, 5, 12);
  const auto ones = random_tile<int8_t>([](uint32_t) { return 1; });
  const auto got = multiply(kiln_amx_tdpbssd, Tile<int32_t>{}, ones, ones);
  Tile<int32_t> expected{};
  expected[0] = expected[1] = {20, 20, 20};
  EXPECT_EQ(got, expected);
}

TEST_P(AmxSimulatorTest, TilesNeedAConfiguration) {
  EXPECT_THAT(text(kiln_amx_tilezero(&state, 0)), HasSubstr("no configuration"));
  ASSERT_EQ(configure(), "");
  EXPECT_EQ(text(kiln_amx_tilezero(&state, 0)), "");
  EXPECT_THAT(text(kiln_amx_tilezero(&state, 3)), HasSubstr("leaves out tmm3"));
  EXPECT_THAT(text(kiln_amx_tileloadd64(&state, 8, nullptr, 0)), HasSubstr("TILELOADD would fault: there is no tmm8"));
  kiln_amx_tilerelease(&state);
  EXPECT_THAT(text(kiln_amx_tdpbf16ps(&state, 0, 1, 2)), HasSubstr("no configuration"));
}

TEST_P(AmxSimulatorTest, OperandsMustDifferAndFit) {
  shape(1, 16, 32);
  shape(3, 16, 6);
  ASSERT_EQ(configure(), "");
  EXPECT_THAT(text(kiln_amx_tdpbusd(&state, 0, 2, 2)), HasSubstr("must differ"));
  EXPECT_THAT(text(kiln_amx_tdpbusd(&state, 0, 1, 2)), HasSubstr("16x8 times 16x16 does not give 16x16"));
  EXPECT_THAT(text(kiln_amx_tilestored64(&state, 3, nullptr, 0)), HasSubstr("6 bytes, not a multiple of 4"));
}

TEST_P(AmxSimulatorTest, RefusesConfigurationsThatTheCpuWould) {
  for (const auto [tile, rows, bytes] : {std::array{4, 17, 64}, {4, 16, 68}, {4, 0, 64}, {8, 1, 4}}) {
    shape(tile, rows, bytes);
    EXPECT_THAT(configure(), HasSubstr("cannot have"));
    shape(tile, 0, 0);
  }
  config.reserved[3] = 1;
  EXPECT_THAT(configure(), HasSubstr("byte 5 is reserved"));
  config.palette = 2;
  EXPECT_THAT(configure(), HasSubstr("no palette 2"));
}

}  // namespace
}  // namespace kiln::runtime
