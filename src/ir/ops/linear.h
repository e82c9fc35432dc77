#pragma once
// Matrix products, convolutions and pooling. Images are channels-last here: [N, spatial..., C]. Converters wrap them in
// transposes, which the layout pass cancels. A bias is a separate `add`.

#include "ir/builder.h"

namespace kiln {

/// Each list has one entry for each spatial axis.
struct ConvAttrs : dmlc::Parameter<ConvAttrs> {
  List<int64_t> strides, dilations;
  List<Dim> before, after;
  int64_t groups = 1;
  DMLC_DECLARE_PARAMETER(ConvAttrs) {
    DMLC_DECLARE_FIELD(strides).describe("The distance between windows.");
    DMLC_DECLARE_FIELD(dilations).describe("The distance between a window's taps.");
    DMLC_DECLARE_FIELD(before).describe("Zeros before the input; for conv_transpose, what is cut from the result.");
    DMLC_DECLARE_FIELD(after).describe("The same at the end; for conv_transpose a negative amount extends.");
    DMLC_DECLARE_FIELD(groups).set_default(1).describe("How many independent parts the channels form.");
  }
};

enum class Pooling : uint8_t { kMax, kSum };
KILN_ENUM_NAMES(Pooling, "max", "sum")

/// Padding takes no part in a window. An average is a sum divided by the window's count, and ceil_mode is more `after`.
struct PoolAttrs : dmlc::Parameter<PoolAttrs> {
  Pooling pooling = Pooling::kMax;
  List<int64_t> window, strides, dilations;
  List<Dim> before, after;
  DMLC_DECLARE_PARAMETER(PoolAttrs) {
    DMLC_DECLARE_FIELD(pooling).describe("How a window's elements combine.");
    DMLC_DECLARE_FIELD(window).describe("The number of taps.");
    DMLC_DECLARE_FIELD(strides).describe("The distance between windows.");
    DMLC_DECLARE_FIELD(dilations).describe("The distance between a window's taps.");
    DMLC_DECLARE_FIELD(before).describe("Padding before the input.");
    DMLC_DECLARE_FIELD(after).describe("Padding after the input.");
  }
};

namespace op {

/// As numpy's matmul, with its vectors and broadcasting.
Expr matmul(Builder& b, const Expr& x, const Expr& y);
Expr to_channels_last(Builder& b, const Expr& x);
Expr to_channels_first(Builder& b, const Expr& x);

}  // namespace op
}  // namespace kiln
