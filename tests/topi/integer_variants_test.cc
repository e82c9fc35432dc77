// Each integer variant against the reference compute, which it must equal. Half of all values are at the ends of their
// range. The registers of v4 bring VNNI's words of four bytes too.
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/quantized.h"
#include "tests/topi/variant_test.h"

namespace kiln::variant_test {
namespace {

struct Types {
  DType input = DType::kU8;
  int zero = 0;
  DType weight = DType::kI8;

  [[nodiscard]] Expr weights(const Ints& shape) const {
    return weight == DType::kI8 ? random_values(weight, shape, 3) : random_integers(weight, shape, -255, 255, 3);
  }
};
constexpr Types kAfterRelu;
constexpr Types kUnsigned{.zero = 131};
constexpr Types kSigned{.input = DType::kI8, .zero = -128};
constexpr Types kAsymmetricWeights{.zero = 255, .weight = DType::kI16};

Case conv(const std::string& variant, const Types& types, const Ints& input, int64_t filters, const Window& w) {
  const auto call = [=](Builder& b, const std::vector<Expr>& args) {
    const Expr x = w.channels_first ? op::to_channels_last(b, args[0]) : args[0];
    const Expr weights = types.weights({filters, x.dim(3).value() / w.groups, w.taps, w.taps});
    return b.call("integer_conv", {x, weights, Expr::scalar(types.input, types.zero)},
                  ConvAttrs{.strides = {w.stride, w.stride},
                            .dilations = {w.dilation, w.dilation},
                            .before = {w.before, w.before},
                            .after = {w.after, w.after},
                            .groups = w.groups});
  };
  return {"integer_" + variant, {input}, call, types.input};
}

Case dense(const Types& types, const Ints& input, int64_t columns) {
  const auto call = [=](Builder& b, const std::vector<Expr>& args) {
    return op::integer_matmul(b, args[0], types.weights({input.back(), columns}),
                              Expr::scalar(types.input, types.zero));
  };
  return {"integer_dense", {input}, call, types.input};
}

class IntegerVariants : public VariantTest {};

TEST_P(IntegerVariants, Products) {
  check({dense(kUnsigned, {-1, 37}, 3), dense(kSigned, {-2, -13, 24}, 29), dense(kAsymmetricWeights, {-53, 301}, 259),
         dense(kAfterRelu, {-3, 1}, 70), dense(kUnsigned, {-1, -2, 64}, 200), dense(kUnsigned, {-4, 40}, 33),
         conv("pointwise", kUnsigned, {-2, -17, -5, 19}, 21, {.taps = 1, .before = 0, .after = 0})});
}

TEST_P(IntegerVariants, DirectConvolutions) {
  check({conv("direct", kUnsigned, {-2, 3, -23, -39}, 10,
              {.taps = 7, .stride = 2, .before = 3, .after = 3, .channels_first = true}),
         conv("direct", kSigned, {-1, -3, -2, 1}, 3, {}),
         conv("direct", kUnsigned, {-2, -19, -13, 21}, 18, {.before = 2, .after = 1, .dilation = 2}),
         conv("direct", kAsymmetricWeights, {-1, -9, -11, 9}, 15, {.stride = 3, .before = 0, .groups = 3})});
}

TEST_P(IntegerVariants, DepthwiseConvolutions) {
  check(
      {conv("depthwise", kUnsigned, {-2, -19, -23, 21}, 21, {.groups = 21}),
       conv("depthwise", kSigned, {-1, -9, -4, 3}, 3, {.taps = 5, .stride = 2, .before = 1, .after = 2, .groups = 3}),
       conv("depthwise", kUnsigned, {-1, -7, 14, 19}, 19, {.groups = 19}),
       conv("depthwise", kSigned, {-1, -6, 24, 16}, 16, {.taps = 5, .before = 2, .after = 2, .groups = 16}),
       conv("depthwise", kUnsigned, {-1, -6, 19, 5}, 5, {.taps = 5, .stride = 2, .before = 2, .after = 2, .groups = 5}),
       conv("depthwise", kAsymmetricWeights, {-1, -5, -17, 32}, 32,
            {.before = 4, .after = 4, .dilation = 2, .groups = 32})});
}

TEST_P(IntegerVariants, MaxPool) {
  const auto call = [](Builder& b, const std::vector<Expr>& args) {
    return b.call(
        "pool", args,
        PoolAttrs{.window = {3, 3}, .strides = {2, 2}, .dilations = {1, 1}, .before = {1, 1}, .after = {2, 2}});
  };
  check({{"max_pool", {{-2, -11, -14, 37}}, call, DType::kU8}, {"max_pool", {{-1, -3, -2, 3}}, call, DType::kI8}});
}

/// Where a dot product of bytes is at hand, Winograd's int16 is seldom faster.
class IntegerWinograd : public VariantTest {};

TEST_P(IntegerWinograd, IsExact) {
  check({conv("winograd", kUnsigned, {-2, -45, -31, 18}, 37, {}),
         conv("winograd", kSigned, {-1, -21, -17, 64}, 64, {.before = 0, .after = 2}),
         conv("winograd", kAsymmetricWeights, {-1, -40, -43, 24}, 31, {}),
         conv("winograd", kAfterRelu, {-1, -61, -58, 32}, 64, {.taps = 4, .stride = 2})});
}

INSTANTIATE_TEST_SUITE_P(EachRegisterFile, IntegerVariants,
                         testing::Values(Setting{&kX86V3, false}, Setting{&kX86V3, true}, Setting{&kX86V4, false}),
                         name_of);
INSTANTIATE_TEST_SUITE_P(EachRegisterFile, IntegerWinograd,
                         testing::Values(Setting{&kX86V3, false}, Setting{&kX86V3, true}), name_of);

}  // namespace
}  // namespace kiln::variant_test
