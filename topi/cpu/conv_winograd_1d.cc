// Winograd's convolution along one axis, for sound and other signals: half or so of the multiplications, with any
// number of taps and any dilation.
//
// A transform of six points takes only a few taps, so a window is cut into pieces, which count as further channels. A
// dilation of d makes d signals, the phases, each of every dth element and with no dilation:
//
//   7 taps, in pieces of 4 and 3   a a a a b b b
//   a dilation of 3, as phases     0 1 2 0 1 2 0 1 2
//
// The stages are those of conv_winograd.cc, and two more. A block is first copied with its padding. And in
// one dimension the weights' transform is cheap, so it is done in each run, and the library holds them once.
#include <algorithm>
#include <numeric>

#include "topi/cpu/threads.h"
#include "topi/cpu/winograd_1d_plan.h"
#include "topi/cpu/winograd_guard.h"
#include "topi/cpu/winograd_transform.h"

namespace kiln::topi {
namespace {

/// Up to this many outputs, a direct sum takes less time than the weights' transform and one register tile.
constexpr int64_t kMostIfShort = 56;

class SignalConv {
 public:
  SignalConv(FusedCall& call, const Conv2d& conv, const SignalPlan& plan)
      : call_(call),
        pipeline_(call.pipeline()),
        conv_(conv),
        plan_(plan),
        pieces_(conv.x.taps, plan.size),
        transform_(plan.size, pieces_.taps),
        size_(static_cast<int>(plan.size)),
        dilation_(static_cast<int>(conv.x.dilation)),
        block_size_(static_cast<int>(plan.groups * plan.tile.rows)),
        phases_(std::gcd(dilation_, block_size_)),
        is_long_(conv.x.output.is_static() ? 1 : select(less_equal(conv.x.output, kMostIfShort), 0, 1)),
        stretches_(ceil_div(conv.x.output, plan.size * (block_size_ / phases_) * dilation_)),
        blocks_{"block", is_long_ * conv.batch * stretches_ * (dilation_ / phases_)},
        filters_{conv.filters, plan.tile},
        // With no panel, no filter is transformed beforehand either.
        panels_{"panel", (plan.shares_panels ? 1 : is_long_) * filters_.panels()},
        piece_{"piece", pieces_.count},
        padded_(define_padded()),
        guard_(call, conv, describe_tiles()) {}

  void build() {
    const Tensor inputs = define_inputs();
    define_output(define_products(inputs, define_filters()));
    schedule();
    if (!is_long_.is(1)) build_short_path();
  }

 private:
  /// The signal, the row and the first output of a tile, which may be past the end.
  [[nodiscard]] Indices origin_of(const Value& block, const Value& tile) const {
    const int across = dilation_ / phases_;
    const Value stretch = block / across, stretches = pipeline_.index(stretches_);
    const Value along = (conv_.batch.is(1) ? stretch : stretch % stretches) * (block_size_ / phases_) + tile / phases_;
    return {conv_.batch.is(1) ? Value(0) : stretch / stretches, 0,
            along * (size_ * dilation_) + block % across * phases_ + tile % phases_};
  }

  /// Input `offset` of a tile.
  [[nodiscard]] Value padded_at(const Value& block, const Value& tile, const Value& offset,
                                const Value& channel) const {
    return padded_({block, tile / phases_ * size_ + offset, tile % phases_, channel});
  }

  [[nodiscard]] WinogradTiles describe_tiles() const {
    return {.blocks = blocks_,
            .groups = plan_.groups,
            .filters = filters_,
            .height = 1,
            .width = size_,
            .origin_of = [this](const Value& block, const Value& tile) { return origin_of(block, tile); },
            .inputs = [this](const Indices& at) { return padded_at(at[0], at[1], at[3], at[4]); }};
  }

  /// As [block, x, phase, channel]. A short last piece reads one element past its window, for the point that it skips.
  Tensor define_padded() {
    const Tensor input = call_.operand(0);
    const Axes axes{blocks_,
                    {"x", plan_.size * (block_size_ / phases_) + conv_.x.taps},
                    {"phase", phases_},
                    {"channel", conv_.channels}};
    return pipeline_.map("padded", DType::kF32, axes, [&](const Indices& at) {
      const Indices origin = origin_of(at[0], 0);
      const Value x = conv_.x.source(pipeline_, origin[2] + at[2], at[1]);
      return masked(input({origin[0], 0, conv_.x.clamped(pipeline_, x), at[3]}), conv_.x.inside(pipeline_, x));
    });
  }

