// A convolution with far fewer filters than a vector has lanes, such as the last layer of a vocoder. The register tile
// would leave most lanes empty, so here the lanes hold channels, and are added up at the end.
#include <algorithm>

#include "topi/cpu/threads.h"
#include "topi/cpu/window.h"

namespace kiln::topi {
namespace {

bool suits(const Conv2d& conv, FusedCall& call) {
  constexpr int64_t kMostFilters = 4, kCyclesToAddLanes = 30;
  const int64_t lanes = call.target().float_lanes();
  if (conv.groups != 1 || conv.filters > kMostFilters || conv.channels % lanes != 0 ||
      !call.operand_strides(0)[3].is(1))
    return false;
  // For each pixel, `direct` takes about a cycle for each weight of a filter, and Winograd's method may take half that.
  const int64_t depth = conv.channels * conv.y.taps * conv.x.taps;
  return call.is_named_by_trace() || conv.filters * (3 * depth / (2 * lanes) + kCyclesToAddLanes) < depth / 2;
}

/// The weights as [ky, kx, filter, channel].
Tensor pack_filters(FusedCall& call, const Conv2d& conv) {
  const auto pack = [rows = conv.filters * conv.channels, taps = conv.y.taps * conv.x.taps](const float* source,
                                                                                            float* packed) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t row = 0; row < rows; ++row) *packed++ = source[row * taps + tap];
    }
  };
  return call.packed_operand(1, "taps first", {conv.y.taps, conv.x.taps, conv.filters, conv.channels}, pack);
}

/// `count` is a power of two.
Value add_lanes(const Tensor& sum, Indices at, int first, int step, int count) {
  if (count > 1)
    return add_lanes(sum, at, first, 2 * step, count / 2) + add_lanes(sum, at, first + step, 2 * step, count / 2);
  at.emplace_back(first);
  return sum(at);
}

bool few_filters(FusedCall& call) {
  constexpr int64_t kMostUnrolledTaps = 11;
  const std::optional<Conv2d> found = Conv2d::from(call.head());
  if (!found || !suits(*found, call)) return false;
  const Conv2d& conv = *found;
  Pipeline& pipeline = call.pipeline();
  Schedule& schedule = call.schedule();
  const int lanes = call.target().float_lanes();
  // Under 8 sums would wait for one another.
  const int64_t sums_in_registers = call.target().vector_registers() >= 32 ? 12 : 9;
  const int64_t pixels =
      schedule.knob("pixels", std::min<int64_t>(sums_in_registers / conv.filters, 8), {2, 3, 4, 6, 8});

  const Tensor input = call.operand(0);
  const Tensor weights = pack_filters(call, conv);
  const Axes outputs{{"image", conv.batch},
                     {"y", conv.y.output},
                     {"tile", ceil_div(conv.x.output, pixels)},
                     {"pixel", pixels},
                     {"filter", conv.filters}};
  const auto column = [&](const Indices& at) { return at[2] * static_cast<int>(pixels) + at[3]; };
  const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
    const Value y = conv.y.source(pipeline, at[1], step[0]), x = conv.x.source(pipeline, column(at), step[2]);
    const Value channel = step[1] * lanes + at[5];
    const Value element = input({at[0], conv.y.clamped(pipeline, y), conv.x.clamped(pipeline, x), channel});
    return so_far + masked(element, conv.x.inside(pipeline, x)) * weights({step[0], step[2], at[4], channel});
  };
  const auto row_exists = [&](const Indices& at, const Indices& step) {
    return conv.y.inside(pipeline, conv.y.source(pipeline, at[1], step[0]));
  };
  Axes axes = outputs;
  axes.push_back({"lane", lanes});
  const Axes domain{{"ky", conv.y.taps}, {"k", conv.channels / lanes}, {"kx", conv.x.taps}};
  const Tensor sum = pipeline.reduce("sum", DType::kF32, axes, domain, 0, step_of, row_exists);
  call.tiled_output(outputs, [&](const Indices& at) {
    return Write{.at = {at[0], at[1], column(at), at[4]},
                 .value = add_lanes(sum, at, 0, 1, lanes),
                 .condition = column(at) < pipeline.index(conv.x.output)};
  });

  Stage out = schedule.stage("out");
  const Dim work = volume(call.head().result().shape()) * (conv.y.taps * conv.x.taps * conv.channels / lanes);
  const std::string tile_loop = parallelize(out, {outputs[0], outputs[1], outputs[2]}, work_knob(schedule, work));
  Stage sums = schedule.stage("sum");
  sums.compute_tile_at(out, tile_loop, 3).reorder({"ky", "k", "kx", "pixel", "filter", "lane"});
  sums.unroll({"pixel", "filter"}).vectorize("lane").initial().unroll({"pixel", "filter"}).vectorize("lane");
  if (conv.x.taps <= kMostUnrolledTaps) sums.unroll({"kx"});
  return true;
}

KILN_VARIANT("conv", "few_filters", 25, few_filters);

}  // namespace
}  // namespace kiln::topi
