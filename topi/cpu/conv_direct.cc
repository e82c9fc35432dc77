// Any two-dimensional convolution, as a matrix product over a padded copy of a strip of input rows.
//
// The copy is a small share of the work, and leaves the inner loop with no border to test and constant offsets,
// however the input is stored. A channels-first image is copied plane by plane, so it needs no transpose.
#include <algorithm>

#include "topi/cpu/conv.h"
#include "topi/cpu/threads.h"

namespace kiln::topi {
namespace {

struct DirectPlan {
  Tile tile;
  /// Output rows in a strip.
  int64_t strip_rows = 1;
  /// Tiles run on from one row to the next. That wastes less of a narrow image, but costs a division for each pixel.
  bool wraps = false;
  bool planar = false;
  /// For a planar (channels-first) input: kx is innermost, so a tile's windows come from a few loads along a row.
  bool follows_rows = false;
  bool panels_outside = false;
  /// For too few strips to share out: all are padded first, and the threads share the panels of weights too.
  bool shares_panels = false;
};

DirectPlan plan_direct(const Conv2d& conv, FusedCall& call, const Product& product) {
  const Target& target = call.target();
  Schedule& schedule = call.schedule();
  const Arithmetic& arithmetic = product.arithmetic();
  const int64_t height = conv.likely(conv.y.output);
  const int64_t width = conv.likely(conv.x.output);
  const int64_t depth = conv.channels / conv.groups * conv.y.taps * conv.x.taps;
  const int64_t group_filters = conv.filters / conv.groups;
  DirectPlan plan;
  plan.planar = (conv.channels == 1 || !call.operand_strides(0)[3].is(1)) && !conv.x.input.is(1);
  plan.follows_rows = plan.planar && arithmetic.tiles.front().indexes_lanes && arithmetic.members == 1;
  const int64_t weight_bytes = depth * conv.filters * byte_size(arithmetic.weight);
  plan.panels_outside = schedule.knob("panels_outside", weight_bytes > target.l2_bytes / 2 ? 1 : 0, {0, 1}) != 0;
  // Overlapping windows share their loads only in a tile that is known to stay on one row.
  const bool shares_loads = plan.follows_rows && conv.x.stride < conv.x.taps;
  const bool wraps = depth >= 128 && !shares_loads && (conv.x.output.is_static() || plan.panels_outside);
  plan.wraps = schedule.knob("wraps", wraps ? 1 : 0, {0, 1}) != 0;

  const auto strip_bytes = [&](int64_t rows) {
    return (conv.y.span(rows) * conv.x.span(width)).value() * conv.channels * byte_size(arithmetic.input);
  };
  const int64_t budget = plan.panels_outside ? target.l2_bytes * 3 / 4 : target.l2_bytes / 4;
  int64_t rows = 1;
  while (rows < height && (strip_bytes(rows + 1) <= budget || rows * width < 48)) ++rows;
  int64_t strips = ceil_divide(height, rows);
  if (!plan.panels_outside) strips = std::max(strips, std::min({height, height * width / 64, int64_t{8}}));
  // A taller strip would also copy the rows that the stride skips.
  constexpr int64_t kFewestPixels = 12;
  if (!plan.panels_outside && conv.y.span(1).value() < conv.y.stride && width >= kFewestPixels) strips = height;
  const bool shares_panels = strips * conv.batch.value_or(1) < 6 || (plan.panels_outside && !conv.y.output.is_static());
  plan.shares_panels = schedule.knob("shares_panels", shares_panels ? 1 : 0, {0, 1}) != 0;
  if (!plan.shares_panels && strips % 2 == 1 && strips < height) ++strips;
  rows = ceil_divide(height, strips);
  plan.strip_rows = schedule.knob("strip_rows", rows, piece_sizes(height, rows));
  const Dim pixels = plan.wraps ? conv.x.output * plan.strip_rows : conv.x.output;
  plan.tile = product.staged(tile_knobs(schedule, arithmetic.tiles,
                                        choose_tile(arithmetic.tiles, pixels, group_filters), pixels, group_filters));
  return plan;
}

/// The order of the sum is ky, kx, channel, with words of channels. For a planar input it is kx, channel, ky, with
/// words of neighbouring kx, or else the weights' own order.
WeightLayout layout_filters(const Conv2d& conv, const Columns& columns, const DirectPlan& plan, int64_t members) {
  const int64_t channels = conv.channels / conv.groups;
  const int64_t taps = conv.y.taps * conv.x.taps;
  WeightLayout layout{.columns = columns, .groups = conv.groups, .column_stride = channels * taps};
  if (plan.follows_rows) {
    for (int64_t step = 0; step < channels * taps; ++step) layout.offsets.push_back(step);
    return layout;
  }
  if (!plan.planar) {
    const Ints weighted = Words{channels, members}.weighted_elements();
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (const int64_t channel : weighted)
        layout.offsets.push_back(channel == kNoWeight ? channel : channel * taps + tap);
    }
    return layout;
  }
  for (int64_t first = 0; first < conv.x.taps; first += members) {
    for (int64_t row = 0; row < channels * conv.y.taps; ++row) {
      for (int64_t kx = first; kx < first + members; ++kx)
        layout.offsets.push_back(kx < conv.x.taps ? row * conv.x.taps + kx : kNoWeight);
    }
  }
  return layout;
}

class DirectConv {
 public:
  DirectConv(FusedCall& call, const Conv2d& conv, Product& product)
      : call_(call),
        pipeline_(call.pipeline()),
        conv_(conv),
        product_(product),
        members_(product.arithmetic().members),
        plan_(plan_direct(conv, call, product)),
        columns_{conv.filters / conv.groups, plan_.tile},
        image_strips_(ceil_div(conv.y.output, plan_.strip_rows)),
        row_tiles_(ceil_div(conv.x.output, plan_.tile.rows)),
        strips_{"strip", conv.batch * image_strips_},
        panels_{"panel", conv.groups * columns_.panels()},
        tiles_{"tile", plan_.wraps ? ceil_div(conv.x.output * plan_.strip_rows, plan_.tile.rows)
                                   : row_tiles_ * plan_.strip_rows} {}

