// Operators that reduce along the last axis: softmax, normalize and reduce. Each row is finished while it is in cache,
// and is summed in several vectors of partial results.
#include <algorithm>
#include <limits>

#include "ir/ops/reduce.h"
#include "topi/cpu/threads.h"
#include "topi/cpu/tile.h"
#include "topi/math.h"

namespace kiln::topi {
namespace {

using Combine = std::function<Value(const Value&, const Value&)>;
using Element = std::function<Value(const Value& row, const Value& column)>;

Value plus(const Value& a, const Value& b) { return a + b; }

class RowKernel {
 public:
  explicit RowKernel(FusedCall& call)
      : call_(call),
        pipeline_(call.pipeline()),
        input_(call.operand(0)),
        outer_(input_.shape().begin(), input_.shape().end() - 1),
        rows_{"row", volume(outer_)},
        length_(input_.dim(-1)),
        lanes_(call.target().float_lanes()) {}

  [[nodiscard]] Value length() const { return Halide::cast<float>(pipeline_.index(length_)); }
  [[nodiscard]] Value input(const Value& row, const Value& column) const {
    const bool merges = evenly_spaced(input_.shape(), call_.operand_strides(0), 0, input_.rank() - 2);
    return input_(position(row, column, merges));
  }

  /// One value for each row: its elements combined, then finished.
  Tensor fold(const std::string& name, float identity, const Combine& combine, const Element& element,
              const std::function<Value(const Value&)>& finish) {
    const auto width = static_cast<int>(lanes_ * (length_.value_or(0) >= 8 * lanes_ ? 4 : 1));
    const Tensor partial =
        pipeline_.reduce(name + "_lanes", DType::kF32, {rows_, {"lane", width}}, {{"k", floor_div(length_, width)}},
                         identity, [&](const Value& so_far, const Indices& at, const Indices& step) {
                           return combine(so_far, element(at[0], step[0] * width + at[1]));
                         });
    const Tensor narrow =
        pipeline_.map(name + "_vector", DType::kF32, {rows_, {"lane", lanes_}}, [&](const Indices& at) {
          return tree(width / lanes_, combine,
                      [&](int i) { return partial({at[0], at[1] + i * static_cast<int>(lanes_)}); });
        });
    const Dim left_over = floor_mod(length_, width);
    const Tensor rest =
        pipeline_.reduce(name + "_rest", DType::kF32, {rows_}, {{"k", left_over}}, identity,
                         [&](const Value& so_far, const Indices& at, const Indices& step) {
                           return combine(so_far, element(at[0], pipeline_.index(length_ - left_over) + step[0]));
                         });
    folds_.push_back(name);
    return pipeline_.map(name, DType::kF32, {rows_}, [&](const Indices& at) {
      return finish(combine(rest(at), tree(lanes_, combine, [&](int i) { return narrow({at[0], i}); })));
    });
  }

  /// Keeps a row of values that more than one stage reads.
  Tensor keep(const Element& element) {
    keeps_ = true;
    return pipeline_.map("kept", DType::kF32, {rows_, {"column", length_}},
                         [&](const Indices& at) { return element(at[0], at[1]); });
  }

  /// Defines the output, whose rows have `length` elements, and schedules everything.
  void finish(const Dim& length, const Element& element) {
    const bool merges = call_.axes_merge(0, input_.rank() - 2);
    const int64_t width = std::min(length.value_or(lanes_), lanes_);
    const bool fits = length.lower_bound() >= width;
    call_.tiled_output({rows_, {"vector", ceil_div(length, width)}, {"lane", width}}, [&](const Indices& at) {
      const Value column =
          fits ? row_of(pipeline_, at[1], at[2], width, length) : at[1] * static_cast<int>(width) + at[2];
      return Write{.at = position(at[0], column, merges),
                   .value = element(at[0], column),
                   .condition = fits ? Value() : column < pipeline_.index(length)};
    });

    Schedule& schedule = call_.schedule();
    Stage out = schedule.stage("out");
    out.vectorize("lane");
    const std::string row = parallelize(out, {rows_}, work_knob(schedule, volume(input_.shape())));
    for (const std::string& name : folds_) {
      Stage partial = schedule.stage(name + "_lanes");
      partial.compute_tile_at(out, row, 1).reorder({"k", "lane"}).vectorize("lane").initial().vectorize("lane");
      schedule.stage(name + "_vector").compute_tile_at(out, row, 1).vectorize("lane");
      schedule.stage(name + "_rest").compute_tile_at(out, row, 1);
      schedule.stage(name).compute_tile_at(out, row, 1);
    }
    if (!keeps_) return;
    Stage kept = schedule.stage("kept");
    const int64_t wide = length_.value_or(8 * lanes_) >= 8 * lanes_ ? 4 * lanes_ : width;
    kept.compute_tile_at(out, row, 1)
        .split("column", "vector", "lane", wide, safe_tail(length_, wide, true))
        .vectorize("lane");
  }

 private:
  [[nodiscard]] Indices position(const Value& row, const Value& column, bool merges) const {
    Indices at = merged_position(pipeline_, outer_, row, merges);
    at.push_back(column);
    return at;
  }

