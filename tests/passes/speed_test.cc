// The passes that decide layout, fusion and placement.

#include "ir/op.h"
#include "tests/passes/pass_test.h"

namespace kiln {
namespace {

using testing::ElementsAre;

struct Layout : PassTest {
  Layout() : PassTest("layout") {}
};

TEST_F(Layout, CancelsTransposesAroundElementwiseCallsAndConcatenations) {
  expect("%x: f32[1, 5, 4, 3]", R"(
    %a = transpose(%x) {perm=[0, 3, 1, 2]}
    %b = relu(%a)
    %c = concat(%a, %b) {axis=1}
    %y = transpose(%c) {perm=[0, 2, 3, 1]}
    return %y)",
         "%b = relu(%x)  %y = concat(%x, %b) {axis=3}  return %y");
}

TEST_F(Layout, LeavesACacheInItsOwnLayout) {
  expect_unchanged("%past: f32[2, 5, 4], %x: f32[3, 2, 4]", R"(
    %new = transpose(%x) {perm=[1, 0, 2]}
    %present = concat(%past, %new) {axis=1}
    return %present)");
}

TEST_F(Layout, TransposesConstantsToMatch) {
  expect("%x: f32[2, 2]", R"(
    %w = const f32[2, 2] [1, 2, 3, 4]
    %a = transpose(%x) {perm=[1, 0]}
    %b = add(%a, %w)
    %y = transpose(%b) {perm=[1, 0]}
    return %y)",
         "%w = const f32[2, 2] [1, 3, 2, 4]  %y = add(%x, %w)  return %y");
}

TEST_F(Layout, FollowsTheNewestOperand) {
  expect_unchanged("%x: f32[4, 4]",
                   "%a = transpose(%x) {perm=[1, 0]}  %b = matmul(%x, %x)  %y = add(%a, %b)  return %y");
}

TEST_F(Layout, KeepsTheRowOfAOneDimensionalConvolution) {
  const std::string conv = R"(
    %w = const f32[1, 1, 1, 2] [1, 2]
    %c = conv(%x, %w) {strides=[1, 1], dilations=[1, 1], before=[0, 0], after=[0, 1], groups=1})";
  expect("%x: f32[2, 1, 5, 1]", conv + R"(
    %a = reshape(%x) {shape=[2, 5, 1]}
    %b = reshape(%c) {shape=[2, 5, 1]}
    %s = add(%a, %b)
    %y = relu(%s)
    return %y)",
         conv + "  %s = add(%x, %c)  %r = relu(%s)  %y = reshape(%r) {shape=[2, 5, 1]}  return %y");
}

struct RecognizeNormalize : PassTest {
  RecognizeNormalize() : PassTest("recognize-normalize") {}

  static std::string spelt_out(const std::string& reduced) {
    return fmt::format(R"(
      %epsilon = const f32[] [0.5]
      %mean = reduce(%x) {{reducer=mean, reduced={0}}}
      %centred = sub(%x, %mean)
      %square = mul(%centred, %centred)
      %variance = reduce(%square) {{reducer=mean, reduced={0}}}
      %sum = add(%variance, %epsilon)
      %root = sqrt(%sum)
      %y = div(%centred, %root)
      return %y)",
                       reduced);
  }
};

TEST_F(RecognizeNormalize, TakesTheLastAxisOnly) {
  expect("%x: f32[8, 8]", spelt_out("[0, 1]"), "%y = normalize(%x) {epsilon=0.5}  return %y");
  expect_unchanged("%x: f32[8, 8]", spelt_out("[1, 0]"));
}

TEST_F(RecognizeNormalize, TakesRmsNormalizationAsAProductOrAQuotient) {
  const std::string root = R"(
    %one = const f32[] [1]
    %epsilon = const f32[] [0.5]
    %square = mul(%x, %x)
    %mean = reduce(%square) {reducer=mean, reduced=[0, 1]}
    %sum = add(%mean, %epsilon)
    %root = sqrt(%sum)
  )";
  const std::string found = "%y = normalize_rms(%x) {epsilon=0.5}  return %y";
  expect("%x: f32[8, 8]", root + "%y = div(%x, %root)  return %y", found);
  expect("%x: f32[8, 8]", root + "%inverse = div(%one, %root)  %y = mul(%inverse, %x)  return %y", found);
  expect_unchanged("%x: f32[8, 8]", root + "%other = div(%epsilon, %root)  %y = mul(%x, %other)  return %y");
  expect_unchanged("%x: f32[8, 8], %z: f32[8, 8]", root + "%y = div(%z, %root)  return %y");
}