  void build() {
    const Tensor padded = define_padded();
    product_.pack(layout_filters(conv_, columns_, plan_, members_));
    define_output(define_sum(padded));
    schedule();
  }

 private:
  [[nodiscard]] Value image_of(const Value& strip) const {
    return conv_.batch.is(1) ? Value(0) : strip / pipeline_.index(image_strips_);
  }
  [[nodiscard]] Value first_row_of(const Value& strip) const {
    return (conv_.batch.is(1) ? strip : strip % pipeline_.index(image_strips_)) * static_cast<int>(plan_.strip_rows);
  }
  /// In an image that turns out narrower than a tile, the tile runs past the edge. Were each pixel clamped instead,
  /// none could share its neighbours' loads.
  [[nodiscard]] bool overhangs() const {
    return plan_.follows_rows && !plan_.wraps && conv_.x.output.lower_bound() < plan_.tile.rows;
  }
  /// The row within its strip, and the column, of one pixel of a tile.
  [[nodiscard]] std::pair<Value, Value> pixel_of(const Value& tile, const Value& row) const {
    const Value width = pipeline_.index(conv_.x.output);
    if (plan_.wraps) {
      const Value pixel = row_of(pipeline_, tile, row, plan_.tile.rows, conv_.x.output * plan_.strip_rows);
      return {pixel / width, pixel % width};
    }
    const Value across = pipeline_.index(row_tiles_);
    if (overhangs()) {
      const auto rows = static_cast<int>(plan_.tile.rows);
      return {tile / across, Halide::max(Halide::min(tile % across * rows, width - rows), 0) + row};
    }
    return {tile / across, row_of(pipeline_, tile % across, row, plan_.tile.rows, conv_.x.output)};
  }

  /// The position in its panel of a point of the sum.
  [[nodiscard]] Value position_of(const Indices& at) const {
    return at[4] * static_cast<int>(plan_.tile.lanes) + at[5];
  }

