// Dense layers and 1x1 convolutions in integers. Rows of the input are first copied in the form that the target's
// instruction takes, which also leaves the product with constant offsets however the input is stored.
#include <algorithm>

#include "topi/cpu/generic.h"
#include "topi/cpu/window.h"
#include "topi/int8/product.h"

namespace kiln::topi::int8 {
namespace {

/// With so few rows a product waits for memory, and widening each weight as it arrives costs nothing.
constexpr int64_t kMostRowsForNarrowWeights = 12;

WeightLayout layout_of(const Columns& columns, const Words& words, int64_t k_stride, int64_t n_stride) {
  WeightLayout layout{.columns = columns, .column_stride = n_stride, .offsets = words.weighted_elements()};
  for (int64_t& k : layout.offsets) k = k == kNoWeight ? k : k * k_stride;
  return layout;
}

/// The tiles in a block of rows, whose copy has `budget` bytes if the blocks can still be of one size.
int64_t usual_block(const Dim& tiles, int64_t tile_bytes, int64_t budget, int64_t least) {
  const int64_t block = std::max(budget / tile_bytes, least);
  return tiles.is_static() ? ceil_divide(tiles.value(), ceil_divide(tiles.value(), block)) : least;
}

/// The weights' element (k, n) is at k * k_stride + n * n_stride.
void build_dense(FusedCall& call, int64_t k_stride, int64_t n_stride) {
  Pipeline& pipeline = call.pipeline();
  Schedule& schedule = call.schedule();
  const Shape& result = call.head().result().shape();
  const Shape row_shape(result.begin(), result.end() - 1);
  const int last_row_axis = static_cast<int>(row_shape.size()) - 1;
  const Dim rows = volume(row_shape);
  const int64_t depth = call.head().args[0].dim(-1).value();
  IntegerProduct product(call, arithmetic_for(call.target(), call.head().args[1].dtype(), rows, depth));
  const Words words{depth, product.arithmetic().members};
  const std::vector<Tile>& possible = product.arithmetic().tiles;
  const Tile tile =
      product.staged(tile_knobs(schedule, possible, choose_tile(possible, rows, result.back()), rows, result.back()));
  const Columns columns{result.back().value(), tile};
  if (rows.upper_bound() <= kMostRowsForNarrowWeights) product.keep_weights_narrow();
  product.pack_layout(layout_of(columns, words, k_stride, n_stride));

  // Weights that fit the second-level cache stream past a few tiles of rows. Larger ones are taken a panel at a time,
  // over a block of rows that fits there, and then the threads share the panels.
  const Target& target = call.target();
  const int64_t weight_bytes = words.elements * columns.count * byte_size(product.arithmetic().weight);
  const Dim tiles = ceil_div(rows, tile.rows);
  const bool is_large = weight_bytes > target.l2_bytes / 2 || tiles.upper_bound() < 8;
  const bool shares_panels = schedule.knob("panels_outside", is_large ? 1 : 0, {0, 1}) != 0;
  const int64_t tile_bytes = tile.rows * words.elements * byte_size(product.arithmetic().input);
  const int64_t usual = shares_panels ? usual_block(tiles, tile_bytes, target.l2_bytes / 2, 12)
                                      : std::min<int64_t>({usual_block(tiles, tile_bytes, target.l1_bytes / 4, 2), 8,
                                                           ceil_divide(tiles.value_or(64), 8)});
  const int64_t block = schedule.knob("block", usual, piece_sizes(tiles.value_or(8 * usual), usual));
  const Dim blocks = ceil_div(tiles, block);

  const auto position = [&](const Indices& at, const Value& row, const Value& last, bool merged) {
    const Value tile_index = at[0] * static_cast<int>(block) + at[1];
    Indices whole = merged_position(pipeline, row_shape, row_of(pipeline, tile_index, row, tile.rows, rows), merged);
    whole.push_back(last);
    return whole;
  };
  const Tensor x = call.operand(0);
  const bool x_merges = evenly_spaced(x.shape(), call.operand_strides(0), 0, last_row_axis);
  const Axis block_axis{"block", blocks}, tile_axis{"tile", block}, panels{"panel", columns.panels()};
  const Tensor inputs = pipeline.map(
      "inputs", product.arithmetic().input, {block_axis, tile_axis, {"row", tile.rows}, {"k", words.elements}},
      [&](const Indices& at) { return product.converted(x(position(at, at[2], at[3], x_merges))); });
  const Tensor sum = pipeline.reduce(
      "sum", DType::kI32, with_tile_axes({block_axis, panels, tile_axis}, tile),
      product.with_members({{"k", words.count()}}), 0, [&](const Value& so_far, const Indices& at, const Indices& k) {
        const Value member = product.member_of(k);
        return so_far +
               product.term(inputs({at[0], at[2], at[3], words.element(k[0], member)}), {at[1], k[0], at[5]}, member);
      });
  Axes domain = with_tile_axes({block_axis, panels, tile_axis}, tile);
  domain.back().extent = columns.stored_lanes();
  const bool result_merges = call.axes_merge(0, last_row_axis);
  call.tiled_output(domain, [&](const Indices& at) {
    const Value exists = at[0] * static_cast<int>(block) + at[2] < pipeline.index(tiles);
    return Write{.at = position({at[0], at[2]}, at[3], columns.column(at[1], 0, at[5]), result_merges),
                 .value = product.result(sum(at), at[1], at[5]),
                 .condition = blocks * block == tiles ? Value() : exists};
  });

  Stage out = schedule.stage("out");
  Stage copy = schedule.stage("inputs");
  out.unroll({"row", "vector"}).vectorize("lane");
  const int64_t lanes = std::min(product.input_lanes(), words.elements);
  copy.split("k", "vector", "lane", lanes, safe_tail(words.elements, lanes, true)).vectorize("lane");
  const Dim cycles =
      work_knob(schedule, floor_div(rows * words.count() * columns.count, rows.is(1) ? 4 : 2 * target.float_lanes()));
  if (shares_panels) {
    parallelize(copy, {block_axis, tile_axis}, floor_div(rows * words.elements, lanes));
    if (blocks.is_static()) {
      parallelize(out, {block_axis, panels}, cycles);
    } else {
      out.fuse("block", "panel", "task").parallel("task");
    }
  } else {
    copy.compute_tile_at(out, parallelize(out, {block_axis}, cycles), 1);
  }
  schedule_accumulator(schedule, out, "tile", tile, shares_panels && block > 1 ? product.weight_buffer() : "",
                       product.panel_size());
}

bool dense(FusedCall& call) {
  const Expr& weights = call.head().args[1];
  if (!weights.is_constant() || weights.rank() != 2 || !call.head().args[0].dim(-1).is_static()) return false;
  build_dense(call, weights.dim(1).value(), 1);
  return true;
}

bool pointwise(FusedCall& call) {
  const std::optional<Conv2d> conv = Conv2d::from(call.head());
  const auto is_one_pixel = [](const WindowAxis& axis) {
    return axis.taps == 1 && axis.stride == 1 && !axis.is_padded();
  };
  if (!conv || conv->groups != 1 || !is_one_pixel(conv->y) || !is_one_pixel(conv->x)) return false;
  build_dense(call, 1, conv->channels);
  return true;
}

KILN_VARIANT("integer_matmul", "integer_dense", 10, dense).of_any_type();
KILN_VARIANT("integer_conv", "integer_pointwise", 10, pointwise).of_any_type();

}  // namespace
}  // namespace kiln::topi::int8
