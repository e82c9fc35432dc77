// Operators that combine or rank the elements along an axis.
#include <algorithm>

#include "frontends/tflite/converter.h"
#include "ir/compose/normalization.h"
#include "ir/ops/checks.h"
#include "ir/ops/cumulate.h"
#include "ir/ops/movement.h"
#include "ir/ops/selection.h"
#include "ir/ops/sizes.h"

namespace kiln::tflite_frontend {
namespace {

Expr without_axes(Builder& b, const Expr& x, const Ints& axes) {
  Shape kept;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) kept.push_back(x.dim(axis));
  }
  return op::reshape(b, x, kept);
}

template <Reducer kReducer>
Expr convert_reduce(const Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  Ints axes = node.integers(1);
  for (int64_t& axis : axes) axis = checked_axis(axis, x.rank());
  const Expr y = axes.empty() ? x : op::reduce(b, x, kReducer, axes);
  return node.options<fb::ReducerOptions>().keep_dims() ? y : without_axes(b, y, axes);
}

/// The first position of the extreme.
template <Reducer kExtreme>
Expr convert_arg_extreme(const Node& node) {
  Builder& b = node.builder();
  const Elementwise x = node.operand(0);
  const int axis = checked_axis(node.integers(1, 1)[0], x->rank());
  Shape along(x->rank(), 1);
  along[axis] = x->dim(axis);
  const Elementwise positions(b, op::reshape(b, op::iota(b, x->dim(axis)), along));
  Elementwise is_extreme = x.apply("equal", op::reduce(b, x, kExtreme, {axis}));
  if (is_float(x->dtype())) is_extreme = is_extreme.apply("or", x.apply("is_nan"));
  const Expr candidates = positions.when(is_extreme, b.from_dims({x->dim(axis) - 1}, {}));
  return without_axes(b, op::reduce(b, candidates, Reducer::kMin, {axis}), {axis});
}

Expr convert_softmax(const Node& node) {
  Elementwise x = node.operand(0);
  SoftmaxAttrs attrs;
  attrs.axis = checked_axis(-1, x->rank());
  attrs.logarithm = node.type() == "LOG_SOFTMAX";
  if (const float beta = node.options<fb::SoftmaxOptions>().beta(); !attrs.logarithm && beta != 1) x = x * beta;
  return node.builder().call("softmax", {x}, attrs);
}

Expr convert_l2_normalization(const Node& node) {
  constexpr double kLeastNorm = 1e-6;
  Builder& b = node.builder();
  const Elementwise x = node.operand(0);
  const Elementwise squares(b, op::reduce(b, x * x, Reducer::kSum, {checked_axis(-1, x->rank())}));
  return x / squares.apply("sqrt").apply("max", kLeastNorm);
}

Expr convert_local_response(const Node& node) {
  const auto& options = node.options<fb::LocalResponseNormalizationOptions>();
  const Expr x = node.floats(0, 4, "the input");
  if (options.radius() < 0) throw error("the radius is {}", options.radius()).help("give one that is not negative");
  // TFLite sums the squares, where the IR takes their mean.
  const int64_t size = 2 * std::min<int64_t>(options.radius(), x.dim(3).upper_bound()) + 1;
  return compose::normalize_locally(
      node.builder(), x, {size, options.alpha() * static_cast<double>(size), options.beta(), options.bias()});
}

Expr convert_cumsum(const Node& node) {
  Builder& b = node.builder();
  const auto& options = node.options<fb::CumsumOptions>();
  Expr x = node.input(0);
  CumulateAttrs attrs;
  attrs.axis = checked_axis(node.integers(1, 1)[0], x.rank());
  const Dim size = x.dim(attrs.axis);
  const auto oriented = [&](const Expr& y) {
    return options.reverse() ? op::slice_axis(b, y, attrs.axis, size - 1, size, -1) : y;
  };
  x = oriented(x);
  if (options.exclusive()) {
    Shape before(x.rank());
    before[attrs.axis] = 1;
    x = op::slice_axis(b, op::pad(b, x, before, Shape(x.rank()), Expr::scalar(x.dtype(), 0)), attrs.axis, 0, size);
  }
  return oriented(b.call("cumulate", {x}, attrs));
}

std::vector<Expr> convert_top_k(const Node& node) {
  const Expr x = node.input(0);
  TopKAttrs attrs;
  attrs.axis = checked_axis(-1, x.rank());
  attrs.k = checked_size(node.builder(), node.dims(1, 1)[0], "k");
  return node.builder().call_multi("top_k", {x}, attrs);
}

Expr convert_where(const Node& node) {
  Builder& b = node.builder();
  return op::transpose(b, b.call("nonzero", {op::cast(b, node.stored(0), DType::kBool)}), {1, 0});
}

KILN_TFLITE_CONVERTER("MEAN", convert_reduce<Reducer::kMean>);
KILN_TFLITE_CONVERTER("SUM", convert_reduce<Reducer::kSum>);
KILN_TFLITE_CONVERTER("REDUCE_PROD", convert_reduce<Reducer::kProduct>);
KILN_TFLITE_CONVERTER("REDUCE_MAX", convert_reduce<Reducer::kMax>);
KILN_TFLITE_CONVERTER("REDUCE_MIN", convert_reduce<Reducer::kMin>);
KILN_TFLITE_CONVERTER("REDUCE_ANY", convert_reduce<Reducer::kMax>);
KILN_TFLITE_CONVERTER("REDUCE_ALL", convert_reduce<Reducer::kMin>);
KILN_TFLITE_CONVERTER("ARG_MAX", convert_arg_extreme<Reducer::kMax>);
KILN_TFLITE_CONVERTER("ARG_MIN", convert_arg_extreme<Reducer::kMin>);
KILN_TFLITE_CONVERTER("SOFTMAX", convert_softmax);
KILN_TFLITE_CONVERTER("LOG_SOFTMAX", convert_softmax);
KILN_TFLITE_CONVERTER("L2_NORMALIZATION", convert_l2_normalization);
KILN_TFLITE_CONVERTER("LOCAL_RESPONSE_NORMALIZATION", convert_local_response);
KILN_TFLITE_CONVERTER("CUMSUM", convert_cumsum);
KILN_TFLITE_CONVERTER("TOPK_V2", convert_top_k);
KILN_TFLITE_CONVERTER("WHERE", convert_where);

}  // namespace
}  // namespace kiln::tflite_frontend
