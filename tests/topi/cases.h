#pragma once
// Single float32 calls of the heavy operators.

#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "tests/topi/variant_test.h"

namespace kiln::variant_test {

inline Case conv(std::string variant, const Ints& input, int64_t filters, const Window& w) {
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

/// Of one dimension, on [batch, 1, length, channels].
inline Case conv_1d(std::string variant, const Ints& input, int64_t filters, const Window& w) {
  return {std::move(variant), {input}, [=](Builder& b, const std::vector<Expr>& args) {
            const float scale = 2 / std::sqrt(static_cast<float>(input.back() * w.taps));
            return b.call("conv", {args[0], random_tensor({filters, input.back(), 1, w.taps}, scale, 3)},
                          ConvAttrs{.strides = {1, w.stride},
                                    .dilations = {1, w.dilation},
                                    .before = {0, w.before},
                                    .after = {0, w.after}});
          }};
}

inline Case dense(const Ints& input, int64_t columns) {
  return {"dense", {input}, [=](Builder& b, const std::vector<Expr>& args) {
            return op::matmul(
                b, args[0], random_tensor({input.back(), columns}, 2 / std::sqrt(static_cast<float>(input.back())), 3));
          }};
}

inline Case batched(const Ints& left, const Ints& right) {
  return {"batched", {left, right}, [](Builder& b, const std::vector<Expr>& args) {
            return op::matmul(b, args[0], args[1]);
          }};
}

inline Case unary(std::string variant, const Ints& input, const std::string& name, const Attrs& attrs) {
  return {std::move(variant), {input}, [=](Builder& b, const std::vector<Expr>& args) {
            return b.call(name, args, attrs);
          }};
}

inline Case max_pool(const Ints& input, const Window& w) {
  return unary("max_pool", input, "pool",
               PoolAttrs{.window = {w.taps, w.taps},
                         .strides = {w.stride, w.stride},
                         .dilations = {1, 1},
                         .before = {w.before, w.before},
                         .after = {w.after, w.after}});
}

}  // namespace kiln::variant_test
