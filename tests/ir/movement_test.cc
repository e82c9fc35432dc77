#include "ir/ops/movement.h"

#include <gmock/gmock.h>

#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/indexing.h"
#include "ir/ops/reduce.h"

namespace kiln {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Optional;
using testing::ThrowsMessage;

class Movement : public testing::Test {
 protected:
  Expr input(Shape shape, DType dtype = DType::kF32) { return b.parameter({dtype, std::move(shape)}); }
  Expr dims(const Shape& elements, DType dtype = DType::kI64) {
    return b.from_dims(elements, {std::ssize(elements)}, dtype);
  }
  std::optional<View> view_of(const Expr& result, const View& operand) {
    const Binding& call = *b.producer(result);
    return call.op->view_rule(call, operand);
  }
  int64_t count_calls(std::string_view op) {
    return std::ranges::count_if(b.finish({}).bindings, [&](const Binding& call) { return call.is(op); });
  }

  Builder b;
  Dim n = Dim::symbol("n");
  Dim m = Dim::symbol("m");
};

TEST_F(Movement, ReshapeViewsMergeAndSplitStridedAxes) {
  const Expr x = input({n, m, 6});
  const View channels_of_eight = {2, {m * 8, 8, 1}};
  EXPECT_EQ(view_of(op::reshape(b, x, {n * m, 2, 3}), channels_of_eight), (View{2, {8, 3, 1}}));
  EXPECT_EQ(view_of(op::reshape(b, x, {n, m * 6}), channels_of_eight), std::nullopt);
}

TEST_F(Movement, SliceAndExpandViews) {
  const Expr x = input({1, 10});
  EXPECT_EQ(view_of(op::slice_axis(b, x, 1, 8, 3, -2), {5, {30, 3}}), (View{29, {30, -6}}));
  EXPECT_EQ(view_of(op::expand(b, x, {n, 10}), {0, {10, 1}}), (View{0, {0, 1}}));
}

TEST_F(Movement, EmptySliceStaysInsideItsBuffer) {
  EXPECT_EQ(view_of(op::slice_axis(b, input({4, 3}), 0, 4, 0), {0, {3, 1}}), (View{0, {3, 1}}));
}

TEST_F(Movement, ConcatFollowsItsAxisThroughATranspose) {
  const Binding& call = *b.producer(op::concat(b, {input({1, 2, 3, 4}), input({1, 5, 3, 4})}, 1));
  const std::optional<Attrs> attrs = call.op->permute_rule(call, {0, 2, 3, 1});
  EXPECT_EQ(attrs.value_or(Attrs()).as<AxisAttrs>().axis, 3);
}

TEST_F(Movement, LongConcatsNest) {
  EXPECT_THAT(op::concat(b, std::vector<Expr>(256, input({n, 2})), 1).shape(), ElementsAre(n, 512));
  EXPECT_EQ(count_calls("concat"), 17);
}

TEST_F(Movement, ConcatKeepsTheSimplerOfEqualSizes) {
  EXPECT_THAT(op::concat(b, {input({min(n, m + 3), 2}), input({m, 1})}, 1).shape(), ElementsAre(m, 3));
}

TEST_F(Movement, ShapeArithmeticIsTracked) {
  const Expr shape = op::concat(b, {dims({n, 3}), op::mul(b, dims({m}), Expr::scalar(DType::kI64, 2))}, 0);
  EXPECT_THAT(op::gather(b, shape, dims({-1, 0}), 0).tracked(), Optional(ElementsAre(m * 2, n)));
  EXPECT_THAT(op::reduce(b, shape, Reducer::kProduct, {0}).tracked(), Optional(ElementsAre(n * m * 6)));
  const Expr is_unset = op::elementwise(b, "equal", {shape, Expr::scalar(DType::kI64, -1)});
  EXPECT_EQ(op::where(b, is_unset, dims({1}), shape).tracked(), shape.tracked());
}

TEST_F(Movement, TrackingDeclinesWhereTensorsWouldWrap) {
  EXPECT_THAT(op::cast(b, dims({n}), DType::kI32).tracked(), Optional(ElementsAre(n)));
  EXPECT_FALSE(op::cast(b, dims({n}), DType::kU8).tracked());
  EXPECT_FALSE(op::add(b, dims({100}, DType::kI8), dims({100}, DType::kI8)).tracked());
  EXPECT_FALSE(op::add(b, dims({Dim::kHighest}), dims({1})).tracked());
}

TEST_F(Movement, KnownSizesSurviveBesideUnknownOnes) {
  const Expr shape = op::concat(b, {dims({n, -1}), input({1}, DType::kI64)}, 0);
  const Expr is_unset = op::elementwise(b, "equal", {shape, Expr::scalar(DType::kI64, -1)});
  const Shape sizes = b.to_dims(op::where(b, is_unset, dims({1}), shape));
  EXPECT_THAT(sizes, ElementsAre(n, 1, testing::Property(&Dim::kind, Dim::Kind::kSymbol)));
}

TEST_F(Movement, BroadcastSizesAbsorbTheirOperands) {
  const Shape two = op::broadcast_shapes(b, {n}, {m});
  const Shape three = op::broadcast_shapes(b, {Dim::symbol("k")}, two);
  for (const Shape& operand : {Shape{n}, Shape{m}, two}) {
    EXPECT_EQ(op::broadcast_shapes(b, two, operand), two);
    EXPECT_EQ(op::broadcast_shapes(b, operand, three), three);
  }
}

TEST_F(Movement, ALimitedSizeMeetsItsSourceWithoutAnExpand) {
  EXPECT_THAT(op::add(b, input({min(n, 512)}), input({n})).shape(), ElementsAre(n));
  EXPECT_EQ(count_calls("expand"), 0);
}

TEST_F(Movement, OnlyUnknownIndicesAreCheckedAtRunTime) {
  const Expr table = input({5, 2});
  EXPECT_THAT([&] { op::gather(b, table, dims({0, -6}), 0); }, ThrowsMessage<Error>(HasSubstr("index -6")));
  op::gather(b, table, dims({4, -5}), 0);
  op::gather(b, table, input({n}, DType::kI32), 0);
  EXPECT_EQ(count_calls("check_indices"), 1);
}

}  // namespace
}  // namespace kiln
