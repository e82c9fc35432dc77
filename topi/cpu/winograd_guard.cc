#include "topi/cpu/winograd_guard.h"

#include <algorithm>

#include "topi/accumulator.h"
#include "topi/cpu/winograd_weights.h"

namespace kiln::topi {
namespace {

/// A tile is summed directly if its largest input is over this many times the largest in its weakest window.
constexpr float kMostRatio = 32;
/// The same where the strongest channels are left out, since a filter may read those weakly or not at all.
constexpr float kMostRatioToOtherChannels = 1024;
/// The weakest window counts as at most this, so that a tile whose transforms could overflow is summed directly too.
/// See channel_importance.
constexpr float kMostMagnitude = 0x1p60F;

using Values = std::vector<Value>;

Value greater(const Value& a, const Value& b) { return Halide::max(a, b); }
Value lesser(const Value& a, const Value& b) { return Halide::min(a, b); }

/// Combines `count` elements from `first` in pairs, so that overlapping windows share some of the work.
Value fold(int64_t first, int64_t count, Value (*combine)(const Value&, const Value&),
           const std::function<Value(int)>& element) {
  if (count == 1) return element(static_cast<int>(first));
  const int64_t half = count == 3 ? 2 - first % 2 : count / 2;
  return combine(fold(first, half, combine, element), fold(first + half, count - half, combine, element));
}

/// The inputs that a tile with `outputs` along an axis reads there.
int64_t count_inputs(const WindowAxis& axis, int64_t outputs) { return (outputs - 1) * axis.stride + axis.taps; }

}  // namespace

WeightLayout vectors_of_filters(const Conv2d& conv, int64_t lanes) {
  const int64_t taps = conv.y.taps * conv.x.taps;
  WeightLayout layout{.columns = {conv.filters, {.lanes = lanes}}, .column_stride = conv.channels * taps};
  for (int64_t step = 0; step < taps * conv.channels; ++step)
    layout.offsets.push_back(step % conv.channels * taps + step / conv.channels);
  return layout;
}

bool has_mixed_filters(FusedCall& call) {
  if (filters_are_mixed(call.head().args[1])) return true;
  if (call.is_named_by_trace()) call.schedule().set_aside_wanted();
  return false;
}

WinogradGuard::WinogradGuard(FusedCall& call, const Conv2d& conv, WinogradTiles tiles)
    : call_(call),
      pipeline_(call.pipeline()),
      conv_(conv),
      tiles_(std::move(tiles)),
      lanes_(static_cast<int>(tiles_.filters.tile.lanes)),
      tile_{"tile", tiles_.groups * tiles_.filters.tile.rows} {
  verdicts_ = define_verdicts(define_extremes(define_magnitudes()));
  weights_ = pack_filters();
  direct_sums_ = define_direct_sums();
}

/// The weighted sum of magnitudes of each pixel that a tile reads, as [block, tile, y, x, lane]. Each lane sums its own
/// share of the channels, which saves summing across lanes, and can only make a window seem weaker than it is.
Tensor WinogradGuard::define_magnitudes() {
  const Columns channels{conv_.channels, {.lanes = lanes_}};
  const auto pack = [channels, weights = call_.head().args[1]](const float*, float* packed) {
    const std::vector<float> importance = channel_importance(weights);
    for (int64_t vector = 0; vector < channels.panels(); ++vector) {
      for (int64_t lane = 0; lane < channels.tile.lanes; ++lane)
        *packed++ = importance[channels.packed_column(vector, lane)];
    }
  };
  const Tensor importance = call_.packed_operand(1, "channel importance", {channels.panels(), lanes_}, pack);
  const Tensor input = call_.operand(0);

  // A position in the padding is clamped to the image, where it only repeats a pixel of the same window, if it has one.
  const auto may_miss_image = [](const WindowAxis& axis) {
    return axis.before.upper_bound() >= axis.span(1).value() || axis.after.upper_bound() >= axis.span(1).value();
  };
  const auto from_image = [&](const Indices& at) {
    const Indices origin = tiles_.origin_of(at[0], at[1]);
    const Value y = conv_.y.source(pipeline_, origin[1], at[2]);
    const Value x = conv_.x.source(pipeline_, origin[2], at[3]);
    Value element =
        input({origin[0], conv_.y.clamped_in_step(pipeline_, y), conv_.x.clamped_in_step(pipeline_, x), at[4]});
    if (!may_miss_image(conv_.y) && !may_miss_image(conv_.x)) return element;
    return masked(element, conv_.y.inside(pipeline_, y) && conv_.x.inside(pipeline_, x));
  };
  const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
    const Indices position{at[0], at[1], at[2], at[3], channels.column(step[0], 0, at[4])};
    const Value element = tiles_.inputs ? tiles_.inputs(position) : from_image(position);
    return so_far + Halide::abs(element) * importance({step[0], at[4]});
  };
  const Axes axes{tiles_.blocks,
                  tile_,
                  {"y", count_inputs(conv_.y, tiles_.height)},
                  {"x", count_inputs(conv_.x, tiles_.width)},
                  {"lane", lanes_}};
  return pipeline_.reduce("magnitudes", DType::kF32, axes, {{"vector", channels.panels()}}, 0, step_of);
}

