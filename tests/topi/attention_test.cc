// Both paths of the blockwise kernel against the reference compute, with schedules for every register file.
#include "ir/ops/attention.h"

#include "ir/ops/movement.h"
#include "tests/topi/variant_test.h"

namespace kiln::variant_test {
namespace {

/// Bounds in no order, some of them outside the keys, so that some queries see nothing.
Expr bounds(Builder& b, const Dim& queries, int low, int high) {
  std::mt19937 random(high);
  Ints values(128);
  std::ranges::generate(values, [&] { return std::uniform_int_distribution<int64_t>(low, high)(random); });
  return op::slice_axis(b, Expr::constant(DType::kI64, {1, std::ssize(values)}, values), 1, 0, queries);
}

Case plain(const Ints& query, const Ints& key, const Ints& value) {
  return {"blockwise", {query, key, value}, [](Builder& b, const std::vector<Expr>& args) {
            return op::attention(b, {.query = args[0], .key = args[1], .value = args[2], .attrs = {.scale = 1.5}});
          }};
}

/// Two of the four heads share each head of keys.
Case with_everything(int64_t queries) {
  return {"blockwise",
          {{-2, 4, -queries, 24}, {-2, 2, -301, 24}, {-2, 2, -301, 40}, {1, 4, -301, -queries}, {4}},
          [](Builder& b, const std::vector<Expr>& args) {
            return op::attention(b, {.query = args[0],
                                     .key = args[1],
                                     .value = args[2],
                                     .first = bounds(b, args[0].dim(2), -9, 120),
                                     .end = bounds(b, args[0].dim(2), 60, 200),
                                     .bias = args[3],
                                     .sink = args[4],
                                     .attrs = {.scale = 0.9, .softcap = 3, .floor = -0.9, .levels = true}});
          }};
}

class Attention : public VariantTest {};

TEST_P(Attention, ManyQueries) { check({with_everything(71)}); }
TEST_P(Attention, FewQueries) { check({with_everything(3)}); }

INSTANTIATE_TEST_SUITE_P(EachRegisterFile, Attention,
                         testing::Values(Setting{&kX86V2, false}, Setting{&kX86V3, true}, Setting{&kX86V4, false},
                                         Setting{&kAarch64, false}),
                         name_of);

class OddAttention : public VariantTest {};

TEST_P(OddAttention, SizesThatFillNoVector) {
  check({plain({1, 2, 17, 5}, {1, 2, 1, 5}, {1, 2, 1, 3}), plain({2, 9, 1, 7}, {1, 1, 131, 7}, {1, 1, 131, 19})});
}

INSTANTIATE_TEST_SUITE_P(Widest, OddAttention, testing::Values(Setting{&kX86V4, false}), name_of);

}  // namespace
}  // namespace kiln::variant_test
