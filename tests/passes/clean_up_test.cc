// The passes that remove work, each as text in and text out.

#include "tests/passes/pass_test.h"

namespace kiln {
namespace {

struct FoldConstants : PassTest {
  FoldConstants() : PassTest("fold-constants") {}
};

TEST_F(FoldConstants, FoldsAChain) {
  expect("%x: f32[2, 2]", R"(
    %w = const f32[2, 2] [1, 4, 9, 16]
    %a = sqrt(%w)
    %b = transpose(%a) {perm=[1, 0]}
    %y = add(%x, %b)
    return %y)",
         "%w = const f32[2, 2] [1, 3, 2, 4]  %y = add(%x, %w)  return %y");
}

TEST_F(FoldConstants, LeavesLargeAndDynamicExpansions) {
  expect_unchanged("", "%w = const f32[1] [1]  %y = expand(%w) {shape=[1000000]}  return %y");
  expect_unchanged("%x: f32[n]", "%w = const f32[1] [1]  %y = expand(%w) {shape=[n]}  return %y");
  expect_unchanged("%x: f32[n]", "%y = from_dims() {elements=[n], shape=[1], dtype=i64}  return %y");
}

TEST_F(FoldConstants, MovesInvariantsIntoALoopAndLeavesWhatIsCarried) {
  expect("%n: i64[], %c: bool[]", R"(
    %w = const f32[2] [4, 9]
    %root = sqrt(%w)
    %y = loop(%n, %c, %root, %root) {carried=1} fn(%i: i64[], %go: bool[], %sum: f32[2], %step: f32[2]) {
      %down = neg(%step)
      %next = add(%sum, %down)
      return %go, %next
    }
    return %y)",
         R"(
    %root = const f32[2] [2, 3]
    %y = loop(%n, %c, %root) {carried=1} fn(%i: i64[], %go: bool[], %sum: f32[2]) {
      %4 = const f32[2] [-2, -3]
      %next = add(%sum, %4)
      return %go, %next
    }
    return %y)");
}

struct Simplify : PassTest {
  Simplify() : PassTest("simplify") {}
};

TEST_F(Simplify, MergesReshapes) {
  expect("%x: f32[n, 6]", "%a = reshape(%x) {shape=[n, 2, 3]}  %b = reshape(%a) {shape=[6*n]}  return %b",
         "%b = reshape(%x) {shape=[6*n]}  return %b");
  expect("%x: f32[6]", "%a = reshape(%x) {shape=[2, 3]}  %b = reshape(%a) {shape=[6]}  return %b", "return %x");
}

TEST_F(Simplify, DropsWhatChangesNothing) {
  expect("%x: f32[n, 2]", R"(
    %one = const f32[1, 2] [1, 1]
    %a = copy(%x)
    %b = cast(%a) {to=f32}
    %c = slice(%b) {starts=[0, 0], steps=[1, 1], sizes=[n, 2]}
    %d = mul(%one, %c)
    %e = div(%d, %one)
    return %e)",
         "return %x");
}

TEST_F(Simplify, KeepsWhatOnlyLooksLikeNothing) {
  expect_unchanged("%x: f32[2]", "%y = slice(%x) {starts=[1], steps=[-1], sizes=[2]}  return %y");
  expect_unchanged("%x: f32[2, 2]", "%y = transpose(%x) {perm=[1, 0]}  return %y");
  expect_unchanged("%x: f32[1]", "%one = const f32[2] [1, 1]  %y = mul(%x, %one)  return %y");
  expect_unchanged("%x: f32[2]", "%one = const f32[] [1]  %y = div(%one, %x)  return %y");
  expect_unchanged("%x: f32[2]", "%zero = const f32[] [0]  %y = add(%x, %zero)  return %y");
}

TEST_F(Simplify, CancelsOnlyLosslessCasts) {
  expect("%x: f16[2]", "%a = cast(%x) {to=f32}  %b = cast(%a) {to=f16}  return %b", "return %x");
  expect_unchanged("%x: f32[2]", "%a = cast(%x) {to=f16}  %b = cast(%a) {to=f32}  return %b");
  expect_unchanged("%x: i64[2]", "%a = cast(%x) {to=f64}  %b = cast(%a) {to=i64}  return %b");
}

TEST_F(Simplify, UsesCheaperArithmeticWhereItIsExact) {
  expect("%x: f32[2]", "%k = const f32[] [2]  %y = pow(%x, %k)  return %y", "%y = mul(%x, %x)  return %y");
  expect("%x: f32[2]", "%k = const f32[] [8]  %y = div(%x, %k)  return %y",
         "%k = const f32[] [0.125]  %y = mul(%x, %k)  return %y");
  expect_unchanged("%x: f32[2]", "%k = const f32[] [3]  %y = div(%x, %k)  return %y");
}

std::string padded_conv(const std::string& value, const std::string& before) {
  return fmt::format(R"(
    %value = const f32[] [{}]
    %a = pad(%x, %value) {{before={}, after=[0, 0, 2]}}
    %b = transpose(%a) {{perm=[0, 2, 1]}}
    %y = conv(%b, %w) {{strides=[1], dilations=[1], before=[1], after=[0]}}
    return %y)",
                     value, before);
}