/// The largest magnitude of the weakest window, then that of the whole tile, as [block, tile, end, lane]. They are
/// compared as bits, by which NaN is the largest of all.
Tensor WinogradGuard::define_extremes(const Tensor& magnitudes) {
  const Axes axes{tiles_.blocks, tile_, {"end", 2}, {"lane", lanes_}};
  return pipeline_.map("extremes", DType::kU32, axes, [&](const Indices& at) {
    Values windows;
    for (int64_t column = 0; column < tiles_.width; ++column) {
      Values rows;
      for (int y = 0; y < magnitudes.dim(2).value(); ++y) {
        rows.push_back(fold(column * conv_.x.stride, conv_.x.taps, greater, [&](int x) {
          return Halide::reinterpret<uint32_t>(magnitudes({at[0], at[1], y, x, at[3]}));
        }));
      }
      for (int64_t row = 0; row < tiles_.height; ++row)
        windows.push_back(fold(row * conv_.y.stride, conv_.y.taps, greater, [&](int y) { return rows[y]; }));
    }
    const auto window = [&](int i) { return windows[i]; };
    return Halide::mux(at[2],
                       {fold(0, std::ssize(windows), lesser, window), fold(0, std::ssize(windows), greater, window)});
  });
}

/// 1 for a tile that must be summed directly, as [block, tile].
Tensor WinogradGuard::define_verdicts(const Tensor& extremes) {
  return pipeline_.map("uneven", DType::kI32, {tiles_.blocks, tile_}, [&](const Indices& at) {
    const auto extreme = [&](int end, int first_lane, int count) {
      return fold(first_lane, count, greater, [&](int lane) { return extremes({at[0], at[1], end, lane}); });
    };
    const auto quarter = [&](int i) { return extreme(0, i * lanes_ / 4, lanes_ / 4); };
    const Value third_strongest = lesser(greater(lesser(quarter(0), quarter(1)), lesser(quarter(2), quarter(3))),
                                         lesser(greater(quarter(0), quarter(1)), greater(quarter(2), quarter(3))));
    const Value largest = Halide::reinterpret<float>(extreme(1, 0, lanes_));
    const auto is_within = [&](float ratio, const Value& weakest) {
      return largest < Halide::min(Halide::reinterpret<float>(weakest), kMostMagnitude) * ratio;
    };
    const Value is_even = largest == 0.0F || (is_within(kMostRatio, fold(0, 4, greater, quarter)) &&
                                              is_within(kMostRatioToOtherChannels, third_strongest));
    return Halide::select(is_even, 0, 1);
  });
}

Value WinogradGuard::is_uneven(const Indices& at) const {
  return verdicts_({at[0], at[2] * static_cast<int>(tiles_.filters.tile.rows) + at[3]}) != 0;
}

Tensor WinogradGuard::pack_filters() {
  const WeightLayout layout = vectors_of_filters(conv_, lanes_);
  const auto count = static_cast<int>(layout.columns.panels());
  const Tensor stored = pack_panels(call_, layout, {count, conv_.y.taps, conv_.x.taps, conv_.channels, lanes_});
  const int64_t panels = tiles_.filters.panels(), vectors = tiles_.filters.tile.vectors;
  const Shape shape{panels, vectors, conv_.y.taps, conv_.x.taps, conv_.channels, lanes_};
  return {
      {DType::kF32, shape}, [=](const Indices& at) {
        const Value vector = at[0] * static_cast<int>(vectors) + at[1];
        return stored({panels * vectors > count ? Halide::min(vector, count - 1) : vector, at[2], at[3], at[4], at[5]});
      }};
}