  /// B^T d, as [block, point, tile, piece, channel].
  Tensor define_inputs() {
    const Axes axes{blocks_, {"point", kSignalPoints}, {"tile", block_size_}, piece_, {"channel", conv_.channels}};
    return pipeline_.map("inputs", DType::kF32, axes, [&](const Indices& at) {
      std::vector<Value> elements(kSignalPoints);
      for (int i = 0; i < kSignalPoints; ++i)
        elements[i] = padded_at(at[0], at[2], pieces_.first_tap(at[3]) + i, at[4]);
      return Halide::mux(at[1], transform_.transform_input(elements));
    });
  }

  /// G w, as [panel, point, piece, channel, vector, lane].
  Tensor define_filters() {
    const Axes axes{panels_,
                    {"point", kSignalPoints},
                    piece_,
                    {"channel", conv_.channels},
                    {"vector", plan_.tile.vectors},
                    {"lane", plan_.tile.lanes}};
    return pipeline_.map("filters", DType::kF32, axes, [&](const Indices& at) {
      std::vector<Value> taps(pieces_.taps);
      for (int i = 0; i < pieces_.taps; ++i) {
        const Value tap = Halide::min(pieces_.first_tap(at[2]) + i, static_cast<int>(conv_.x.taps) - 1);
        taps[i] = guard_.weights()({at[0], at[4], 0, tap, at[3], at[5]});
      }
      if (pieces_.full < pieces_.count) taps.back() = masked(taps.back(), at[2] < static_cast<int>(pieces_.full));
      return Halide::mux(at[1], transform_.transform_weights(taps));
    });
  }

  /// The matrix product for each point, as [block, panel, point, group, row, vector, lane].
  Tensor define_products(const Tensor& inputs, const Tensor& filters) {
    const auto rows = static_cast<int>(plan_.tile.rows);
    const Axes axes = with_tile_axes({blocks_, panels_, {"point", kSignalPoints}, {"group", plan_.groups}}, plan_.tile);
    const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
      return so_far + inputs({at[0], at[2], at[3] * rows + at[4], step[0], step[1]}) *
                          filters({at[1], at[2], step[0], step[1], at[5], at[6]});
    };
    const auto is_needed = [&](const Indices& at, const Indices& step) {
      return origin_of(at[0], at[3] * rows)[2] < pipeline_.index(conv_.x.output) &&
             (at[2] < kSignalPoints - 1 || step[0] < static_cast<int>(pieces_.full));
    };
    const Tensor sum =
        pipeline_.reduce("sum", DType::kF32, axes, {piece_, {"k", conv_.channels}}, 0, step_of, is_needed);
    return pipeline_.map("products", DType::kF32, axes, sum);
  }

  /// A^T m.
  void define_output(const Tensor& products) {
    const Axes domain{blocks_,
                      panels_,
                      {"group", plan_.groups},
                      {"row", plan_.tile.rows},
                      {"vector", plan_.tile.vectors},
                      {"x", plan_.size},
                      {"lane", filters_.stored_lanes()}};
    call_.tiled_output(domain, [&](const Indices& at) {
      std::vector<Value> points(kSignalPoints);
      for (int i = 0; i < kSignalPoints; ++i) points[i] = products({at[0], at[1], i, at[2], at[3], at[4], at[6]});
      const Indices origin = origin_of(at[0], at[2] * static_cast<int>(plan_.tile.rows) + at[3]);
      const Value x = origin[2] + at[5] * dilation_;
      return Write{.at = {origin[0], 0, x, filters_.column(at[1], at[4], at[6])},
                   .value = guard_.checked(Halide::mux(at[5], transform_.transform_output(points)),
                                           {at[0], at[1], at[2], at[3], at[4], 0, at[5], at[6]}),
                   .condition = x < pipeline_.index(conv_.x.output)};
    });
  }

  void schedule() {
    Schedule& schedule = call_.schedule();
    Stage out = schedule.stage("out");
    Stage padded = schedule.stage("padded");
    Stage inputs = schedule.stage("inputs");
    Stage filters = schedule.stage("filters");
    Stage products = schedule.stage("products");
    const int64_t lanes = plan_.tile.lanes;
    out.unroll({"x"}).vectorize("lane");
    padded.split("channel", "vector", "lane", lanes, safe_tail(conv_.channels, lanes, true)).vectorize("lane");
    inputs.split("channel", "vector", "lane", lanes, safe_tail(conv_.channels, lanes, true));
    inputs.reorder({"block", "tile", "piece", "vector", "point", "lane"}).unroll({"point"}).vectorize("lane");
    // Rows that are a large power of two apart would evict each other.
    constexpr int64_t kFloatsInLine = 16;
    if (conv_.channels * pieces_.count % (8 * kFloatsInLine) == 0)
      inputs.pad_storage("channel", conv_.channels + kFloatsInLine);
    filters.reorder({"panel", "piece", "channel", "vector", "point", "lane"}).unroll({"point"}).vectorize("lane");

    if (plan_.shares_panels) {
      padded.fuse("block", "x", "task").parallel("task");
      inputs.fuse("block", "tile", "task").parallel("task");
      out.fuse("block", "panel", "task").parallel("task");
      filters.compute_tile_at(out, "task", 1);
    } else {
      filters.fuse("panel", "piece", "task").parallel("task");
      out.parallel("block");
      padded.compute_tile_at(out, "block", 1);
      inputs.compute_tile_at(out, "block", 1);
    }
    products.compute_tile_at(out, plan_.shares_panels ? "task" : "panel", 2)
        .unroll({"row", "vector"})
        .vectorize("lane");
    schedule_accumulator(schedule, products, "group", plan_.tile);
    guard_.schedule(plan_.shares_panels ? "" : "block");
  }

