// Matrix products: dense layers and 1x1 convolutions with packed weights, and products of two computed tensors.
#include <algorithm>

#include "ir/elements.h"
#include "ir/ops/linear.h"
#include "topi/cpu/panels.h"
#include "topi/cpu/threads.h"

namespace kiln::topi {
namespace {

Shape leading(const Shape& shape, int dropped) { return {shape.begin(), shape.end() - dropped}; }

/// Operand 1 as [panel, k, position], from a constant whose element (k, n) is at k * k_stride + n * n_stride.
Tensor pack_matrix(FusedCall& call, const Columns& columns, int64_t depth, int64_t k_stride, int64_t n_stride) {
  WeightLayout layout{.columns = columns, .column_stride = n_stride};
  for (int64_t k = 0; k < depth; ++k) layout.offsets.push_back(k * k_stride);
  return pack_panels(call, layout, {columns.panels(), depth, columns.tile.width()});
}

/// The path for an open number of rows that turns out to be 1, as in decoding. It runs if `is_taken`.
void add_single_row(FusedCall& call, const Tensor& weights, Columns columns, const Dim& is_taken) {
  const Tensor x = call.operand(0);
  const auto in_row = [&](const Value& last) {
    Indices at(x.rank(), 0);
    at.back() = last;
    return at;
  };
  const auto lanes = static_cast<int>(columns.tile.lanes);
  Axes axes{{"panel", columns.panels()}, {"vector", columns.tile.vectors}, {"lane", lanes}};
  const Tensor sum =
      call.pipeline().reduce("sum_2", DType::kF32, axes, {{"k", weights.dim(1)}}, 0,
                             [&](const Value& so_far, const Indices& at, const Indices& k) {
                               return so_far + x(in_row(k[0])) * weights({at[0], k[0], at[1] * lanes + at[2]});
                             });
  axes.front().extent = is_taken * columns.panels();
  axes.back().extent = columns.stored_lanes();
  call.tiled_output(axes, [&](const Indices& at) {
    return Write{.at = in_row(columns.column(at[0], at[1], at[2])), .value = sum(at)};
  });

  Schedule& schedule = call.schedule();
  Stage out = schedule.stage("out_2"), sums = schedule.stage("sum_2");
  out.unroll({"vector"}).vectorize("lane").parallel("panel");
  sums.compute_tile_at(out, "panel", 1).reorder({"k", "vector", "lane"}).unroll({"vector"}).vectorize("lane");
  sums.initial().unroll({"vector"}).vectorize("lane");
  schedule.supply_steps({"sum_2", "out_2"});
}

/// result[rows..., n] = sum over k of x[rows..., k] * w[k, n].
void build_dense(FusedCall& call, int64_t k_stride, int64_t n_stride) {
  Pipeline& pipeline = call.pipeline();
  Schedule& schedule = call.schedule();
  const Shape& result = call.head().result().shape();
  const Shape row_shape = leading(result, 1);
  const int last_row_axis = static_cast<int>(row_shape.size()) - 1;
  const Dim rows = volume(row_shape);
  const int64_t depth = element_count(call.head().args[1]) / result.back().value();
  const Tile tile =
      tile_knobs(schedule, call.target(), choose_tile(call.target(), rows, result.back()), rows, result.back());
  const Columns columns{result.back().value(), tile};

  // Weights that fit the second-level cache stream past each tile of rows, which keeps reads and writes in order.
  // Larger ones are taken a panel at a time, over a block of rows that fits there.
  const int64_t cache = call.target().l2_bytes;
  const bool panels_outside =
      schedule.knob("panels_outside", depth * columns.count * 4 > cache / 2 ? 1 : 0, {0, 1}) != 0;
  const Dim is_single_row = !rows.is_static() && call.head().is("matmul") ? equal(rows, 1) : 0;
  const Dim tiles = select(is_single_row, 0, ceil_div(rows, tile.rows));
  int64_t block = 1;
  if (panels_outside) {
    block = std::max<int64_t>(cache / 2 / (tile.rows * depth * 4), 12);
    if (tiles.is_static())
      block = ceil_divide(tiles.value(), std::max<int64_t>((tiles.value() + block / 2) / block, 1));
    block = schedule.knob("block", block, piece_sizes(tiles.value_or(8 * block), block));
  }
  const Dim blocks = ceil_div(tiles, block);

  const Tensor x = call.operand(0);
  const Tensor weights = pack_matrix(call, columns, depth, k_stride, n_stride);
  const std::string weight_buffer = pipeline.inputs().back().name;
  const auto position = [&](const Value& tile_index, const Value& row, const Value& last, bool merged) {
    Indices at = merged_position(pipeline, row_shape, row_of(pipeline, tile_index, row, tile.rows, rows), merged);
    at.push_back(last);
    return at;
  };
  const bool x_merges = evenly_spaced(x.shape(), call.operand_strides(0), 0, last_row_axis);
  const Tensor sum =
      pipeline.reduce("sum", DType::kF32, with_tile_axes({{"tile", blocks * block}, {"panel", columns.panels()}}, tile),
                      {{"k", depth}}, 0, [&](const Value& so_far, const Indices& at, const Indices& step) {
                        return so_far + x(position(at[0], at[2], step[0], x_merges)) *
                                            weights({at[1], step[0], at[3] * static_cast<int>(tile.lanes) + at[4]});
                      });

  const bool result_merges = call.axes_merge(0, last_row_axis);
  Axes domain = with_tile_axes({{"block", blocks}, {"panel", columns.panels()}, {"tile", block}}, tile);
  domain.back().extent = columns.stored_lanes();
  call.tiled_output(domain, [&](const Indices& at) {
    const Value tile_index = at[0] * static_cast<int>(block) + at[2];
    return Write{.at = position(tile_index, at[3], columns.column(at[1], at[4], at[5]), result_merges),
                 .value = sum({tile_index, at[1], at[3], at[4], at[5]}),
                 .condition = blocks * block == tiles ? Value() : tile_index < pipeline.index(tiles)};
  });

  Stage out = schedule.stage("out");
  out.unroll({"row", "vector"}).vectorize("lane");
  const Dim cycles = floor_div(rows * depth * columns.count, rows.is(1) ? 4 : 2 * tile.lanes);
  // With the panels outermost, each thread reads its own share of the weights, and all of the rows.
  if (panels_outside && schedule.step_knob("shares_weights", 0, {0, 1}) != 0) {
    out.reorder({"panel", "block"}).fuse("panel", "block", "task").parallel("task");
  } else if (panels_outside && !blocks.is_static()) {
    out.fuse("block", "panel", "task").parallel("task");
  } else {
    parallelize(out, {domain[0], domain[1]}, work_knob(schedule, cycles));
  }
  Tile accumulator = tile;
  // ARM's loads reach only a little way from a register, too little for the next plane of a channels-first input.
  accumulator.unrolls &= !tile.indexes_lanes || x_merges || call.operand_strides(0).back().is(1);
  schedule_accumulator(schedule, out, "tile", accumulator, panels_outside && block > 1 ? weight_buffer : "",
                       depth * tile.width());
  if (!is_single_row.is(0)) add_single_row(call, weights, columns, is_single_row);
}

bool dense(FusedCall& call) {
  const Expr& weights = call.head().args[1];
  if (!weights.is_constant() || weights.rank() != 2) return false;
  build_dense(call, weights.dim(1).value(), 1);
  return true;
}

bool pointwise(FusedCall& call) {
  const Binding& conv = call.head();
  const auto& attrs = conv.attrs.as<ConvAttrs>();
  const Expr& weights = conv.args[1];
  const auto all_are = [](const auto& values, int64_t wanted) {
    return std::ranges::all_of(values, [&](const Dim& value) { return value.is(wanted); });
  };
  if (!weights.is_constant() || attrs.groups != 1 || !conv.args[0].dim(-1).is_static()) return false;
  if (!all_are(Shape(weights.shape().begin() + 2, weights.shape().end()), 1)) return false;
  if (!all_are(attrs.strides, 1) || !all_are(attrs.before, 0) || !all_are(attrs.after, 0)) return false;
  build_dense(call, 1, weights.dim(1).value());
  return true;
}

/// Both operands are computed, as in attention, so each panel of the right one is packed just before it is used.
bool batched(FusedCall& call) {
  Pipeline& pipeline = call.pipeline();
  Schedule& schedule = call.schedule();
  const TensorType& result = call.head().result().type();
  const Shape batch_shape = leading(result.shape, 2);
  const Dim rows = result[-2];
  // One row reads each element once, so packing would double the traffic.
  if (rows.is(1) && !call.is_named_by_trace()) return false;
  const Dim count = result[-1];
  const Dim depth = call.head().args[0].dim(-1);
  const Tile tile = tile_knobs(schedule, call.target(), choose_tile(call.target(), rows, count), rows, count);
  const auto lanes = static_cast<int>(tile.lanes);

  const Tensor left = call.operand(0);
  const Tensor right = call.operand(1);
  const auto position = [&](const Value& batch, const Value& first, const Value& second, int rank) {
    Indices at = rank == 2 ? Indices() : merged_position(pipeline, batch_shape, batch, false);
    at.insert(at.end(), {first, second});
    return at;
  };
  const auto column = [&](const Value& panel, const Value& vector, const Value& lane) {
    if (count.is_static()) return Columns{count.value(), tile}.column(panel, vector, lane);
    return (panel * static_cast<int>(tile.vectors) + vector) * lanes + lane;
  };
  const Axis batches{"batch", volume(batch_shape)};
  const Axis panels{"panel", ceil_div(count, tile.width())};
  const Axis tiles{"tile", ceil_div(rows, tile.rows)};

  // An axis of size 1 has no stride, so an operand broadcasts by itself.
  const Tensor packed =
      pipeline.map("packed", DType::kF32, {batches, panels, {"k", depth}, {"vector", tile.vectors}, {"lane", lanes}},
                   [&](const Indices& at) {
                     Value n = column(at[1], at[3], at[4]);
                     if (count.lower_bound() < lanes || !count.is_static())
                       n = Halide::min(n, pipeline.index(count) - 1);
                     return right(position(at[0], at[2], n, right.rank()));
                   });
  const Tensor sum = pipeline.reduce("sum", DType::kF32, with_tile_axes({batches, panels, tiles}, tile), {{"k", depth}},
                                     0, [&](const Value& so_far, const Indices& at, const Indices& step) {
                                       const Value m = row_of(pipeline, at[2], at[3], tile.rows, rows);
                                       return so_far + left(position(at[0], m, step[0], left.rank())) *
                                                           packed({at[0], at[1], step[0], at[4], at[5]});
                                     });
  Axes domain = with_tile_axes({batches, panels, tiles}, tile);
  domain.back().extent = std::min(count.value_or(lanes), tile.lanes);
  call.tiled_output(domain, [&](const Indices& at) {
    const Value n = column(at[1], at[4], at[5]);
    return Write{.at = position(at[0], row_of(pipeline, at[2], at[3], tile.rows, rows), n, result.rank()),
                 .value = sum(at),
                 .condition = count.is_static() ? Value() : n < pipeline.index(count)};
  });

  Stage out = schedule.stage("out");
  out.unroll({"row", "vector"}).vectorize("lane");
  const std::string panel_loop =
      parallelize(out, {batches, panels}, work_knob(schedule, floor_div(volume(result.shape) * depth, 2 * lanes)));
  schedule.stage("packed").compute_tile_at(out, panel_loop, 2).unroll({"vector"}).vectorize("lane");
  schedule_accumulator(schedule, out, "tile", tile);
  return true;
}

KILN_VARIANT("matmul", "dense", 10, dense);
KILN_VARIANT("matmul", "batched", 20, batched);
KILN_VARIANT("conv", "pointwise", 10, pointwise);

}  // namespace
}  // namespace kiln::topi
