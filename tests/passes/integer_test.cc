// The passes for quantized models.

#include "ir/op.h"
#include "tests/passes/pass_test.h"

namespace kiln {
namespace {

const std::string kGrids = R"(
    %s = const f32[] [0.5]  %t = const f32[] [0.25]  %one = const f32[] [1]
    %z = const u8[] [3]  %z0 = const u8[] [0]
)";

struct KeepQuantized : PassTest {
  KeepQuantized() : PassTest("keep-quantized") {}
};

TEST_F(KeepQuantized, CancelsAPairAroundAView) {
  expect("%q: u8[2, 3]",
         kGrids + "%x = dequantize(%q, %s, %z)  %m = transpose(%x) {perm=[1, 0]}  %y = quantize(%m, %s, %z)  return %y",
         "%y = transpose(%q) {perm=[1, 0]}  return %y");
}

TEST_F(KeepQuantized, RequantizesOnlyThePartsOfAConcatenationThatDiffer) {
  expect("%p: u8[2], %q: u8[3]", kGrids + R"(
    %a = dequantize(%p, %s, %z)
    %b = dequantize(%q, %t, %z)
    %c = concat(%a, %b) {axis=0}
    %y = quantize(%c, %s, %z)
    return %y)",
         kGrids + "%b = dequantize(%q, %t, %z)  %r = quantize(%b, %s, %z)  %y = concat(%p, %r) {axis=0}  return %y");
}

TEST_F(KeepQuantized, LeavesAMaximumWhoseScaleMayBeNegative) {
  expect_unchanged("%q: u8[1, 4, 2], %scale: f32[]", kGrids + R"(
    %x = dequantize(%q, %scale, %z)
    %y = pool(%x) {pooling=max, window=[2], strides=[2], dilations=[1], before=[0], after=[0]}
    return %y)");
}

struct ChooseSignedness : PassTest {
  ChooseSignedness() : PassTest("choose-signedness") {}
};

TEST_F(ChooseSignedness, MovesTheZeroPointsOfBytesThatNothingElseSees) {
  const std::string pair = "%q = quantize(%x, %s, %zero)  %y = dequantize(%q, %t, %zero)  return %y";
  expect("%x: f32[4]", kGrids + "%zero = const i8[] [-125]" + pair, kGrids + "%zero = const u8[] [3]" + pair);
  expect_unchanged("%x: f32[4]", kGrids + "%zero = const i8[] [-125]" + pair + ", %q");
}

struct OffsetWeights : PassTest {
  OffsetWeights() : PassTest("offset-weights") {}
};

TEST_F(OffsetWeights, GivesEachColumnItsOwnOffsetIfOneWillNotDo) {
  expect("%q: u8[5, 2]", kGrids + "%w = const i16[2, 2] [-1, -255, 254, 0]  %y = integer_matmul(%q, %w, %z)  return %y",
         kGrids + R"(
    %w = const i8[2, 2] [-128, -128, 127, 127]
    %offsets = const i32[1, 2] [127, -127]
    %sums = integer_sum(%q, %z) {reducer=sum, reduced=[0, 1]}
    %products = integer_matmul(%q, %w, %z)
    %correction = mul(%sums, %offsets)
    %y = add(%products, %correction)
    return %y)");
}

TEST_F(OffsetWeights, LeavesAColumnThatNoOffsetFitsIntoBytes) {
  expect_unchanged("%q: u8[5, 2]",
                   kGrids + "%w = const i16[2, 1] [-1, 255]  %y = integer_matmul(%q, %w, %z)  return %y");
}

struct IntegerKernels : PassTest {
  IntegerKernels() : PassTest("integer-kernels") {}
};

const std::string kProduct = R"(
    %x = dequantize(%q, %s, %z)
    %w = dequantize(%integers, %scales, %zero)
    %y = matmul(%x, %w)
    return %y)";

TEST_F(IntegerKernels, TakesTheScalesOutOfAProductAndWidensWeightsThatNeedIt) {
  expect("%q: u8[5, 2]",
         kGrids +
             "%integers = const u8[2, 2] [0, 9, 255, 1]  %scales = const f32[1, 2] [2, 4]  %zero = const u8[] [1]" +
             kProduct,
         kGrids + R"(
    %w = const i16[2, 2] [-1, 8, 254, 0]
    %factors = const f32[1, 2] [1, 2]
    %sums = integer_matmul(%q, %w, %z)
    %floats = cast(%sums) {to=f32}
    %y = mul(%floats, %factors)
    return %y)");
}

TEST_F(IntegerKernels, LeavesAProductWhoseScalesVaryAlongTheSum) {
  expect_unchanged(
      "%q: u8[5, 2]",
      kGrids + "%integers = const i8[2, 2] [0, 9, 5, 1]  %scales = const f32[2, 1] [2, 4]  %zero = const i8[] [0]" +
          kProduct);
}

TEST_F(IntegerKernels, LeavesASumThatCouldOverflow) {
  expect_unchanged("%q: u8[3000, 3000]",
                   kGrids + "%x = dequantize(%q, %s, %z)  %y = reduce(%x) {reducer=mean, reduced=[1, 1]}  return %y");
}

std::vector<std::string> kernels_after(const std::string& text, const std::vector<std::string>& passes) {
  Function function = parse_function(text);
  for (const std::string& name : passes) function = find_pass(name).body(function, {});
  std::vector<std::string> kernels;
  for (const Binding& kernel : function.bindings) {
    std::vector<std::string> ops;
    for (const Binding& call : kernel.bodies.at(0)->bindings) ops.push_back(call.op->name);
    kernels.push_back(fmt::to_string(fmt::join(ops, " ")));
  }
  return kernels;
}

TEST(QuantizedFusion, StoresBytesWhereTwoProductsMeetAndFoldsTheRest) {
  const std::string text = "fn(%q: u8[4, 2], %w: i8[2, 2], %v: i8[2, 2]) {" + kGrids + R"(
    %a = integer_matmul(%q, %w, %z)  %af = cast(%a) {to=f32}  %as = mul(%af, %t)  %aq = quantize(%as, %s, %z)
    %b = integer_matmul(%q, %v, %z)  %bf = cast(%b) {to=f32}  %bs = mul(%bf, %t)  %bq = quantize(%bs, %s, %z)
    %ad = dequantize(%aq, %s, %z)
    %bd = dequantize(%bq, %s, %z)
    %sum = add(%ad, %bd)
    %positive = relu(%sum)
    %y = quantize(%positive, %t, %z0)
    return %y })";
  EXPECT_THAT(kernels_after(text, {"fuse", "fold-requantization"}),
              testing::ElementsAre("integer_matmul cast mul quantize",
                                   "integer_matmul cast mul max min round dequantize mul add quantize"));
}

TEST(QuantizedFusion, EachReaderDequantizesForItself) {
  const std::string text =
      "fn(%q: u8[4]) {" + kGrids + "%x = dequantize(%q, %s, %z)  %a = exp(%x)  %b = neg(%x)  return %a, %b }";
  EXPECT_THAT(kernels_after(text, {"repeat-dequantize", "fuse"}),
              testing::ElementsAre("dequantize exp", "dequantize neg"));
}

}  // namespace
}  // namespace kiln