Tensor WinogradGuard::define_direct_sums() {
  const Tensor input = call_.operand(0);
  const Tile& tile = tiles_.filters.tile;
  // Zeroing the sums first would cost a store even for the tiles that are not redone, which are most. So the first term
  // overwrites instead. A long sum does start at zero, since long_sums.cc looks for the form `so_far + term`.
  const bool starts_at_zero = conv_.channels * conv_.y.taps * conv_.x.taps > kMostPlainProducts;
  const auto element = [&](const Indices& at, const Indices& step) {
    const Value number = at[2] * static_cast<int>(tile.rows) + at[3];
    if (tiles_.inputs) return tiles_.inputs({at[0], number, at[5] + step[0], at[6] + step[1], step[2]});
    const Indices origin = tiles_.origin_of(at[0], number);
    const Value y = conv_.y.source(pipeline_, origin[1] + at[5] * static_cast<int>(conv_.y.dilation), step[0]);
    const Value x = conv_.x.source(pipeline_, origin[2] + at[6] * static_cast<int>(conv_.x.dilation), step[1]);
    return masked(input({origin[0], conv_.y.clamped(pipeline_, y), conv_.x.clamped(pipeline_, x), step[2]}),
                  conv_.x.inside(pipeline_, x) && conv_.y.inside(pipeline_, y));
  };
  const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
    const Value is_first = step[0] == 0 && step[1] == 0 && step[2] == 0;
    return (starts_at_zero ? so_far : Halide::select(is_first, 0.0F, so_far)) +
           element(at, step) * weights_({at[1], at[4], step[0], step[1], step[2], at[7]});
  };
  const Axes axes{tiles_.blocks,
                  {"panel", tiles_.filters.panels()},
                  {"group", tiles_.groups},
                  {"row", tile.rows},
                  {"vector", tile.vectors},
                  {"y", tiles_.height},
                  {"x", tiles_.width},
                  {"lane", lanes_}};
  const Axes domain{{"ky", conv_.y.taps}, {"kx", conv_.x.taps}, {"k", conv_.channels}};
  // Halide orders independent stages by name. This name sorts after "output_columns", so the input is still in cache
  // from the transform.
  return pipeline_.reduce("redone_sum", DType::kF32, axes, domain, starts_at_zero ? Value(0) : Halide::undef<float>(),
                          step_of, [&](const Indices& at, const Indices&) { return is_uneven(at); });
}

Value WinogradGuard::checked(const Value& transformed, const Indices& at) const {
  return Halide::select(is_uneven(at), direct_sums_(at), transformed);
}

void WinogradGuard::schedule(const std::string& block_loop) {
  Schedule& schedule = call_.schedule();
  const Stage out = schedule.stage("out");
  Stage verdicts = schedule.stage("uneven");
  if (block_loop.empty()) {
    verdicts.fuse("block", "tile", "task").parallel("task");
  } else {
    verdicts.compute_tile_at(out, block_loop, 1);
  }
  const std::string tile_loop = block_loop.empty() ? "task" : "tile";
  schedule.stage("extremes").compute_tile_at(verdicts, tile_loop, 2).unroll({"end"}).vectorize("lane");
  Stage magnitudes = schedule.stage("magnitudes");
  magnitudes.compute_tile_at(verdicts, tile_loop, 2).reorder({"y", "vector", "x", "lane"});
  magnitudes.unroll({"x"}).vectorize("lane").initial().vectorize("lane");

  Stage sums = schedule.stage("redone_sum");
  sums.compute_tile_at(out, "vector", 5).reorder({"y", "ky", "kx", "k", "x", "lane"}).unroll({"x"}).vectorize("lane");
  sums.initial().vectorize("lane");
  schedule.supply_steps({"magnitudes", "extremes", "uneven", "redone_sum"});
}

}  // namespace kiln::topi
