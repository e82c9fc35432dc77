#include "ir/builder.h"

#include <gmock/gmock.h>

#include "fold/evaluate.h"
#include "ir/element_limit.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/host.h"
#include "ir/ops/movement.h"
#include "ir/rewrite.h"
#include "ir/text.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

const Dim n = Dim::symbol("n");
const Dim m = Dim::symbol("m");

std::vector<std::string> operators(const Function& function) {
  std::vector<std::string> names;
  for (const Binding& binding : function.bindings) names.push_back(binding.op->name);
  return names;
}

TEST(Builder, AFalseRequirementNamesTheNodeAndTheNumbers) {
  Builder b;
  b.set_span({std::make_shared<const SourceNode>(SourceNode{"/head/Reshape", "Reshape", 13})});
  EXPECT_THAT([&] { b.require(0, "cannot turn {} into {}", {1632000, n}, "export again"); },
              ThrowsMessage<Error>(AllOf(HasSubstr("cannot turn 1,632,000 into n"),
                                         HasSubstr("node \"/head/Reshape\" (Reshape, opset 13)"),
                                         HasSubstr("help: export again"))));
}

TEST(Builder, AConditionIsGuardedOnce) {
  Builder b;
  b.require(less(-1, n), "always holds");
  b.require(equal(n, m), "first");
  b.require(equal(m + 1, n + 1), "the same");
  Builder body = b.nested();
  body.require(equal(n, m), "known around the body");
  body.require(less(n, 5), "only in the body");
  EXPECT_THAT(operators(body.finish({})), ElementsAre("guard"));
  b.require(less(n, 5), "not known outside it");
  EXPECT_THAT(operators(b.finish({})), ElementsAre("guard", "guard"));
}

TEST(Builder, RefusesTypesPastTheLimits) {
  Builder b;
  EXPECT_THAT([&] { b.parameter({DType::kF32, Shape(kMaxRank + 1, 1)}); }, ThrowsMessage<Error>(HasSubstr("rank 13")));
  EXPECT_THAT([&] { b.parameter({DType::kF32, {2, -3}}); }, ThrowsMessage<Error>(HasSubstr("negative")));
  const Expr x = b.parameter({DType::kF32, {1, 1}});
  EXPECT_THAT([&] { op::expand(b, x, {65536, 65536}); }, ThrowsMessage<Error>(HasSubstr("2,147,000,000")));
}

TEST(Builder, GuardsADynamicVolume) {
  Builder b;
  const Expr x = b.parameter({DType::kF32, {n, 1}});
  const Function function = b.finish({op::expand(b, x, {n, n})});
  ASSERT_THAT(operators(function), ElementsAre("guard", "expand"));
  EXPECT_EQ(function.bindings[0].attrs.as<GuardAttrs>().condition, less_equal(n * n, kMaxElements));
}

TEST(Builder, TracksArithmeticOnSizes) {
  Builder b;
  const Expr sizes = b.from_dims({n, 6}, {2});
  const Expr doubled = op::add(b, sizes, sizes);
  EXPECT_THAT(b.to_dims(doubled), ElementsAre(2 * n, 12));
  EXPECT_TRUE(op::sub(b, sizes, sizes).is_constant());
  EXPECT_THAT(operators(remove_dead_code(b.finish({doubled}))), ElementsAre("from_dims"));
}

TEST(Builder, ArithmeticThatOverflowsADimWrapsInTheTensor) {
  Builder b(evaluate_constants);
  const Expr sum = op::add(b, b.from_dims({Dim::kHighest}, {1}), b.from_dims({1}, {1}));
  EXPECT_THAT(b.to_dims(sum), ElementsAre(Dim::kLowest));
}

TEST(Builder, ReadsUnknownElementsOnce) {
  Builder b;
  const Expr x = b.parameter({DType::kI8, {2}});
  const std::vector<Dim> symbols = b.to_dims(x);
  EXPECT_EQ(b.to_dims(x), symbols);
  EXPECT_NE(symbols.at(0), symbols.at(1));
  EXPECT_EQ(symbols[0].lower_bound(), -128);
  EXPECT_THAT(operators(b.finish({})), ElementsAre("read_dims"));
  EXPECT_THROW(b.to_dims(b.parameter({DType::kI64, {n}})), Error);
  EXPECT_THROW(b.to_dims(b.parameter({DType::kF32, {1}})), Error);
}

TEST(HostOperators, AnAxisOnWhichBranchesDifferGetsASymbol) {
  const Function function = parse_function(R"(fn(%c: bool[], %x: f32[n, 2], %y: f32[n, 3]) {
    %r = if(%c, %x, %y) fn(%a: f32[n, 2], %b: f32[n, 3]) { return %a } fn(%a: f32[n, 2], %b: f32[n, 3]) { return %b }
    return %r
  })");
  EXPECT_EQ(function.results[0].dim(0), n);
  EXPECT_EQ(function.results[0].dim(1).kind(), Dim::Kind::kSymbol);
}

TEST(HostOperators, ALoopHidesTheSizesOfItsTrips) {
  const Function function = parse_function(R"(fn(%trips: i64[], %go: bool[], %x: f32[n, 2]) {
    %last, %all = loop(%trips, %go, %x) {carried=1} fn(%i: i64[], %go: bool[], %x: f32[k, 2]) {
      %twice = concat(%x, %x) {axis=0}
      return %go, %twice, %x
    }
    return %last, %all
  })");
  const auto is_fresh = testing::Truly([](const Dim& dim) { return dim.name().find('#') != std::string::npos; });
  EXPECT_THAT(function.results[0].shape(), ElementsAre(is_fresh, 2));
  EXPECT_THAT(function.results[1].shape(), ElementsAre(is_fresh, is_fresh, 2));
}

TEST(Rewrite, CountsTheReadersOfTheNewFunction) {
  const Function function = parse_function(R"(fn(%x: f32[2]) {
    %a = neg(%x)
    %b = copy(%a)
    %c = abs(%b)
    %d = relu(%b)
    return %c, %d
  })");
  std::vector<int> readers;
  rewrite(function, [&](const Binding& call, Rewriter& rewriter) -> std::optional<std::vector<Expr>> {
    readers.push_back(rewriter.uses(call.args[0]));
    return call.is("copy") ? std::optional(call.args) : std::nullopt;
  });
  EXPECT_THAT(readers, ElementsAre(1, 1, 2, 2));
}

TEST(Rewrite, HandlesAVeryLongChain) {
  Builder b;
  Expr x = b.parameter({DType::kF32, {2}});
  for (int i = 0; i < 100'000; ++i) x = b.call(i % 2 == 0 ? "neg" : "copy", {x});
  const Function function = rewrite(b.finish({x}), [](const Binding& call, Rewriter&) {
    return call.is("copy") ? std::optional(call.args) : std::nullopt;
  });
  EXPECT_EQ(function.bindings.size(), 50'000U);
}

}  // namespace
}  // namespace kiln