  Tensor define_padded() {
    const Tensor input = call_.operand(0);
    const Axis y{"y", conv_.y.span(plan_.strip_rows)};
    // A planar row's last word runs on past the window, with weights of zero.
    const int64_t overrun = plan_.planar ? ceil_divide(conv_.x.taps, members_) * members_ - conv_.x.taps : 0;
    const Axis x{"x", conv_.x.span(overhangs() ? max(conv_.x.output, plan_.tile.rows) : conv_.x.output) +
                          overrun * conv_.x.dilation};
    const Axis channel{"channel", conv_.channels};
    const bool planar = plan_.planar;
    const Axes axes = planar ? Axes{strips_, channel, y, x} : Axes{strips_, y, x, channel};
    return pipeline_.map("padded", product_.arithmetic().input, axes, [&](const Indices& at) {
      const Value row = conv_.y.source(pipeline_, first_row_of(at[0]), 0) + at[planar ? 2 : 1];
      const Value column = at[planar ? 3 : 2] - pipeline_.index(conv_.x.before);
      const Value element = input({image_of(at[0]), conv_.y.clamped(pipeline_, row),
                                   conv_.x.clamped(pipeline_, Halide::likely(column)), at[planar ? 1 : 3]});
      const Value value = product_.padded(product_.converted(element), conv_.y.inside(pipeline_, row));
      if (!planar) return product_.padded(value, conv_.x.inside(pipeline_, column));
      return Halide::select(column < 0 || column >= pipeline_.index(conv_.x.input), product_.padding(),
                            Halide::likely(value));
    });
  }

  Tensor define_sum(const Tensor& padded) {
    const int64_t channels = conv_.channels / conv_.groups;
    const bool planar = plan_.planar;
    const Words words{channels, planar ? 1 : members_};
    const Axis ky{"ky", conv_.y.taps};
    const Axis kx{"kx", planar ? ceil_divide(conv_.x.taps, members_) : conv_.x.taps};
    const Axis k{"k", words.count()};
    // The innermost axis of the sum is unrolled. If that is kx, LLVM keeps in registers the elements that neighbouring
    // windows share, which spills the tile unless they are held four to a register, as with `follows_rows`.
    const Axes domain = plan_.follows_rows ? Axes{k, ky, kx} : planar ? Axes{kx, k, ky} : Axes{ky, kx, k};
    const auto step_of = [&](const Value& so_far, const Indices& at, const Indices& step) {
      const auto along = [&](const Axis& axis) {
        return step[std::ranges::find(domain, axis.name, &Axis::name) - domain.begin()];
      };
      const auto [row, column] = pixel_of(at[2], at[3]);
      const Value y = row * static_cast<int>(conv_.y.stride) + along(ky) * static_cast<int>(conv_.y.dilation);
      const Value member = product_.member_of(step);
      const Value tap = !planar || members_ == 1 ? along(kx) : along(kx) * static_cast<int>(members_) + member;
      const Value x = column * static_cast<int>(conv_.x.stride) + tap * static_cast<int>(conv_.x.dilation);
      Value channel = words.element(along(k), member);
      if (conv_.groups > 1) channel += at[1] / static_cast<int>(columns_.panels()) * static_cast<int>(channels);
      const Value flat_step =
          (step[0] * pipeline_.index(domain[1].extent) + step[1]) * pipeline_.index(domain[2].extent) + step[2];
      return so_far + product_.term(padded(planar ? Indices{at[0], channel, y, x} : Indices{at[0], y, x, channel}),
                                    {at[1], flat_step, position_of(at)}, member);
    };
    return pipeline_.reduce("sum", product_.arithmetic().sum, with_tile_axes({strips_, panels_, tiles_}, plan_.tile),
                            product_.with_members(domain), 0, step_of);
  }

