// Depthwise convolution: a vector of channels for several neighbouring pixels at once, so that their windows share
// loads. The input is read where it is, and masks stand for the padding.
#include <algorithm>

#include "topi/cpu/threads.h"
#include "topi/cpu/tile.h"
#include "topi/cpu/window.h"

namespace kiln::topi {
namespace {

/// Enough pixels to hide the latency of the sums, and few enough to leave registers for a row of weights.
int64_t choose_pixels(const Conv2d& conv, const Target& target) {
  // V8 loads all the pixels of a row of windows at once.
  const int64_t most =
      target.isa == &kWasm32 ? 4 : std::clamp<int64_t>(target.vector_registers() - conv.x.taps - 3, 4, 10);
  const int64_t width = conv.x.output.value_or(8 * 64);
  int64_t best = 1;
  const auto cost = [&](int64_t pixels) { return ceil_divide(width, pixels) * (pixels + 3); };
  for (int64_t pixels = 2; pixels <= std::min(conv.x.output.is_static() ? most : 8, width); ++pixels) {
    if (cost(pixels) <= cost(best)) best = pixels;
  }
  return best;
}

/// The weights as [vector, ky, kx, lane].
Tensor pack_taps(FusedCall& call, const Conv2d& conv, const Columns& channels) {
  const int64_t taps = conv.y.taps * conv.x.taps;
  const auto pack = [=](const float* source, float* packed) {
    for (int64_t vector = 0; vector < channels.panels(); ++vector) {
      for (int64_t tap = 0; tap < taps; ++tap) {
        for (int64_t lane = 0; lane < channels.tile.lanes; ++lane)
          *packed++ = source[channels.packed_column(vector, lane) * taps + tap];
      }
    }
  };
  return call.packed_operand(1, "depthwise", {channels.panels(), conv.y.taps, conv.x.taps, channels.tile.lanes}, pack);
}

bool depthwise(FusedCall& call) {
  constexpr int64_t kMostUnrolledTaps = 11;
  const std::optional<Conv2d> found = Conv2d::from(call.head());
  if (!found || found->groups == 1 || found->groups != found->channels || found->filters != found->channels)
    return false;
  const Conv2d& conv = *found;
  Pipeline& pipeline = call.pipeline();
  Schedule& schedule = call.schedule();
  Ints choices{2, 3, 4, 5, 6, 7, 8, 10, 12, 14};
  std::erase_if(choices, [&](int64_t choice) { return choice > conv.x.output.value_or(choice); });
  const int64_t pixels = schedule.knob("pixels", choose_pixels(conv, call.target()), choices);
  const int64_t lanes = std::min<int64_t>(call.target().float_lanes(), conv.channels);
  const Columns channels{conv.channels, {pixels, 1, lanes}};

  const Tensor input = call.operand(0);
  const Tensor weights = pack_taps(call, conv, channels);
  const Axes axes{{"image", conv.batch},         {"y", conv.y.output}, {"tile", ceil_div(conv.x.output, pixels)},
                  {"vector", channels.panels()}, {"pixel", pixels},    {"lane", lanes}};
  const bool fits = conv.x.output.lower_bound() >= pixels;
  const auto column = [&](const Indices& at) {
    return fits ? row_of(pipeline, at[2], at[4], pixels, conv.x.output) : at[2] * static_cast<int>(pixels) + at[4];
  };
  const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
    const Value y = conv.y.source(pipeline, at[1], step[0]);
    const Value x = conv.x.source(pipeline, column(at), step[1]);
    const Value element =
        input({at[0], conv.y.clamped(pipeline, y), conv.x.clamped(pipeline, x), channels.column(at[3], 0, at[5])});
    return so_far + masked(element, conv.x.inside(pipeline, x)) * weights({at[3], step[0], step[1], at[5]});
  };
  const auto row_exists = [&](const Indices& at, const Indices& step) {
    return conv.y.inside(pipeline, conv.y.source(pipeline, at[1], step[0]));
  };
  const Tensor sum =
      pipeline.reduce("sum", DType::kF32, axes, {{"ky", conv.y.taps}, {"kx", conv.x.taps}}, 0, step_of, row_exists);
  call.tiled_output(axes, [&](const Indices& at) {
    return Write{.at = {at[0], at[1], column(at), channels.column(at[3], 0, at[5])},
                 .value = sum(at),
                 .condition = fits ? Value() : column(at) < pipeline.index(conv.x.output)};
  });

  Stage out = schedule.stage("out");
  out.unroll({"pixel"}).vectorize("lane");
  const Dim work =
      work_knob(schedule, floor_div(volume(call.head().result().shape()) * conv.y.taps * conv.x.taps, lanes));
  // The knob moves the loop over channels outward, past x (1) and past y (2). There it reloads its weights less often,
  // but uses less of each cache line of the input at a time.
  const int64_t channels_outward = schedule.step_knob("channels_outward", 0, {0, 1, 2});
  if (channels_outward == 1) out.reorder({"vector", "tile"});
  if (channels_outward == 2) out.reorder({"vector", "y", "tile"});
  parallelize(out, {axes[0], channels_outward == 2 ? axes[3] : axes[1]}, work);
  Stage sums = schedule.stage("sum");
  sums.compute_tile_at(out, channels_outward == 0 ? "vector" : "tile", 4)
      .reorder({"ky", "kx", "pixel", "lane"})
      .unroll({"pixel"})
      .vectorize("lane");
  const bool is_x86 = call.target().isa->architecture == &kX86;
  if (conv.y.taps <= 3 && schedule.step_knob("unroll_rows", is_x86 ? 1 : 0, {0, 1}) != 0) sums.unroll({"ky"});
  if (conv.x.taps <= kMostUnrolledTaps) sums.reorder({"pixel", "kx"}).unroll({"kx"});
  sums.initial().unroll({"pixel"}).vectorize("lane");
  return true;
}

KILN_VARIANT("conv", "depthwise", 20, depthwise);

}  // namespace
}  // namespace kiln::topi