  /// For a signal that turns out to be short, as a streaming model's is.
  void build_short_path() {
    constexpr int kRows = 4;
    const Tile tile{std::min<int64_t>(kRows, plan_.tile.rows), plan_.tile.vectors, plan_.tile.lanes};
    const Tensor input = call_.operand(0);
    const Axes outer{{"signal", (1 - is_long_) * conv_.batch},
                     {"panel", filters_.panels()},
                     {"tile", ceil_div(conv_.x.output, tile.rows)}};
    const auto output_of = [&](const Indices& at) { return at[2] * static_cast<int>(tile.rows) + at[3]; };
    const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
      const Value x = conv_.x.source(pipeline_, output_of(at), step[0]);
      return so_far + masked(input({at[0], 0, conv_.x.clamped(pipeline_, x), step[1]}), conv_.x.inside(pipeline_, x)) *
                          guard_.weights()({at[1], at[4], 0, step[0], step[1], at[5]});
    };
    Axes axes = with_tile_axes(outer, tile);
    const Tensor sum =
        pipeline_.reduce("sum_2", DType::kF32, axes, {{"kx", conv_.x.taps}, {"k", conv_.channels}}, 0, step_of);
    axes.back().extent = filters_.stored_lanes();
    call_.tiled_output(axes, [&](const Indices& at) {
      return Write{.at = {at[0], 0, output_of(at), filters_.column(at[1], at[4], at[5])},
                   .value = sum(at),
                   .condition = output_of(at) < pipeline_.index(conv_.x.output)};
    });

    Stage out = call_.schedule().stage("out_2"), sums = call_.schedule().stage("sum_2");
    out.vectorize("lane");
    const int64_t cycles = conv_.x.taps * conv_.channels * filters_.panels() * tile.vectors * tile.rows;
    parallelize(out, {outer[0], outer[1]}, cycles);
    sums.compute_tile_at(out, "tile", 3).reorder({"kx", "k", "row", "vector", "lane"});
    sums.unroll({"row", "vector"}).vectorize("lane").initial().unroll({"row", "vector"}).vectorize("lane");
  }

  FusedCall& call_;
  Pipeline& pipeline_;
  const Conv2d& conv_;
  SignalPlan plan_;
  Pieces pieces_;
  WinogradTransform transform_;
  int size_, dilation_, block_size_;
  /// A block's tiles take turns among this many neighbouring phases. The more, the less it skips about in memory.
  int phases_;
  /// 1, or 0 where the second path is taken.
  Dim is_long_;
  /// The blocks along one phase.
  Dim stretches_;
  Axis blocks_;
  Columns filters_;
  Axis panels_, piece_;
  Tensor padded_;
  WinogradGuard guard_;
};

bool suits_signal(const Conv2d& conv, const Target& target) {
  // The guard unrolls a tile's inputs, and positions past a signal's end must not overflow.
  constexpr int64_t kMostTaps = 32, kMostDilation = 512;
  return conv.y.input.is(1) && conv.y.taps == 1 && !conv.y.is_padded() && conv.groups == 1 && conv.x.stride == 1 &&
         conv.x.taps >= 2 && conv.x.taps <= kMostTaps && conv.x.dilation <= kMostDilation &&
         conv.channels >= target.float_lanes();
}

bool winograd_1d(FusedCall& call) {
  const std::optional<Conv2d> conv = Conv2d::from(call.head());
  if (!conv || !call.operand_strides(0)[3].is(1) || !suits_signal(*conv, call.target())) return false;
  if (!has_mixed_filters(call)) return false;
  const std::optional<SignalPlan> plan = plan_signal(*conv, call);
  if (plan) SignalConv(call, *conv, *plan).build();
  return plan.has_value();
}

KILN_VARIANT("conv", "winograd_1d", 31, winograd_1d);

}  // namespace
}  // namespace kiln::topi
