#pragma once

#include <optional>

#include "ir/ops/linear.h"
#include "topi/variant.h"

namespace kiln::topi {

/// One spatial axis of a convolution or pool.
struct WindowAxis {
  Dim input, output, before, after;
  int64_t taps = 1, stride = 1, dilation = 1;

  /// The input elements that `outputs` neighbouring windows cover.
  [[nodiscard]] Dim span(const Dim& outputs) const { return (outputs - 1) * stride + (taps - 1) * dilation + 1; }
  /// Where a tap of a window falls in the input, which may be in the padding.
  [[nodiscard]] Value source(Pipeline& pipeline, const Value& window, const Value& tap) const {
    return window * static_cast<int>(stride) + tap * static_cast<int>(dilation) - pipeline.index(before);
  }
  [[nodiscard]] Value inside(Pipeline& pipeline, const Value& position) const {
    return position >= 0 && position < pipeline.index(input);
  }
  [[nodiscard]] Value clamped(Pipeline& pipeline, const Value& position) const {
    return Halide::clamp(position, 0, pipeline.index(input) - 1);
  }
  /// The nearest position inside that is a whole number of dilations away, if there is one.
  [[nodiscard]] Value clamped_in_step(Pipeline& pipeline, const Value& position) const {
    if (dilation == 1) return clamped(pipeline, position);
    const auto step = static_cast<int>(dilation);
    const Value last = pipeline.index(input) - 1;
    return clamped(pipeline, Halide::clamp(position, position % step, last - (last - position) % step));
  }
  /// How many tiles cover `outputs`, if each has `size` of them a dilation apart.
  [[nodiscard]] Dim count_tiles(const Dim& outputs, int64_t size) const {
    if (dilation == 1) return ceil_div(outputs, size);
    return floor_div(outputs, size * dilation) * dilation + min(floor_mod(outputs, size * dilation), dilation);
  }
  /// The first output of such a tile.
  [[nodiscard]] Value tile_origin(const Value& tile, int64_t size) const {
    const auto step = static_cast<int>(dilation);
    return step == 1 ? tile * static_cast<int>(size) : tile / step * static_cast<int>(size * step) + tile % step;
  }
  /// A strided window is the sum of `stride` unstrided ones, each over every `stride`th element. This is their length.
  [[nodiscard]] int64_t phase_taps() const { return (taps + stride - 1) / stride; }
  [[nodiscard]] bool is_padded() const { return !before.is(0) || !after.is(0); }
};

/// A two-dimensional convolution with constant weights, which is what the tuned variants take.
struct Conv2d {
  Dim batch;
  WindowAxis y, x;
  int64_t channels, filters, groups;

  static std::optional<Conv2d> from(const Binding& call) {
    const Expr& input = call.args[0];
    const Expr& weights = call.args[1];
    if (input.rank() != 4 || !weights.is_constant() || !input.dim(3).is_static()) return std::nullopt;
    const auto& attrs = call.attrs.as<ConvAttrs>();
    const auto axis = [&](int i) {
      return WindowAxis{input.dim(i + 1),           call.result().dim(i + 1), attrs.before[i],   attrs.after[i],
                        weights.dim(i + 2).value(), attrs.strides[i],         attrs.dilations[i]};
    };
    return Conv2d{input.dim(0), axis(0), axis(1), input.dim(3).value(), weights.dim(0).value(), attrs.groups};
  }

  /// Whether a dilation leaves so much between the taps that a copy of the padded input under a row of windows would
  /// cost more than their products do in plain loops.
  [[nodiscard]] bool is_mostly_gaps() const {
    constexpr double kAlwaysCopied = 1 << 16;
    const int64_t width = likely(x.output);
    const auto size = [](const Dim& extent) { return static_cast<double>(extent.value()); };
    const double copied = size(y.span(1)) * size(x.span(width));
    const double products = size(width) * size(y.taps * x.taps) * size(filters / groups);
    return (y.dilation > 1 || x.dilation > 1) && copied > std::max(products, kAlwaysCopied);
  }

  /// A likely size for an axis that is not known: networks trade resolution for channels.
  [[nodiscard]] int64_t likely(const Dim& size) const {
    return size.value_or(std::clamp<int64_t>(6144 / std::max(channels, filters), 16, 192));
  }
};

/// `value` where `condition` holds and 0 elsewhere. With a condition that all lanes share, LLVM would make a branch of
/// a select.
inline Value masked(const Value& value, const Value& condition) {
  if (!value.type().is_float()) return value & Halide::cast(value.type(), Halide::select(condition, -1, 0));
  return Halide::reinterpret<float>(Halide::reinterpret<int32_t>(value) & Halide::select(condition, -1, 0));
}

}  // namespace kiln::topi