  void define_output(const Tensor& sum) {
    Axes domain = with_tile_axes({strips_, panels_, tiles_}, plan_.tile);
    domain.back().extent = columns_.stored_lanes();
    call_.tiled_output(domain, [&](const Indices& at) {
      const auto [row, x] = pixel_of(at[2], at[3]);
      const Value y = first_row_of(at[0]) + row;
      const auto panels = static_cast<int>(columns_.panels());
      const Value filter = conv_.groups == 1 ? columns_.column(at[1], at[4], at[5])
                                             : at[1] / panels * static_cast<int>(columns_.count) +
                                                   columns_.column(at[1] % panels, at[4], at[5]);
      Write write{.at = {image_of(at[0]), y, x, filter}, .value = product_.result(sum(at), at[1], position_of(at))};
      if (image_strips_ * plan_.strip_rows != conv_.y.output) {
        // The last strip runs past the image. The test of a tile's first pixel lets whole tiles be skipped.
        const Value height = pipeline_.index(conv_.y.output);
        write.condition = first_row_of(at[0]) + pixel_of(at[2], 0).first < height;
        if (plan_.wraps) write.condition = write.condition && y < height;
      }
      if (overhangs()) {
        const Value is_inside = x < pipeline_.index(conv_.x.output);
        write.condition = write.condition.defined() ? write.condition && is_inside : is_inside;
      }
      return write;
    });
  }

  void schedule() {
    const int64_t panel_size = product_.panel_size();
    Schedule& schedule = call_.schedule();
    Stage out = schedule.stage("out");
    Stage padded = schedule.stage("padded");
    out.unroll({"row", "vector"}).vectorize("lane");
    if (!plan_.panels_outside) out.reorder({"strip", "tile", "panel"});

    const Axes& padded_axes = padded.definition().axes;
    const Axis& innermost = padded_axes.back();
    const int64_t width = std::min(innermost.extent.value_or(product_.input_lanes()), product_.input_lanes());
    padded.split(innermost.name, "vectors", "lane", width, safe_tail(innermost.extent, width, true)).vectorize("lane");
    if (plan_.planar) padded.peel_borders("vectors");

    const Dim cycles = floor_div(strips_.extent * panels_.extent * tiles_.extent * panel_size * plan_.tile.rows,
                                 2 * product_.input_lanes());
    std::string tile_loop = plan_.panels_outside ? "tile" : "panel";
    if (plan_.shares_panels) {
      // A signal has only one row to share out.
      const bool is_one_row = padded_axes[1].extent.is(1) && !plan_.planar;
      parallelize(padded, Axes(padded_axes.begin(), padded_axes.begin() + (is_one_row ? 3 : 2)), floor_div(cycles, 32));
      if (plan_.panels_outside) {
        out.fuse("strip", "panel", "task").parallel("task");
      } else {
        parallelize(out, {strips_, tiles_}, cycles);
      }
    } else {
      out.parallel("strip");
      padded.compute_tile_at(out, "strip", 1);
    }
    schedule_accumulator(schedule, out, tile_loop, plan_.tile, plan_.panels_outside ? product_.weight_buffer() : "",
                         panel_size);
  }

  FusedCall& call_;
  Pipeline& pipeline_;
  const Conv2d& conv_;
  Product& product_;
  int64_t members_;
  DirectPlan plan_;
  Columns columns_;
  Dim image_strips_, row_tiles_;
  Axis strips_, panels_, tiles_;
};

bool direct(FusedCall& call) {
  const std::optional<Conv2d> conv = Conv2d::from(call.head());
  if (!conv || conv->is_mostly_gaps()) return false;
  // Each strip copies all the rows that its windows reach, where the automatic schedule pads the image once.
  const bool reaches_far = conv->y.dilation > 1 && conv->y.output.is_static() && conv->groups == 1 &&
                           2 * conv->y.span(1).value() > conv->y.output.value();
  if (reaches_far && !call.is_named_by_trace()) return false;
  Product product(call);
  build_direct(call, *conv, product);
  return true;
}

KILN_VARIANT("conv", "direct", 40, direct);

}  // namespace

void build_direct(FusedCall& call, const Conv2d& conv, Product& product) { DirectConv(call, conv, product).build(); }

}  // namespace kiln::topi
