#include "tests/passes/pass_test.h"

namespace kiln {
namespace {

using testing::HasSubstr;
using testing::Not;

constexpr const char* kOperands = "%q: f32[2, 4, s, 8], %k: f32[2, 4, t, 8], %v: f32[2, 4, t, 8]";
constexpr const char* kProduct = "%kt = transpose(%k) {perm=[0, 1, 3, 2]}  %s = matmul(%q, %kt)";
constexpr const char* kRest = "%p = softmax(%m) {axis=3}  %y = matmul(%p, %v)  return %y";
/// %seen is true where the key is at or before the query.
constexpr const char* kCausal = R"(
    %i = iota() {shape=[s]}  %rows = reshape(%i) {shape=[1, 1, s, 1]}
    %j = iota() {shape=[t]}  %columns = reshape(%j) {shape=[1, 1, 1, t]}
    %seen = less_equal(%columns, %rows))";

class RecognizeAttention : public testing::Test {
 protected:
  static Function parse(const std::string& params, const std::vector<std::string>& lines) {
    return parse_function(fmt::format("fn({}) {{ {} }}", params, fmt::join(lines, "\n")));
  }
  static Function run(const std::string& params, const std::vector<std::string>& lines, const Target& target = {}) {
    return find_pass("recognize-attention").body(parse(params, lines), target);
  }
  /// The text without the guards on sizes, whose order does not matter.
  static std::string text(Function function) {
    std::erase_if(function.bindings, [](const Binding& call) { return call.is("guard"); });
    return normalized(std::move(function));
  }
  static void expect(const std::string& params, const std::vector<std::string>& before, const std::string& after) {
    EXPECT_EQ(text(run(params, before)), text(parse(params, {after})));
  }
  static void expect_unchanged(const std::string& params, const std::vector<std::string>& body) {
    EXPECT_EQ(text(run(params, body)), text(parse(params, body)));
  }

  const std::string all_keys_ = "%first = const i64[1, 1] [0]  %end = const i64[1, 1] [2147483647]";
};

TEST_F(RecognizeAttention, GathersTheScalesAndTheCap) {
  expect(kOperands,
         {R"(%half = const f32[] [0.5]  %cap = const f32[] [16]
             %qs = mul(%half, %q)  %kt = transpose(%k) {perm=[0, 1, 3, 2]}  %ks = mul(%kt, %half)
             %s = matmul(%qs, %ks)  %a = div(%s, %cap)  %b = tanh(%a)  %m = mul(%b, %cap))",
          kRest},
         all_keys_ + "%y = attention(%q, %k, %v, %first, %end) {scale=0.25, softcap=16}  return %y");
}

TEST_F(RecognizeAttention, ReadsRepeatedHeadsWhereTheyAreAndZeroesNan) {
  expect("%q: f32[2, 6, s, 8], %k: f32[2, 2, t, 8]", {R"(
    %a = reshape(%k) {shape=[2, 2, 1, t, 8]}  %b = expand(%a) {shape=[2, 2, 3, t, 8]}
    %v = reshape(%b) {shape=[2, 6, t, 8]}  %kt = transpose(%v) {perm=[0, 1, 3, 2]}
    %s = matmul(%q, %kt)  %p = softmax(%s) {axis=3}
    %zero = const f32[] [0]  %bad = is_nan(%p)  %w = where(%bad, %zero, %p)
    %y = matmul(%w, %v)  return %y)"},
         all_keys_ + "%y = attention(%q, %k, %k, %first, %end) {zeroes=undefined}  return %y");
}

TEST_F(RecognizeAttention, ReadsA16BitCacheAsItIs) {
  const std::string params = "%q: f32[2, 4, s, 8], %k16: f16[2, 4, t, 8], %v16: bf16[2, 4, t, 8]";
  const std::string casts = "%k = cast(%k16) {to=f32}  %v = cast(%v16) {to=f32}";
  const std::string narrow = all_keys_ + "%y = attention(%q, %k16, %v16, %first, %end)  return %y";
  expect(params, {casts, kProduct, "%p = softmax(%s) {axis=3}  %y = matmul(%p, %v)  return %y"}, narrow);
  expect(params, {casts, all_keys_, "%y = attention(%q, %k, %v, %first, %end)  return %y"}, narrow);
}

