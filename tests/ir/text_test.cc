#include "ir/text.h"

#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <random>
#include <sstream>

#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr int kDamagedTexts = 1000;

constexpr const char* kEveryConstruct = R"ir(fn(%"input:0": f32["batch size", 2], %c: bool[], %k: i64[1]) {
  guard() {condition="(\"batch size\" >= 1)", help="", is_assumption=0, message="needs {} \"rows\",\x0anot 0", numbers=[1]}
  read_dims(%k) {symbols=[k#1[:]]}
  %0: i64[2] = from_dims() {dtype=i64, elements=[max(k#1[:], 0), 3], shape=[2]}
  %bias = const f32[1, 2] [0.1, -inf]
  %1: f32["batch size", 2] = add(%"input:0", %bias) @("/fc/Gemm", Gemm, 13) @("", "my::Op", 1)
  %2: f32[size#2, 2] = if(%c, %1) fn(%a: f32["batch size", 2]) {
    return %a
  } fn(%b: f32["batch size", 2]) {
    return %bias
  }
  %half = const f16[] [15360]
  return %2, %0, %half
}
)ir";

TEST(Text, EveryConstructReadsBack) { EXPECT_EQ(print(parse_function(kEveryConstruct)), kEveryConstruct); }

TEST(Text, InfersTypesAndSkipsComments) {
  EXPECT_THAT(print(parse_function("fn(%x: f32[n, 2]) { // rows\n %y = transpose(%x) {perm=[1, 0]} return %y }")),
              HasSubstr("%y: f32[2, n] = transpose(%x) {perm=[1, 0]}"));
}

TEST(Text, ValuesOfOneNameStayApart) {
  Builder b;
  const Expr first = b.parameter({DType::kF32, {}}, "x");
  b.parameter({DType::kF32, {}}, "x.1");
  const Expr second = b.parameter({DType::kF32, {}}, "x");
  const Function read = parse_function(print(b.finish({second, first})));
  EXPECT_THAT(read.results, testing::ElementsAre(read.params[2], read.params[0]));
}

TEST(Text, LargeConstantsAreLeftOutUnlessAskedFor) {
  const Function function{{}, {}, {Expr::constant(DType::kI8, {9}, std::vector<int8_t>(9, -3))}};
  EXPECT_THAT([&] { parse_function(print(function)); }, ThrowsMessage<Error>(HasSubstr("left out")));
  EXPECT_THAT(parse_function(print(function, true)).results[0].to_doubles(), testing::Each(-3));
}

TEST(Text, ErrorsGiveThePlace) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"%y = neg(%z)", "%z is not defined"},
      {"%y = nothing(%x)", "no operator"},
      {"%x = neg(%x)", "defined twice"},
      {"%y: f32[3] = neg(%x)", "declared as f32[3]"},
      {"%y = neg(%x) {axis=1}", "no attributes"},
      {"%y = transpose(%x) {perm=zero}", "bad attributes"},
      {"%y, %z = neg(%x)", "1 results, not 2"},
      {"%y = const f32[2] [1]", "cannot have 1 elements"},
      {"%y = const i8[1] [300]", "out of range"},
      {"%y = const f33[] [1]", "no element type"},
      {"%y: f32[" + std::string(1000, '('), "nested"},
  };
  for (const auto& fault : faults) {
    EXPECT_THAT([&] { parse_function("fn(%x: f32[2]) {\n" + fault.first + " return %x }"); },
                ThrowsMessage<Error>(AllOf(HasSubstr(fault.second), HasSubstr("line 2, column"))));
  }
}

TEST(Text, ListsOfFloatsAreExact) {
  std::mt19937 random(1);
  List<float> list = {-0.0F, INFINITY, std::numeric_limits<float>::min()};
  while (list.size() < 1000) {
    if (const auto number = std::bit_cast<float>(static_cast<uint32_t>(random())); !std::isnan(number)) {
      list.push_back(number);
    }
  }
  std::stringstream text;
  List<float> read;
  text << list;
  ASSERT_TRUE(text >> read);
  EXPECT_EQ(read, list);
  EXPECT_TRUE(std::signbit(read[0]));
}

Expr random_step(Builder& b, const Expr& x, std::mt19937& random) {
  const int axis = static_cast<int>(random() % 3);
  const auto number = static_cast<float>(random()) / 7;
  switch (random() % 6) {
    case 0:
      return op::mul(b, x, Expr::scalar(DType::kF32, number));
    case 1:
      return op::transpose(b, x, {1, 2, 0});
    case 2:
      return op::concat(b, {x, x}, axis);
    case 3:
      return op::slice_axis(b, x, axis, 0, ceil_div(x.dim(axis), 3), 3);
    case 4:
      return op::pad(b, x, {0, 1, 2}, {1, 0, 0}, Expr::scalar(DType::kF32, number), PadMode::kEdge);
    default:
      return op::reshape(b, x, {x.dim(0) * x.dim(1), 1, x.dim(2)});
  }
}

Function random_function(unsigned seed) {
  std::mt19937 random(seed);
  Builder b;
  Expr x = b.parameter({DType::kF32, {Dim::symbol("n"), 4, Dim::symbol("a \"long\" axis", 1, 100)}}, "x");
  for (int i = 0; i < 8; ++i) x = random_step(b, x, random);
  return b.finish({x});
}

TEST(Text, RandomFunctionsReadBack) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    const std::string text = print(random_function(seed), true);
    ASSERT_EQ(print(parse_function(text), true), text) << seed;
  }
}

TEST(Text, AFloatAttributeReadsBackToWithinRounding) {
  std::mt19937 random(2);
  for (int i = 0; i < 300; ++i) {
    const float epsilon = std::ldexp(static_cast<float>(random()), -i / 4);
    const std::string text = fmt::format("fn(%x: f32[2]) {{ %y = normalize(%x) {{epsilon={}}} return %y }}", epsilon);
    const Function read = parse_function(print(parse_function(text)));
    ASSERT_FLOAT_EQ(read.bindings[0].attrs.as<NormalizeAttrs>().epsilon, epsilon) << text;
  }
}

TEST(Text, DamagedTextIsReadOrRefused) {
  constexpr std::string_view kLetters = "0123456789-*/+()[]{},:%\"\\$<= n";
  std::mt19937 random(3);
  int refused = 0;
  for (int round = 0; round < kDamagedTexts; ++round) {
    std::string text = kEveryConstruct;
    if (round % 2 == 0) text = print(random_function(round), true);
    for (unsigned edits = 1 + random() % 2; edits > 0; --edits) {
      text.replace(random() % text.size(), random() % 3, random() % 2, kLetters[random() % kLetters.size()]);
    }
    Function function;
    try {
      function = parse_function(text);
    } catch (const Error&) {
      ++refused;
      continue;
    }
    ASSERT_NO_THROW(parse_function(print(function, true))) << text;
  }
  EXPECT_GT(refused, kDamagedTexts / 2);
  EXPECT_LT(refused, kDamagedTexts);
}

}  // namespace
}  // namespace kiln
