// Convolutions in any number of dimensions. Most are a tiled product whose rows are the output's pixels, and whose
// left operand is gathered from the input as it is needed. Depthwise ones have nothing for threads to share.
#include <algorithm>
#include <cstring>

#include "ir/ops/linear.h"
#include "topi/border.h"
#include "topi/cpu/tile.h"
#include "topi/gpu/machine.h"
#include "topi/gpu/product.h"

namespace kiln::topi::gpu {
namespace {

struct Conv {
  explicit Conv(const Binding& call)
      : attrs(call.attrs.as<ConvAttrs>()),
        pixels(call.result().shape().begin(), call.result().shape().end() - 1),
        window(call.args[1].shape().begin() + 2, call.args[1].shape().end()),
        taps(volume(window).value()),
        channels(call.args[1].dim(1).value()),
        filters(call.args[1].dim(0).value()) {}

  /// The size of an axis of `pixels`, or else a guess: 1 for the batch, and a smaller image for more channels.
  [[nodiscard]] int64_t likely_size(size_t axis) const {
    const int64_t side = std::clamp<int64_t>(6144 / std::max(channels * attrs.groups, filters), 16, 192);
    return pixels[axis].value_or(axis == 0 ? 1 : side);
  }
  [[nodiscard]] int64_t likely_pixels() const {
    int64_t count = 1;
    for (size_t axis = 0; axis < pixels.size(); ++axis) count *= likely_size(axis);
    return count;
  }
  [[nodiscard]] bool is_padded(size_t axis) const { return !attrs.before[axis].is(0) || !attrs.after[axis].is(0); }
  [[nodiscard]] bool is_pointwise() const {
    for (size_t axis = 0; axis < window.size(); ++axis) {
      if (is_padded(axis) || attrs.strides[axis] != 1) return false;
    }
    return taps == 1;
  }

  /// What a tap of a pixel's window meets, which is 0 in the padding. `overhangs` says that the pixel may lie past the
  /// end of the last axis.
  Value read(Pipeline& pipeline, const Tensor& input, const Indices& pixel, const Indices& tap, const Value& channel,
             bool overhangs = false) const {
    Indices at{pixel[0]};
    Value inside = Halide::Internal::const_true();
    for (size_t axis = 0; axis < window.size(); ++axis) {
      Value index = pixel[axis + 1] * static_cast<int>(attrs.strides[axis]) +
                    tap[axis] * static_cast<int>(attrs.dilations[axis]) - pipeline.index(attrs.before[axis]);
      if (is_padded(axis) || (overhangs && axis + 1 == window.size())) {
        // One unsigned comparison tests both ends.
        const Value size = pipeline.index(input.dim(static_cast<int64_t>(axis) + 1));
        const Value is_inside = Halide::cast<uint32_t>(index) < Halide::cast<uint32_t>(size);
        inside = inside && is_inside;
        index = Halide::select(is_inside, index, 0);
      }
      at.push_back(index);
    }
    at.push_back(channel);
    return Halide::select(inside, input(at), zero_of(input.dtype()));
  }