TEST_F(RecognizeAttention, LooksThroughAFlattenedSoftmax) {
  expect(kOperands, {kProduct, R"(%a = reshape(%s) {shape=[8*s, t]}  %b = softmax(%a) {axis=1}
                                  %p = reshape(%b) {shape=[2, 4, s, t]}  %y = matmul(%p, %v)  return %y)"},
         all_keys_ + "%y = attention(%q, %k, %v, %first, %end)  return %y");
}

TEST_F(RecognizeAttention, AppendsToA16BitCacheWithoutConvertingIt) {
  expect("%q: f32[2, 4, s, 8], %past: f16[2, 4, t, 8]",
         {"%wide = cast(%past) {to=f32}  %k = concat(%wide, %q) {axis=2}  %present = cast(%k) {to=f16}", kProduct,
          "%p = softmax(%s) {axis=3}  %y = matmul(%p, %k)  return %y, %present"},
         "%new = cast(%q) {to=f16}  %k = concat(%past, %new) {axis=2}" + all_keys_ +
             "%y = attention(%q, %k, %k, %first, %end)  return %y, %k");
}

TEST_F(RecognizeAttention, TakesTheBatchOutOfAStackOfHeads) {
  expect(std::string(kOperands) + ", %mask: f32[2, 1, 1, t]", {R"(
    %q3 = reshape(%q) {shape=[8, s, 8]}  %k3 = reshape(%k) {shape=[8, t, 8]}  %v3 = reshape(%v) {shape=[8, t, 8]}
    %kt = transpose(%k3) {perm=[0, 2, 1]}  %s = matmul(%q3, %kt)
    %a = reshape(%s) {shape=[2, 4, s, t]}  %b = add(%mask, %a)  %m = reshape(%b) {shape=[8, s, t]}
    %p = softmax(%m) {axis=2}  %y3 = matmul(%p, %v3)  %y = reshape(%y3) {shape=[2, 4, s, 8]}  return %y)"},
         all_keys_ + R"(%bias = transpose(%mask) {perm=[0, 1, 3, 2]}
                        %y = attention(%q, %k, %v, %first, %end, %bias)  return %y)");
}

TEST_F(RecognizeAttention, TurnsACausalMaskIntoRanges) {
  for (const std::string fill : {"-inf", "-3e38"}) {
    expect(kOperands, {kProduct, kCausal, "%low = const f32[] [" + fill + "]  %m = where(%seen, %s, %low)", kRest}, R"(
      %i = iota() {shape=[s]}  %rows = reshape(%i) {shape=[1, s]}  %one = const i64[1, 1] [1]  %end = add(%rows, %one)
      %first = const i64[1, 1] [0]  %y = attention(%q, %k, %v, %first, %end)  return %y)");
  }
}

TEST_F(RecognizeAttention, KeepsOnlyThePaddingOfAMaskThatIsAlsoCausal) {
  const auto with_fill = [](const std::string& fill) {
    return text(run(std::string(kOperands) + ", %kept: bool[2, 1, 1, t]",
                    {kProduct, kCausal, "%low = const f32[] [" + fill + "]  %zero = const f32[] [0]",
                     "%both = and(%seen, %kept)  %bias = where(%both, %zero, %low)  %m = add(%s, %bias)", kRest}));
  };
  EXPECT_THAT(with_fill("-inf"), testing::AllOf(HasSubstr("f32[2, 1, t, 1]"), Not(HasSubstr("s, t]"))));
  // A row that is all padding then attends to every key, even to later ones.
  EXPECT_THAT(with_fill("-3e38"), testing::AllOf(HasSubstr("levels=1"), Not(HasSubstr("s, t]"))));
}

TEST_F(RecognizeAttention, SearchesAnyOtherMaskForKeysToSkip) {
  const Function result =
      run(std::string(kOperands) + ", %mask: f32[2, 1, s, t]", {kProduct, "%m = add(%s, %mask)", kRest});
  EXPECT_THAT(text(result), testing::AllOf(HasSubstr("f32[2, 1, t, s]"), HasSubstr("key_range")));
}

TEST_F(RecognizeAttention, TakesPaddingFromBeforeItWasExpanded) {
  expect(std::string(kOperands) + ", %mask: f32[2, 1, 1, t]",
         {kProduct, "%wide = expand(%mask) {shape=[2, 1, s, t]}  %minus = neg(%wide)  %m = add(%s, %minus)", kRest},
         all_keys_ + R"(%minus = neg(%mask)  %bias = transpose(%minus) {perm=[0, 1, 3, 2]}
                        %y = attention(%q, %k, %v, %first, %end, %bias)  return %y)");
}

