// The scale and zero point of a tensor that is quantized as it runs, from one pass over it.
#include <algorithm>
#include <limits>

#include "topi/compute.h"
#include "topi/cpu/tile.h"

namespace kiln::topi::int8 {
namespace {

/// Orders floats by how far they reach above 0 (at end 0) or below it (at end 1). As int32, the bits of floats on that
/// side rise with their magnitude, up to NaN, and the others are negative.
Value reach(const Value& x, const Value& end) {
  return Halide::reinterpret<int32_t>(x) ^ Halide::select(end == 0, 0, std::numeric_limits<int32_t>::min());
}

/// Element `index` of the result, given the greatest reach at each end.
Value grid_element(const Value& index, const Value& upwards, const Value& downwards) {
  const Value below = Halide::reinterpret<float>(downwards);
  const Value range = Halide::reinterpret<float>(upwards) + below;
  const Value scale = Halide::select((upwards | downwards) == 0, 1.0F, range / 255.0F);
  const Value steps = below / scale;
  const Value zero =
      Halide::select(steps < 255.0F, Halide::round(steps), 255.0F < steps || steps == 255.0F, 255.0F, 0.0F);
  return Halide::select(index == 0, scale, zero);
}

Tensor quantization_grid(const Compute& c) {
  const Tensor x = c.input(0);
  const Axis ends{"end", 2}, columns{"column", x.dim(-1)};
  const Tensor each_column = c.pipeline().reduce("columns", DType::kI32, {ends, columns},
                                                 numbered_axes("r", Shape(x.shape().begin(), x.shape().end() - 1)), 0,
                                                 [&](const Value& so_far, const Indices& at, Indices row) {
                                                   row.push_back(at[1]);
                                                   return Halide::max(so_far, reach(x(row), at[0]));
                                                 });
  const Tensor most = c.pipeline().reduce("most", DType::kI32, {ends}, {columns}, 0,
                                          [&](const Value& so_far, const Indices& at, const Indices& column) {
                                            return Halide::max(so_far, each_column({at[0], column[0]}));
                                          });
  return c.result([=](const Indices& at) { return grid_element(at[0], most({0}), most({1})); });
}

/// The axis along which neighbours lie side by side, if the elements, in whatever order, leave no gaps.
std::optional<int> innermost_of_dense(const Shape& shape, const Shape& strides) {
  std::vector<int> left;
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (!shape[axis].is(1)) left.push_back(axis);
  }
  std::optional<int> innermost;
  for (Dim covered = 1; !left.empty();) {
    const auto next = std::ranges::find_if(left, [&](int axis) { return strides[axis] == covered; });
    if (next == left.end()) return std::nullopt;
    if (!innermost) innermost = *next;
    covered = covered * shape[*next];
    left.erase(next);
  }
  return innermost;
}

bool grid_in_vectors(FusedCall& call) {
  constexpr int64_t kLeastInPiece = 16384;
  constexpr int64_t kMostPieces = 16;
  const Shape& shape = call.head().args[0].shape();
  const std::optional<int> innermost = innermost_of_dense(shape, call.operand_strides(0));
  const Dim count = volume(shape);
  const int64_t width = 2 * call.target().float_lanes();
  if (!innermost || count.upper_bound() < width) return false;
  Pipeline& pipeline = call.pipeline();
  const Tensor x = call.operand(0);
  const auto element = [&](const Value& flat) {
    Indices at(shape.size(), 0);
    at[*innermost] = flat;
    return x(at);
  };

  const Dim vectors = floor_div(count, width);
  const Axis pieces{"piece", clamp(floor_div(count, kLeastInPiece), 1, kMostPieces)}, ends{"end", 2};
  const Axis lanes{"lane", width}, steps{"k", ceil_div(vectors, pieces.extent)};
  const Tensor in_lanes = pipeline.reduce(
      "lanes", DType::kI32, {pieces, ends, lanes}, {steps}, 0,
      [&](const Value& so_far, const Indices& at, const Indices& k) {
        const Value first = Halide::min(at[0] * pipeline.index(steps.extent), pipeline.index(vectors - steps.extent));
        return Halide::max(so_far, reach(element((first + k[0]) * static_cast<int>(width) + at[2]), at[1]));
      });
  const Tensor in_piece = pipeline.reduce("pieces", DType::kI32, {pieces, ends}, {lanes}, 0,
                                          [&](const Value& so_far, const Indices& at, const Indices& lane) {
                                            return Halide::max(so_far, in_lanes({at[0], at[1], lane[0]}));
                                          });
  const Tensor in_vectors = pipeline.reduce("most", DType::kI32, {ends}, {pieces}, 0,
                                            [&](const Value& so_far, const Indices& at, const Indices& piece) {
                                              return Halide::max(so_far, in_piece({piece[0], at[0]}));
                                            });
  const Tensor in_rest =
      pipeline.reduce("rest", DType::kI32, {ends}, {{"k", floor_mod(count, width)}}, 0,
                      [&](const Value& so_far, const Indices& at, const Indices& k) {
                        return Halide::max(so_far, reach(element(pipeline.index(vectors * width) + k[0]), at[0]));
                      });
  const auto most = [&](int end) { return Halide::max(in_vectors({end}), in_rest({end})); };
  call.tiled_output({{"number", 2}},
                    [&](const Indices& at) { return Write{.at = at, .value = grid_element(at[0], most(0), most(1))}; });

  Schedule& schedule = call.schedule();
  Stage piece = schedule.stage("pieces");
  piece.reorder({"piece", "end", "lane"}).unroll({"end"}).vectorize_reduction("lane");
  if (!pieces.extent.is(1)) piece.parallel("piece");
  Stage partial = schedule.stage("lanes");
  partial.compute_tile_at(piece, "piece", 1).reorder({"k", "end", "lane"}).unroll({"end"}).vectorize("lane");
  partial.initial().unroll({"end"}).vectorize("lane");
  schedule.stage("out").unroll({"number"});
  return true;
}

KILN_COMPUTE("quantization_grid", quantization_grid);
KILN_VARIANT("quantization_grid", "grid_in_vectors", 10, grid_in_vectors);

}  // namespace
}  // namespace kiln::topi::int8