  /// `count` is a power of two.
  static Value tree(int64_t count, const Combine& combine, const std::function<Value(int)>& leaf) {
    std::vector<Value> values;
    values.reserve(count);
    for (int i = 0; i < count; ++i) values.push_back(leaf(i));
    for (int64_t half = count / 2; half > 0; half /= 2) {
      for (int64_t i = 0; i < half; ++i) values[i] = combine(values[i], values[i + half]);
    }
    return values[0];
  }

  FusedCall& call_;
  Pipeline& pipeline_;
  Tensor input_;
  Shape outer_;
  Axis rows_;
  Dim length_;
  int64_t lanes_;
  Names folds_;
  bool keeps_ = false;
};

bool has_long_contiguous_rows(const FusedCall& call) {
  const Expr& input = call.head().args[0];
  const int lanes = call.target().float_lanes();
  return input.rank() > 0 && call.operand_strides(0).back().is(1) && input.dim(-1).value_or(lanes) >= lanes;
}

Value unchanged(const Value& value) { return value; }

bool softmax_rows(FusedCall& call) {
  const auto& attrs = call.head().attrs.as<SoftmaxAttrs>();
  if (attrs.axis != call.head().result().rank() - 1 || !has_long_contiguous_rows(call)) return false;
  RowKernel kernel(call);
  const Element x = [&](const Value& row, const Value& column) { return kernel.input(row, column); };
  // This maximum may drop a NaN, which still reaches every result through the sum.
  const Combine larger = [](const Value& a, const Value& b) { return Halide::select(b < a, a, b); };
  const Tensor peak = kernel.fold("peak", -std::numeric_limits<float>::infinity(), larger, x, unchanged);
  const Tensor kept = kernel.keep([&](const Value& row, const Value& column) {
    return exp_of_nonpositive(x(row, column) - peak({row}), attrs.flushes || attrs.logarithm);
  });
  const Tensor scale = kernel.fold(
      "scale", 0, plus, [&](const Value& row, const Value& column) { return kept({row, column}); },
      [&](const Value& sum) { return attrs.logarithm ? libm("log", {sum}) : 1.0F / sum; });
  kernel.finish(call.head().result().dim(-1), [&](const Value& row, const Value& column) {
    return attrs.logarithm ? (x(row, column) - peak({row})) - scale({row}) : kept({row, column}) * scale({row});
  });
  return true;
}

bool normalize_rows(FusedCall& call) {
  if (!has_long_contiguous_rows(call)) return false;
  RowKernel kernel(call);
  const float epsilon = call.head().attrs.as<NormalizeAttrs>().epsilon;
  const Element x = [&](const Value& row, const Value& column) { return kernel.input(row, column); };
  Element centred = x;
  if (call.head().is("normalize")) {
    const Tensor mean = kernel.fold("mean", 0, plus, x, [&](const Value& sum) { return sum / kernel.length(); });
    centred = [&x, mean](const Value& row, const Value& column) { return x(row, column) - mean({row}); };
  }
  const Tensor scale = kernel.fold(
      "scale", 0, plus,
      [&](const Value& row, const Value& column) { return centred(row, column) * centred(row, column); },
      [&](const Value& sum) { return 1.0F / Halide::sqrt(sum / kernel.length() + epsilon); });
  kernel.finish(call.head().result().dim(-1),
                [&](const Value& row, const Value& column) { return centred(row, column) * scale({row}); });
  return true;
}

bool reduce_rows(FusedCall& call) {
  const auto& attrs = call.head().attrs.as<ReduceAttrs>();
  if (!has_long_contiguous_rows(call) || !attrs.reduced.back().is(1)) return false;
  if (!std::all_of(attrs.reduced.begin(), attrs.reduced.end() - 1, [](const Dim& reduced) { return reduced.is(0); }))
    return false;
  // For rows of a fixed length, the automatic schedule is as fast for sums, and several times faster for maxima.
  if (call.head().args[0].dim(-1).is_static() && !call.is_named_by_trace()) return false;
  if (attrs.reducer == Reducer::kProduct || attrs.reducer == Reducer::kMin) return false;
  RowKernel kernel(call);
  const bool is_max = attrs.reducer == Reducer::kMax;
  const Tensor total = kernel.fold(
      "total", is_max ? -std::numeric_limits<float>::infinity() : 0, is_max ? maximum : plus,
      [&](const Value& row, const Value& column) { return kernel.input(row, column); },
      [&](const Value& sum) { return attrs.reducer == Reducer::kMean ? sum / kernel.length() : sum; });
  kernel.finish(1, [&](const Value& row, const Value&) { return total({row}); });
  return true;
}

KILN_VARIANT("softmax", "softmax_rows", 10, softmax_rows);
KILN_VARIANT("normalize", "normalize_rows", 10, normalize_rows);
KILN_VARIANT("normalize_rms", "normalize_rms_rows", 10, normalize_rows);
KILN_VARIANT("reduce", "reduce_rows", 10, reduce_rows);

}  // namespace
}  // namespace kiln::topi