TEST_F(RecognizeAttention, CropsTheQueriesInsteadOfTheScores) {
  const std::string crop = "{starts=[0, 0, 0, 0], steps=[1, 1, 1, 1], sizes=[2, 4, min(s, 9), ";
  expect(kOperands, {kProduct, "%m = slice(%s) " + crop + "t]}", kRest},
         all_keys_ + "%few = slice(%q) " + crop + "8]}  %y = attention(%few, %k, %v, %first, %end)  return %y");
}

TEST_F(RecognizeAttention, SwapsTheHalvesOfARotaryEmbeddingInAView) {
  const Function result = run("%x: f32[s, 8], %cos: f32[s, 8], %sin: f32[s, 8]", {R"(
    %low = slice(%x) {starts=[0, 0], steps=[1, 1], sizes=[s, 4]}
    %high = slice(%x) {starts=[0, 4], steps=[1, 1], sizes=[s, 4]}
    %minus = neg(%high)  %turned = concat(%minus, %low) {axis=1}
    %a = mul(%x, %cos)  %b = mul(%turned, %sin)  %y = add(%a, %b)  return %y)"});
  EXPECT_THAT(text(result), testing::AllOf(HasSubstr("steps=[1, -1, 1]"), Not(HasSubstr("concat"))));
}

TEST_F(RecognizeAttention, FindsTheBandOfAConstantMask) {
  const std::string result =
      text(run("%q: f32[2, 4, 8, 8], %k: f32[2, 4, 3, 8], %v: f32[2, 4, 3, 8]",
               {kProduct, R"(%mask = const f32[1, 1, 8, 3] [0, -inf, -inf,  0, 0, -inf,  0, 0, 0,  0, 0, 0,
                                     0, 0, 0,  0, 0, 0,  0, 0, 0,  -inf, 0, 0])",
                "%m = add(%s, %mask)", kRest}));
  EXPECT_THAT(result, testing::AllOf(HasSubstr("[-6, -5, -4, -3, -2, -1, 0, 1]"), HasSubstr("[1, 2, 3, 4, 5, 6, 7, 8]"),
                                     Not(HasSubstr("inf"))));
}

TEST_F(RecognizeAttention, DropsTheLimitOnTheSizeOfTheScores) {
  const auto limit = [](const std::string& elements) {
    return fmt::format(R"(guard() {{condition=(2147000000 >= {}), message="too large", numbers=[]}})", elements);
  };
  const Function result = run(kOperands, {limit("8*s*t"), limit("64*s"), kProduct, "%m = tanh(%s)", kRest});
  EXPECT_THAT(normalized(result), testing::AllOf(HasSubstr("(s < "), Not(HasSubstr("8*s*t"))));
}

TEST_F(RecognizeAttention, LeavesScoresThatAreReadElsewhere) {
  expect_unchanged(kOperands, {kProduct, "%p = softmax(%s) {axis=3}  %y = matmul(%p, %v)  return %y, %p"});
  expect_unchanged(kOperands, {kProduct, "%p = softmax(%s) {axis=3}  %y = matmul(%p, %v)  return %y, %s"});
}

TEST_F(RecognizeAttention, LeavesAFewQueriesToMatrixProducts) {
  expect_unchanged("%q: f32[2, 4, 3, 8], %k: f32[2, 4, t, 8], %v: f32[2, 4, t, 8]", {kProduct, "%m = tanh(%s)", kRest});
}

TEST_F(RecognizeAttention, LeavesOtherArithmetic) {
  expect_unchanged(kOperands, {kProduct, "%p = softmax(%s) {axis=2}  %y = matmul(%p, %v)  return %y"});
  expect_unchanged(kOperands, {kProduct, "%m = relu(%s)", kRest});
  expect_unchanged(std::string(kOperands) + ", %mask: f32[2, 1, 1, t]",
                   {kProduct, "%a = add(%s, %mask)  %m = tanh(%a)", kRest});
}

TEST_F(RecognizeAttention, SpellsItOutForAGpu) {
  const std::string result = text(run(kOperands, {all_keys_, "%y = attention(%q, %k, %v, %first, %end)  return %y"},
                                      {.gpu = Target::Gpu::kOpenCl}));
  EXPECT_EQ(result, text(parse(kOperands, {kProduct, "%p = softmax(%s) {axis=3}  %y = matmul(%p, %v)  return %y"})));
}

}  // namespace
}  // namespace kiln
