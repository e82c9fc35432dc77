#include "topi/narrow/rounded_input.h"

#include "topi/narrow/compute.h"

namespace kiln::topi::narrow {
namespace {

using Combine = Value (*)(const Value&, const Value&);

Value larger(const Value& a, const Value& b) { return Halide::max(a, b); }
Value plus(const Value& a, const Value& b) { return a + b; }

/// `count` is a power of two.
Value tree(int first, int count, Combine combine, const std::function<Value(int)>& leaf) {
  if (count == 1) return leaf(first);
  return combine(tree(first, count / 2, combine, leaf), tree(first + count / 2, count / 2, combine, leaf));
}

}  // namespace

RoundedInput::RoundedInput(FusedCall& call, const Layout& layout, const Dim& rows,
                           const std::function<Value(const Value&, const Value&)>& input) {
  Pipeline& pipeline = call.pipeline();
  const int span = layout.input_words_in_group(), bits = layout.factor_bits, members = 32 / bits;
  const Axis row{"row", rows}, block{"block", layout.blocks}, group{"group", layout.groups()}, lane{"lane", span};
  const auto block_of = [&](const Value& group_index) { return layout.block_of(group_index * layout.group); };

  const Tensor peak_lanes =
      pipeline.reduce("peak_lanes", DType::kI32, {row, block, lane}, {{"k", layout.padded_block / span}}, 0,
                      [&](const Value& so_far, const Indices& at, const Indices& k) {
                        const Value position = at[1] * layout.padded_block + k[0] * span + at[2];
                        return larger(so_far, magnitude_bits(input(at[0], position)));
                      });
  const Tensor peak = pipeline.map("peak", DType::kI32, {row, block}, [&](const Indices& at) {
    return tree(0, span, larger, [&](int i) { return peak_lanes({at[0], at[1], i}); });
  });
  words = pipeline.map("rounded", DType::kU32, {row, group, lane}, [&](const Indices& at) {
    const Value factor = steps_in_one(peak({at[0], block_of(at[1])}));
    Value word = Halide::cast<uint32_t>(0);
    for (int i = 0; i < members; ++i) {
      const Value steps = whole_steps(input(at[0], at[1] * layout.group + i * span + at[2]), factor);
      word = word | (Halide::cast<uint32_t>(steps) & ((1 << bits) - 1)) << (bits * i);
    }
    return word;
  });
  const Tensor total_lanes = pipeline.map("total_lanes", DType::kI32, {row, group, lane}, [&](const Indices& at) {
    return tree(0, members, plus,
                [&](int i) { return Halide::reinterpret<int32_t>(words(at) << (bits * i)) >> (32 - bits); });
  });
  summaries = pipeline.map("summaries", DType::kF32, {row, group, {"part", 2}}, [&](const Indices& at) {
    const Value total = tree(0, span, plus, [&](int i) { return total_lanes({at[0], at[1], i}); });
    return Halide::select(at[2] == 0, step_for(peak({at[0], block_of(at[1])})), Halide::cast<float>(total));
  });

  Schedule& schedule = call.schedule();
  Stage peaks = schedule.stage("peak"), rounded = schedule.stage("rounded"), summary = schedule.stage("summaries");
  Stage lanes = schedule.stage("peak_lanes");
  lanes.compute_tile_at(peaks, "block", 2).reorder({"k", "lane"}).vectorize("lane").initial().vectorize("lane");
  rounded.vectorize("lane");
  summary.unroll({"part"});
  schedule.stage("total_lanes").compute_tile_at(summary, "group", 2).vectorize("lane");
  constexpr int64_t kRowsInTask = 16;
  if (rows.upper_bound() <= kRowsInTask) return;
  for (Stage* stage : {&peaks, &rounded, &summary})
    stage->split("row", "rows", "row_of_task", kRowsInTask, safe_tail(rows, kRowsInTask, false)).parallel("rows");
}

}  // namespace kiln::topi::narrow
