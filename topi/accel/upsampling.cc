// Nearest upsampling by a whole scale, done by the copy engine: a tile of pixels goes on chip once, and comes back once
// for each place where it is repeated.
#include "ir/ops/resize.h"
#include "topi/accel/offload.h"

namespace kiln::topi {

void build_upsampling(FusedCall& call, const accel::Recipe& recipe) {
  Pipeline& pipeline = call.pipeline();
  const accel::Tile& tile = recipe.left;
  const Tensor x = call.operand(0);
  const Shape image(x.shape().begin(), x.shape().end() - 1);
  const auto scale = static_cast<int>(call.head().attrs.as<UpsamplingAttrs>().scale);
  const Value pixels = pipeline.index(volume(image)), channels = pipeline.index(x.dim(3));
  const auto pixel = [&](const Value& block, const Value& row) { return block * static_cast<int>(tile.rows) + row; };
  const auto channel = [&](const Value& panel, const Value& lane) {
    return panel * static_cast<int>(tile.columns) + lane;
  };

  const Axis blocks{"block", ceil_div(volume(image), tile.rows)}, panels{"panel", ceil_div(x.dim(3), tile.columns)};
  const Axis rows{"r", tile.rows}, lanes{"c", tile.columns};
  const Axes tile_axes{blocks, panels, rows, lanes};
  const Axes repeated_axes{blocks, panels, {"dy", scale}, rows, {"dx", scale}, lanes};
  const Tensor gathered = pipeline.map("gathered", tile.dtype, tile_axes, [&](const Indices& at) {
    Indices source = merged_position(pipeline, image, Halide::min(pixel(at[0], at[2]), pixels - 1), false);
    const Value wanted = channel(at[1], at[3]);
    source.push_back(floor_mod(x.dim(3), tile.columns).is(0) ? wanted : Halide::min(wanted, channels - 1));
    return x(source);
  });
  const Tensor on_chip = pipeline.map("tile", tile.dtype, tile_axes, gathered);
  const Tensor repeated = pipeline.map("repeated", tile.dtype, repeated_axes,
                                       [&](const Indices& at) { return on_chip({at[0], at[1], at[3], at[5]}); });
  call.tiled_output(repeated_axes, [&](const Indices& at) {
    const Indices source = merged_position(pipeline, image, pixel(at[0], at[3]), false);
    return Write{.at = {source[0], source[1] * scale + at[2], source[2] * scale + at[4], channel(at[1], at[5])},
                 .value = repeated(at),
                 .condition = pixel(at[0], at[3]) < pixels && channel(at[1], at[5]) < channels};
  });

  Schedule& schedule = call.schedule();
  Stage out = schedule.stage("out");
  out.parallel("block").vectorize("c");
  schedule.stage("gathered").compute_tile_at(out, "panel", 2).vectorize("c");
  schedule.stage("tile").compute_tile_at(out, "panel", 2).store_in(tile.memory->name).tensorize("r", tile.copy->name);
  Stage copies = schedule.stage("repeated");
  copies.compute_tile_at(out, "panel", 2).reorder({"dy", "dx", "r", "c"}).tensorize("r", recipe.result.copy->name);
}

}  // namespace kiln::topi
