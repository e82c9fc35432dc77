#pragma once
// The tiled matrix product that every GPU matmul and convolution is, but for the depthwise ones.

#include <optional>

#include "topi/gpu/tiling.h"

namespace kiln::topi::gpu {

/// result[group, row, column] = sum over k of left[group, row, k] * right[group, k, column].
struct Product {
  /// Where operand 1 holds an element, if it is a constant. The sum runs over taps, and then over `channels`.
  struct Weights {
    int64_t group_stride, column_stride, channels, channel_stride;
  };

  Dim groups = 1, rows, columns, depth;
  ProductProfile profile;
  /// The width of the words that `k` comes in. It divides `depth`.
  int word_width = 1;
  /// These are asked only for elements that exist, and give the type of the result.
  std::function<Value(const Value& group, const Value& row, const InWord& k)> left;
  std::function<Value(const Value& group, const InWord& k, const Value& column)> right;
  /// In place of `right`.
  std::optional<Weights> weights;
  std::function<Indices(const Value& group, const Value& row, const Value& column)> position;
};

/// Defines the whole kernel.
void build_product(FusedCall& call, const Product& product);

/// Operand 0 in the type of the result: for an integer operator, less its zero point.
Tensor centered_input(FusedCall& call);

}  // namespace kiln::topi::gpu
