// Max pooling, one axis at a time: down the window's rows for a whole output row, then along its columns. A position in
// the padding is clamped to the image, where it only repeats an element of the same window.
#include "ir/ops/quantized.h"
#include "topi/cpu/threads.h"
#include "topi/cpu/tile.h"
#include "topi/cpu/window.h"
#include "topi/math.h"

namespace kiln::topi {
namespace {

constexpr int64_t kMostTaps = 16;

bool suits(const WindowAxis& axis) {
  const bool every_window_meets_the_image =
      axis.before.upper_bound() < axis.taps && axis.after.upper_bound() < axis.taps;
  return axis.dilation == 1 && axis.taps <= kMostTaps && every_window_meets_the_image;
}

Value largest(Pipeline& pipeline, const WindowAxis& axis, const Value& window,
              const std::function<Value(const Value&)>& element) {
  Value result;
  for (int tap = 0; tap < axis.taps; ++tap) {
    const Value position = axis.source(pipeline, window, tap);
    const Value next = element(axis.is_padded() ? axis.clamped(pipeline, position) : position);
    result = tap == 0 ? next : maximum(result, next);
  }
  return result;
}

bool max_pool(FusedCall& call) {
  const Binding& pool = call.head();
  const auto& attrs = pool.attrs.as<PoolAttrs>();
  const Shape& shape = pool.result().shape();
  const DType dtype = pool.result().dtype();
  if (dtype != DType::kF32 && !is_byte(dtype)) return false;
  if (attrs.pooling != Pooling::kMax || shape.size() != 4 || !shape[3].is_static()) return false;
  const auto axis = [&](int i) {
    return WindowAxis{pool.args[0].dim(i + 1), shape[i + 1],     attrs.before[i],   attrs.after[i],
                      attrs.window[i],         attrs.strides[i], attrs.dilations[i]};
  };
  const WindowAxis y = axis(0);
  const WindowAxis x = axis(1);
  if (!suits(y) || !suits(x)) return false;

  Pipeline& pipeline = call.pipeline();
  const Tensor input = call.operand(0);
  const int64_t lanes = std::min<int64_t>(call.target().vector_bytes() / byte_size(dtype), shape[3].value());
  const Axes domain{
      {"image", shape[0]}, {"y", shape[1]}, {"x", shape[2]}, {"vector", ceil_div(shape[3], lanes)}, {"lane", lanes}};
  const auto channel = [&](const Indices& at) { return row_of(pipeline, at[3], at[4], lanes, shape[3]); };
  Axes axes = domain;
  axes[2].extent = x.input;
  const Tensor columns = pipeline.map("columns", dtype, axes, [&](const Indices& at) {
    return largest(pipeline, y, at[1], [&](const Value& row) { return input({at[0], row, at[2], channel(at)}); });
  });
  call.tiled_output(domain, [&](const Indices& at) {
    return Write{.at = {at[0], at[1], at[2], channel(at)},
                 .value = largest(pipeline, x, at[2],
                                  [&](const Value& column) { return columns({at[0], at[1], column, at[3], at[4]}); })};
  });

  Stage out = call.schedule().stage("out");
  out.vectorize("lane");
  const std::string row =
      parallelize(out, {domain[0], domain[1]}, work_knob(call.schedule(), floor_div(volume(pool.args[0].shape()), 2)));
  call.schedule().stage("columns").compute_tile_at(out, row, 2).vectorize("lane");
  return true;
}

KILN_VARIANT("pool", "max_pool", 10, max_pool).of_any_type();

}  // namespace
}  // namespace kiln::topi
