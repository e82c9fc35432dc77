#include "ir/dim.h"

#include <gmock/gmock.h>

#include <sstream>

#include "ir/dim_node.h"

namespace kiln {
namespace {

const Dim n = Dim::symbol("n");
const Dim h = Dim::symbol("h");
const Dim w = Dim::symbol("w");
const Dim any = Dim::symbol("any", Dim::kLowest, Dim::kHighest);

TEST(Dim, PolynomialsHaveOneForm) {
  EXPECT_EQ(floor_div(h + 2 - 3, 1) + 1, h);
  EXPECT_EQ((h + w) * (h - w), h * h - w * w);
  EXPECT_EQ(n * (h * w), (w * n) * h);
  EXPECT_EQ(h - h, 0);
  EXPECT_NE(h, w);
}

TEST(Dim, QuotientsSimplify) {
  EXPECT_EQ(floor_div(4 * h + 7, 2), 2 * h + 3);
  EXPECT_EQ(floor_div(h + 2 - 3, 2) + 1, ceil_div(h, 2));
  EXPECT_EQ(ceil_div(ceil_div(h, 2), 2), ceil_div(h, 4));
  EXPECT_EQ(floor_div(6 * h, 4), floor_div(3 * h, 2));
  EXPECT_EQ(floor_div(n * h * 384, n * h * 32), 12);
  EXPECT_EQ(floor_div((h + 1) * (w + 1) * 3, h + 1), 3 * w + 3);
  EXPECT_EQ(floor_mod(8 * h + 5, 4), 1);
  EXPECT_EQ(trunc_div(h, 2), floor_div(h, 2));
  EXPECT_EQ(floor_div(h, 0), 0);
}

TEST(Dim, WhatExportersWriteForSlicesVanishes) {
  EXPECT_EQ(min(Dim::kHighest, h), h);
  EXPECT_EQ(min(Dim::kHighest, n * h * w), n * h * w);
  EXPECT_EQ(max(h + Dim::kLowest, 0), 0);
  EXPECT_EQ(select(less(h, 0), h + w, h), h);
  EXPECT_EQ(select(equal(h, -1), 1, h), h);
  EXPECT_EQ(select(equal(h, 1), 1, h), h);
  EXPECT_EQ(clamp(floor_div(h, 2), 0, h), floor_div(h, 2));
  EXPECT_EQ(max(h - min(h, 3), 0), h - min(h, 3));
  EXPECT_EQ(select(less(h, w), h, w), min(w, h));
}

TEST(Dim, OneConditionHasOneForm) {
  EXPECT_EQ(equal(h + 1, w + 1), equal(w, h));
  EXPECT_EQ(less_equal(3, h), less(2, h));
  EXPECT_EQ(less_equal(0, 2 * h - 5), negation(less(h, 3)));
  EXPECT_EQ(negation(negation(less(h, w))), less(h, w));
  EXPECT_EQ(both(less(h, w), less(h, w)), less(h, w));
  EXPECT_EQ(equal(2 * h, 7), 0);
}

TEST(Dim, BoundsSeeRelatedTerms) {
  EXPECT_EQ(bounds_of(floor_mod(h, 5)), (Interval{0, 4}));
  EXPECT_EQ((n * h * w).upper_bound(), Dim::kHighest);
  EXPECT_EQ((-(n * h * w)).lower_bound(), Dim::kLowest);
}

TEST(Dim, AComparisonOfUnboundedValuesIsNotRearranged) {
  const auto at = [](const Dim& dim, int64_t value) {
    return dim.substitute([&](const Dim& symbol) { return symbol == any ? value : 5; });
  };
  for (const int64_t value : {Dim::kLowest, Dim::kHighest}) {
    EXPECT_EQ(at(less(any, -h), value), value < 0 ? 1 : 0);
    EXPECT_EQ(at(clamp(any, -h, h), value), value < 0 ? -5 : 5);
  }
}

TEST(Dim, OverflowIsAnError) {
  EXPECT_THROW(Dim(Dim::kHighest) + 1, Error);
  EXPECT_THROW(Dim(Dim::kHighest) * 2, Error);
  EXPECT_THROW(floor_div(Dim::kLowest, -1), Error);
  EXPECT_THROW((void)h.value(), InternalError);
}

TEST(Dim, SharedExpressionsStaySmall) {
  Dim chosen = h;
  Dim squared = h + w + n;
  for (int i = 0; i < 200; ++i) {
    chosen = select(less(chosen, w + i), floor_div(chosen, n), chosen + 1);
    squared = squared * squared + w;
  }
  for (const Dim& dim : {chosen, squared}) {
    EXPECT_LT(to_string(dim).size(), 200'000U);
    EXPECT_THAT(dim.symbols(), testing::UnorderedElementsAre(n, h, w));
  }
  std::stringstream text;
  Dim read;
  text << chosen;
  text >> read;
  EXPECT_TRUE(read == chosen);
}

TEST(Dim, NestingHasALimit) {
  const auto nest = [] {
    Dim dim = h;
    for (int i = 0; i <= DimNode::kMaxDepth; ++i) dim = floor_div(dim + n, w);
  };
  EXPECT_THAT(nest, testing::ThrowsMessage<Error>(testing::HasSubstr("--shape")));
}

TEST(Dim, PrintsAsAPersonWouldWriteIt) {
  EXPECT_EQ(to_string(2 * n * h - w - 1), "2*h*n - w - 1");
  EXPECT_EQ(to_string(ceil_div(h, 2)), "(h + 1)/2");
  EXPECT_EQ(to_string(less_equal(3, h)), "(h >= 3)");
  EXPECT_EQ(to_string(Dim::symbol("batch size")), "\"batch size\"");
  EXPECT_EQ(testing::PrintToString(any), "any[:]");
}

TEST(Dim, AFreshNameAvoidsThoseThatWereRead) {
  const Dim taken = Dim::symbol("size#900000");
  EXPECT_GT(std::stoll(unused_symbol_name("size").substr(5)), 900000);
}

}  // namespace
}  // namespace kiln