struct RejoinSlices : PassTest {
  RejoinSlices() : PassTest("rejoin-slices") {}

  const std::string halves = R"(
    %a = slice(%x) {starts=[0, 0], steps=[1, 1], sizes=[2, 3]}
    %b = slice(%x) {starts=[0, 3], steps=[1, 1], sizes=[2, 3]})";
};

TEST_F(RejoinSlices, JoinsOnlyPiecesInOrderAlongTheirOwnAxis) {
  const std::string params = "%x: f32[2, 6], %z: f32[2, 1]";
  expect(params, halves + "%y = concat(%z, %a, %b) {axis=1}  return %y", "%y = concat(%z, %x) {axis=1}  return %y");
  expect_unchanged(params, halves + "%y = concat(%b, %a) {axis=1}  return %y");
  expect_unchanged(params, halves + "%y = concat(%a, %b) {axis=0}  return %y");
}

/// The operators in each kernel, after fusion and placement.
std::vector<std::string> kernels_of(const std::string& text) {
  const Function fused = find_pass("fuse").body(parse_function(text), {});
  const PlacedFunction placed = place(fused, true);
  std::vector<std::string> kernels;
  for (const Binding& call : placed.function.bindings) {
    if (!call.is("kernel")) continue;
    std::vector<std::string> names;
    for (const Binding& inner : call.bodies[0]->bindings) names.push_back(inner.op->name);
    kernels.push_back(fmt::format("{}", fmt::join(names, " ")));
  }
  return kernels;
}

TEST(Fuse, TakesADiamondIntoItsAnchor) {
  EXPECT_THAT(kernels_of("fn(%x: f32[4, 4]) { %a = matmul(%x, %x)  %b = sigmoid(%a)  %y = mul(%a, %b)  return %y }"),
              ElementsAre("matmul sigmoid mul"));
}

TEST(Fuse, StoresWhatHasOtherReadersOrIsBroadcast) {
  EXPECT_THAT(kernels_of("fn(%x: f32[4, 4]) { %a = relu(%x)  %b = matmul(%a, %x)  %y = add(%a, %b)  return %y }"),
              ElementsAre("relu", "matmul add"));
  EXPECT_THAT(kernels_of("fn(%x: f32[4, 4], %r: f32[1, 4]) { %a = exp(%r)  %y = mul(%x, %a)  return %y }"),
              ElementsAre("exp", "mul"));
}

TEST(Place, WritesIntoConcatenationsAndReadsThroughViews) {
  EXPECT_THAT(kernels_of(R"(fn(%x: f32[n, 8]) {
    %half = slice(%x) {starts=[0, 4], steps=[1, 1], sizes=[n, 4]}
    %a = relu(%half)
    %b = exp(%x)
    %inner = concat(%a, %b) {axis=1}
    %c = neg(%a)
    %y = concat(%inner, %c) {axis=1}
    return %y })"),
              ElementsAre("relu", "exp", "neg"));
}

TEST(Place, CopiesInputsAndRepeatedParts) {
  EXPECT_THAT(kernels_of("fn(%x: f32[2, 8]) { %a = relu(%x)  %y = concat(%a, %x, %a) {axis=1}  return %y }"),
              ElementsAre("relu", "copy", "copy"));
}

TEST(Place, HasAProductWriteItsHeadsInterleaved) {
  EXPECT_THAT(kernels_of(R"(fn(%p: f32[3, 5, 5], %v: f32[3, 5, 8]) {
    %a = matmul(%p, %v)
    %b = transpose(%a) {perm=[1, 0, 2]}
    %c = reshape(%b) {shape=[5, 24]}
    %y = relu(%c)
    return %y })"),
              ElementsAre("matmul", "relu"));
}

}  // namespace
}  // namespace kiln
