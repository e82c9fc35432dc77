// Each tuned variant against the reference compute, at awkward sizes, with schedules for every register file.
#include "tests/topi/cases.h"

namespace kiln::variant_test {
namespace {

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
       conv("direct", {-2, -29, -13, 20}, 18, {.stride = 2, .before = 2, .after = 1, .dilation = 2}),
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
         conv("winograd", {-1, -121, -118, 17}, 128, {.stride = 2}),
         conv("winograd", {-2, -41, -29, 35}, 40, {.before = 3, .after = 1, .dilation = 3})});
}

TEST_P(Variants, ConvolutionsOfSignals) {
  check({conv_1d("winograd_1d", {-2, 1, -1013, 53}, 45, {.taps = 7, .before = 9, .after = 4, .dilation = 3}),
         conv_1d("winograd_1d", {1, 1, -141, 64}, 350, {.taps = 5, .before = 0, .after = 2})});
}

TEST_P(Variants, FewFilters) {
  check({conv_1d("few_filters", {-2, 1, -61, 48}, 1, {.taps = 7, .before = 3, .after = 3}),
         conv("few_filters", {-1, -9, -13, 32}, 1, {.stride = 2, .before = 2, .dilation = 2})});
}

TEST_P(Variants, PoolsAndRows) {
  check({max_pool({-2, -11, -14, 19}, {.stride = 2, .after = 2}),
         max_pool({-1, -3, -2, 3}, {.taps = 5, .before = 2, .after = 2}),
         unary("softmax_rows", {-3, -2, -197}, "softmax", SoftmaxAttrs{.axis = 2}),
         unary("softmax_rows", {-17}, "softmax", SoftmaxAttrs{.logarithm = true}),
         unary("normalize_rows", {-41, 163}, "normalize", NormalizeAttrs{.epsilon = 1e-5F}),
         unary("normalize_rms_rows", {-41, 163}, "normalize_rms", NormalizeAttrs{.epsilon = 1e-5F}),
         unary(GetParam().dynamic ? "reduce_rows" : "", {-5, -35}, "reduce",
               ReduceAttrs{.reducer = Reducer::kMax, .reduced = {0, 1}})});
}

INSTANTIATE_TEST_SUITE_P(EachRegisterFile, Variants,
                         testing::Values(Setting{&kX86V2, false}, Setting{&kX86V3, false}, Setting{&kX86V3, true},
                                         Setting{&kX86V4, false}, Setting{&kAarch64, true}),
                         name_of);

}  // namespace
}  // namespace kiln::variant_test
