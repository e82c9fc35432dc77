// The sums of rows of bytes, which a product needs where its weights have an offset.
#include <algorithm>
#include <numeric>

#include "ir/ops/reduce.h"
#include "topi/cpu/threads.h"
#include "topi/variant.h"

namespace kiln::topi::int8 {
namespace {

bool row_sums(FusedCall& call) {
  constexpr int64_t kFewestLanes = 8;
  const Shape& shape = call.head().args[0].shape();
  const Shape& reduced = call.head().attrs.as<ReduceAttrs>().reduced;
  if (shape.empty() || !shape.back().is_static() || !call.operand_strides(0).back().is(1)) return false;
  const int64_t length = shape.back().value();
  const int64_t lanes = std::gcd(length, call.target().float_lanes());
  const auto is_kept = [](const Dim& condition) { return condition.is(0); };
  if (is_kept(reduced.back()) || !std::all_of(reduced.begin(), reduced.end() - 1, is_kept)) return false;
  if (lanes < std::min<int64_t>(kFewestLanes, call.target().float_lanes())) return false;

  Pipeline& pipeline = call.pipeline();
  const Shape outer(shape.begin(), shape.end() - 1);
  const int last = static_cast<int>(outer.size()) - 1;
  const auto position = [&](const Value& row, const Value& column, bool merges) {
    Indices at = merged_position(pipeline, outer, row, merges);
    at.push_back(column);
    return at;
  };
  const Tensor x = call.operand(0);
  const bool x_merges = evenly_spaced(shape, call.operand_strides(0), 0, last);
  const Axis rows{"row", volume(outer)}, lane{"lane", lanes};
  const Tensor partial = pipeline.reduce(
      "lanes", DType::kI32, {rows, lane}, {{"k", length / lanes}}, 0,
      [&](const Value& so_far, const Indices& at, const Indices& k) {
        return so_far + Halide::cast<int32_t>(x(position(at[0], k[0] * static_cast<int>(lanes) + at[1], x_merges)));
      });
  const Tensor sum = pipeline.reduce(
      "sum", DType::kI32, {rows}, {lane}, 0,
      [&](const Value& so_far, const Indices& at, const Indices& k) { return so_far + partial({at[0], k[0]}); });
  const Value zeros = Halide::cast<int32_t>(call.operand(1)({})) * static_cast<int>(length);
  call.tiled_output({rows}, [&](const Indices& at) {
    return Write{.at = position(at[0], 0, call.axes_merge(0, last)), .value = sum(at) - zeros};
  });

  Schedule& schedule = call.schedule();
  Stage out = schedule.stage("out");
  const std::string row = parallelize(out, {rows}, floor_div(volume(shape), lanes));
  Stage in_lanes = schedule.stage("lanes");
  in_lanes.compute_tile_at(out, row, 1).reorder({"k", "lane"}).vectorize("lane").initial().vectorize("lane");
  schedule.stage("sum").compute_tile_at(out, row, 1).vectorize_reduction("lane");
  return true;
}

KILN_VARIANT("integer_sum", "integer_rows", 10, row_sums).of_any_type();

}  // namespace
}  // namespace kiln::topi::int8
