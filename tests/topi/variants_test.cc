// Each tuned variant against the reference compute, at awkward sizes, with schedules for every register file.
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "tests/topi/variant_test.h"

namespace kiln::variant_test {
namespace {

Case conv(std::string variant, const Ints& input, int64_t filters, const Window& w) {
  return {std::move(variant), {input}, [=](Builder& b, const std::vector<Expr>& args) {
            const Expr x = w.channels_first ? op::to_channels_last(b, args[0]) : args[0];
            const int64_t channels = x.dim(3).value() / w.groups;
            const float scale = 2 / std::sqrt(static_cast<float>(channels * w.taps * w.taps));
            return b.call("conv", {x, random_tensor({filters, channels, w.taps, w.taps}, scale, 3)},
                          ConvAttrs{.strides = {w.stride, w.stride},
                                    .dilations = {w.dilation, w.dilation},
                                    .before = {w.before, w.before},
                                    .after = {w.after, w.after},
                                    .groups = w.groups});
          }};
}

Case dense(const Ints& input, int64_t columns) {
  return {"dense", {input}, [=](Builder& b, const std::vector<Expr>& args) {
            return op::matmul(
                b, args[0], random_tensor({input.back(), columns}, 2 / std::sqrt(static_cast<float>(input.back())), 3));
          }};
}

Case batched(const Ints& left, const Ints& right) {
  return {"batched", {left, right}, [](Builder& b, const std::vector<Expr>& args) {
            return op::matmul(b, args[0], args[1]);
          }};
}

Case unary(std::string variant, const Ints& input, const std::string& name, const Attrs& attrs) {
  return {std::move(variant), {input}, [=](Builder& b, const std::vector<Expr>& args) {
            return b.call(name, args, attrs);
          }};
}

Case max_pool(const Ints& input, const Window& w) {
  return unary("max_pool", input, "pool",
               PoolAttrs{.window = {w.taps, w.taps},
                         .strides = {w.stride, w.stride},
                         .dilations = {1, 1},
                         .before = {w.before, w.before},
                         .after = {w.after, w.after}});
}

class Variants : public VariantTest {};

TEST_P(Variants, Products) {
  check({dense({-1, 37}, 3), dense({-2, -13, 24}, 29), dense({-101, 300}, 131), dense({-3, 1}, 70),
         conv("pointwise", {-2, -7, -5, 19}, 21, {.taps = 1, .before = 0, .after = 0}),
         batched({-2, 3, -11, 9}, {1, 3, 9, -21}), batched({-2, -5}, {-5, -3})});
}

TEST_P(Variants, DirectConvolutions) {
  check(
      {conv("direct", {-2, 3, -23, -29}, 10, {.taps = 7, .stride = 2, .before = 3, .after = 3, .channels_first = true}),
       conv("direct", {-1, -3, -2, 1}, 3, {}),
       conv("direct", {-2, -19, -13, 20}, 18, {.before = 2, .after = 1, .dilation = 2}),
       conv("direct", {-1, -9, -11, 12}, 15, {.stride = 3, .before = 0, .groups = 3}),
       conv("direct", {-2, -7, -9, 150}, 250, {.taps = 1, .stride = 2, .before = 0, .after = 0})});
}

TEST_P(Variants, DepthwiseConvolutions) {
  check({conv("depthwise", {-2, -13, -23, 21}, 21, {.groups = 21}),
         conv("depthwise", {-1, -9, -4, 3}, 3, {.taps = 5, .stride = 2, .before = 1, .after = 2, .groups = 3}),
         conv("depthwise", {-1, -5, -17, 32}, 32, {.before = 4, .after = 4, .dilation = 2, .groups = 32})});
}

TEST_P(Variants, WinogradConvolutions) {
  check({conv("winograd", {-2, -45, -31, 19}, 37, {}),
         conv("winograd", {-1, -21, -17, 64}, 64, {.before = 0, .after = 2}),
         conv("winograd", {-1, -62, -65, 32}, 7, {.taps = 5, .before = 2, .after = 2}),
         conv("winograd", {-1, -121, -118, 17}, 128, {.stride = 2})});
}

TEST_P(Variants, PoolsAndRows) {
  check({max_pool({-2, -11, -14, 19}, {.stride = 2, .after = 2}),
         max_pool({-1, -3, -2, 3}, {.taps = 5, .before = 2, .after = 2}),
         unary("softmax_rows", {-3, -2, -197}, "softmax", SoftmaxAttrs{.axis = 2}),
         unary("softmax_rows", {-17}, "softmax", SoftmaxAttrs{.logarithm = true}),
         unary("normalize_rows", {-41, 163}, "normalize", NormalizeAttrs{.epsilon = 1e-5F}),
         unary("reduce_rows", {-5, -35}, "reduce", ReduceAttrs{.reducer = Reducer::kMax, .reduced = {0, 1}})});
}

INSTANTIATE_TEST_SUITE_P(EachRegisterFile, Variants,
                         testing::Values(Setting{Target::Isa::kX86V2, false}, Setting{Target::Isa::kX86V3, false},
                                         Setting{Target::Isa::kX86V3, true}, Setting{Target::Isa::kX86V4, false}),
                         name_of);

}  // namespace
}  // namespace kiln::variant_test