TEST_F(Simplify, MovesZeroPaddingIntoAConvolution) {
  const std::string params = "%x: f32[1, 3, 9], %w: f32[4, 3, 3]";
  expect(params, padded_conv("0", "[0, 0, 1]"), R"(
    %b = transpose(%x) {perm=[0, 2, 1]}
    %y = conv(%b, %w) {strides=[1], dilations=[1], before=[2], after=[2]}
    return %y)");
  expect_unchanged(params, padded_conv("1", "[0, 0, 1]"));
  expect_unchanged(params, padded_conv("0", "[1, 0, 1]"));
  expect_unchanged(params, padded_conv("0", "[0, 0, -1]"));
}

struct CommonSubexpressions : PassTest {
  CommonSubexpressions() : PassTest("eliminate-common-subexpressions") {}
};

TEST_F(CommonSubexpressions, MergesCallsOnEqualConstants) {
  expect("%x: f32[2]", R"(
    %j = const f32[] [3]
    %k = const f32[] [3]
    %a = add(%x, %j)  %b = add(%x, %k)
    %c = neg(%a)      %d = neg(%b)
    return %c, %d)",
         "%j = const f32[] [3]  %a = add(%x, %j)  %c = neg(%a)  return %c, %c");
}

TEST_F(CommonSubexpressions, KeepsCallsThatDiffer) {
  expect_unchanged("%x: f32[2]", "%a = cast(%x) {to=i8}  %b = cast(%x) {to=u8}  return %a, %b");
  expect_unchanged("%x: f32[2]",
                   "%j = const f32[] [0]  %k = const f32[] [-0]  %a = mul(%x, %j)  %b = mul(%x, %k)  return %a, %b");
}

TEST_F(CommonSubexpressions, KeepsFunctionsApart) {
  expect_unchanged("%c: bool[]", R"(
    %outer = iota() {shape=[3]}
    %y = if(%c) fn() { %a = iota() {shape=[3]} return %a } fn() { %b = iota() {shape=[3]} return %b }
    return %y, %outer)");
}

struct FoldScale : PassTest {
  FoldScale() : PassTest("fold-scale") {}
};

const std::string kWindow = " {strides=[1], dilations=[1], before=[0], after=[0], groups=";

TEST_F(FoldScale, FoldsABatchNormIntoAConvolution) {
  expect("%x: f32[n, 5, 2]", "%w = const f32[2, 2, 1] [1, 2, 3, 4]  %a = conv(%x, %w)" + kWindow + R"(1}
    %bias = const f32[1, 1, 2] [1, -1]
    %scale = const f32[1, 1, 2] [2, 10]
    %shift = const f32[1, 1, 2] [5, 7]
    %b = add(%a, %bias)  %c = mul(%scale, %b)  %y = add(%c, %shift)
    return %y)",
         "%w = const f32[2, 2, 1] [2, 4, 30, 40]  %a = conv(%x, %w)" + kWindow + R"(1}
    %bias = const f32[1, 1, 2] [7, -3]
    %y = add(%a, %bias)
    return %y)");
}

TEST_F(FoldScale, FollowsTheGroupsOfATransposedConvolution) {
  expect("%x: f32[1, 5, 4]",
         "%w = const f32[4, 2, 1] [1, 1, 1, 1, 1, 1, 1, 1]  %a = conv_transpose(%x, %w)" + kWindow +
             "2}  %s = const f32[1, 1, 4] [2, 3, 4, 5]  %y = mul(%a, %s)  return %y",
         "%w = const f32[4, 2, 1] [2, 3, 2, 3, 4, 5, 4, 5]  %y = conv_transpose(%x, %w)" + kWindow + "2}  return %y");
}

const std::string kProduct = "%w = const f32[2, 2] [1, 2, 3, 4]  %a = matmul(%x, %w)  ";

TEST_F(FoldScale, LooksThroughATranspose) {
  expect("%x: f32[2, 2]",
         kProduct + "%t = transpose(%a) {perm=[1, 0]}  %s = const f32[2, 1] [2, 10]  %y = mul(%t, %s)  return %y",
         "%w = const f32[2, 2] [2, 20, 6, 40]  %a = matmul(%x, %w)  %y = transpose(%a) {perm=[1, 0]}  return %y");
}

TEST_F(FoldScale, LeavesWhatItCannotFold) {
  expect_unchanged("%x: f32[2, 2]", kProduct + "%rows = const f32[2, 1] [2, 3]  %y = mul(%a, %rows)  return %y");
  expect_unchanged("%x: f32[2, 2]", kProduct + "%s = const f32[] [2]  %y = mul(%a, %s)  return %y, %a");
  expect_unchanged("%x: f32[2, 2]", kProduct + "%s = const f32[] [inf]  %y = mul(%a, %s)  return %y");
}

}  // namespace
}  // namespace kiln