  const ConvAttrs& attrs;
  /// The result's shape without its channels, and the window's shape.
  Shape pixels, window;
  int64_t taps;
  /// The input channels that one filter reads.
  int64_t channels;
  int64_t filters;
};

bool gathered(FusedCall& call) {
  const Expr& weights = call.head().args[1];
  if (!is_static(weights.shape())) return false;
  const Conv conv(call.head());
  Pipeline& pipeline = call.pipeline();
  const int64_t columns = conv.filters / conv.attrs.groups;
  const int64_t depth = conv.taps * conv.channels;
  const int last_pixel_axis = static_cast<int>(conv.window.size());
  const Tensor input = centered_input(call);
  const Shape strides = call.operand_strides(0);
  const bool is_matrix = conv.is_pointwise() && evenly_spaced(input.shape(), strides, 0, last_pixel_axis);

  Product product{.groups = conv.attrs.groups, .rows = volume(conv.pixels), .columns = columns, .depth = depth};
  product.word_width = word_width(conv.channels);
  const int loads = strides.back().is(1) ? kQuad / product.word_width : kQuad;
  const int windows = conv.is_pointwise() ? 0 : kQuad / product.word_width;
  product.profile = {.groups = conv.attrs.groups,
                     .rows = conv.likely_pixels(),
                     .columns = columns,
                     .depth = depth,
                     .has_open_size = !is_static(conv.pixels),
                     .left_cost = 4 * loads + 16 * windows,
                     .left_is_transposed = strides[last_pixel_axis].is(1)};

  // The sum runs over taps and then channels, so that a quad is one load from a channels-last input.
  const auto tap_and_channel = [&](const InWord& k) -> std::pair<Indices, Value> {
    if (conv.taps == 1) return {Indices(conv.window.size(), 0), k.index()};
    const auto [tap, word] = divided(pipeline, k.word.index, conv.channels / k.width);
    return {position_in(pipeline, conv.window, tap), word * k.width + k.lane};
  };
  product.left = [&](const Value& group, const Value& row, const InWord& k) {
    const auto [tap, channel] = tap_and_channel(k);
    return conv.read(pipeline, input, position_in(pipeline, conv.pixels, row, is_matrix), tap,
                     group * static_cast<int>(conv.channels) + channel);
  };
  product.position = [&](const Value& group, const Value& row, const Value& column) {
    Indices at = position_in(pipeline, conv.pixels, row, call.axes_merge(0, last_pixel_axis));
    at.push_back(group * static_cast<int>(columns) + column);
    return at;
  };
  if (weights.is_constant()) {
    product.weights = {columns * depth, depth, conv.channels, conv.taps};
  } else {
    product.profile.right_is_transposed = true;
    product.profile.right_cost = 24;
    product.right = [&, right = call.operand(1)](const Value& group, const InWord& k, const Value& column) {
      auto [at, channel] = tap_and_channel(k);
      at.insert(at.begin(), {group * static_cast<int>(columns) + column, channel});
      return Halide::cast(halide_type(input.dtype()), right(at));
    };
  }
  build_product(call, product);
  return true;
}

/// The weights as [taps..., filter].
Tensor pack_taps(FusedCall& call, const Conv& conv) {
  const Expr source = call.head().args[1];
  const auto write = [source, taps = conv.taps, filters = conv.filters](std::byte* packed) {
    const int64_t size = byte_size(source.dtype());
    for (int64_t i = 0; i < taps * filters; ++i)
      std::memcpy(packed + i * size, source.bytes().view.data() + (i % filters * taps + i / filters) * size, size);
  };
  Shape shape = conv.window;
  shape.emplace_back(conv.filters);
  return call.packed_bytes(1, "gpu depthwise", {source.dtype(), shape}, write);
}

/// A thread takes a quad of channels for a few neighbouring pixels, whose windows share their loads.
bool depthwise(FusedCall& call) {
  const Expr& source = call.head().args[1];
  if (!source.is_constant() || !source.dim(1).is(1) || call.head().attrs.as<ConvAttrs>().groups == 1) return false;
  const Conv conv(call.head());
  Pipeline& pipeline = call.pipeline();
  Schedule& schedule = call.schedule();
  const int lanes = word_width(conv.filters);
  const int64_t words = conv.filters / lanes;
  const Dim& width = conv.pixels.back();

  const int64_t spare = conv.likely_pixels() * words / filling_threads(call.target());
  const int64_t most = std::min<int64_t>(width.value_or(8), 8);
  const int64_t usual = powers_of_two(std::min({spare, most, int64_t{4}})).back();
  const int64_t pixels = schedule.knob("pixels", usual, powers_of_two(most));
  const int64_t threads = schedule.knob("threads", 128, {32, 64, 128, kBlockThreads});

  Shape tasks = conv.pixels;
  tasks.back() = ceil_div(width, pixels);
  const bool overhangs = tasks.back() * pixels != width;
  tasks.emplace_back(words);
  const Axes axes{{"block", ceil_div(volume(tasks), threads)}, {"thread", threads}, {"pixel", pixels}, {"lane", lanes}};
  const auto task_of = [&](const Indices& at) {
    return clamped(pipeline, at[0] * static_cast<int>(threads) + at[1], volume(tasks), axes[0].extent * threads);
  };
  const auto position = [&](const Indices& at) {
    Indices place = position_in(pipeline, tasks, task_of(at).index);
    Value& x = place[place.size() - 2];
    x = x * static_cast<int>(pixels) + at[2];
    place.back() = place.back() * lanes + at[3];
    return place;
  };

  const Tensor input = centered_input(call);
  const Tensor weights = pack_taps(call, conv);
  const Axes taps = numbered_axes("tap", conv.window);
  const auto add = [&](const Value& so_far, const Indices& at, Indices tap) {
    const Indices place = position(at);
    const Value channel = divided(pipeline, place.back(), conv.filters / conv.attrs.groups).first;
    const Value element = conv.read(pipeline, input, place, tap, channel, overhangs);
    tap.push_back(place.back());
    return so_far + element * Halide::cast(element.type(), weights(tap));
  };
  const Tensor sum = pipeline.reduce("sum", input.dtype(), axes, taps, 0, add);
  call.tiled_output(axes, [&](const Indices& at) {
    Write write{.at = position(at), .value = sum(at), .condition = task_of(at).exists};
    if (overhangs) write.condition = write.condition && write.at[write.at.size() - 2] < pipeline.index(width);
    return write;
  });

  Stage out = schedule.stage("out");
  out.bind("block", Among::kBlocks).bind("thread", Among::kThreads).unroll({"pixel", "lane"});
  Names order, unrolled{"pixel", "lane"};
  for (const Axis& tap : taps) order.push_back(tap.name);
  order.insert(order.end(), unrolled.begin(), unrolled.end());
  Stage sums = schedule.stage("sum");
  sums.compute_tile_at(out, "thread", 2).reorder(order).initial().unroll(unrolled);
  constexpr int64_t kMostUnrolledProducts = 256;
  int64_t products = pixels * lanes;
  for (auto tap = taps.rbegin(); tap != taps.rend() && (products *= tap->extent.value()) <= kMostUnrolledProducts;
       ++tap)
    unrolled.push_back(tap->name);
  sums.unroll(unrolled);
  return true;
}

KILN_VARIANT("conv", "gpu_depthwise", 10, depthwise).on_gpu();
KILN_VARIANT("conv", "gpu_conv", 20, gathered).on_gpu();
KILN_VARIANT("integer_conv", "gpu_integer_depthwise", 10, depthwise).on_gpu().of_any_type();
KILN_VARIANT("integer_conv", "gpu_integer_conv", 20, gathered).on_gpu().of_any_type();

}  // namespace
}  // namespace kiln::topi::gpu
