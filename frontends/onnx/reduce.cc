// Reductions, the positions of extremes, and running sums and products.
#include "ir/ops/reduce.h"

#include "frontends/onnx/axes.h"
#include "frontends/onnx/converter.h"
#include "ir/ops/cumulate.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

/// Reduces along the axes that a Reduce node names, and keeps the rank.
class Reduction {
 public:
  explicit Reduction(Node& node)
      : builder_(node.builder()),
        rank_(node.input(0).rank()),
        axes_(checked_axes(node, integer_list(node, "axes", 1), rank_)) {
    if (axes_.empty() && !node.flag("noop_with_empty_axes")) axes_ = to_shape(identity_permutation(rank_));
  }

  Elementwise operator()(Reducer reducer, const Expr& x) const {
    if (is_static(axes_)) return {builder_, op::reduce(builder_, x, reducer, to_ints(axes_))};
    ReduceAttrs attrs;
    attrs.reducer = reducer;
    attrs.reduced = axis_flags(axes_, rank_);
    return {builder_, builder_.call("reduce", {x}, attrs)};
  }
  [[nodiscard]] const std::vector<Dim>& axes() const { return axes_; }

 private:
  Builder& builder_;
  int rank_;
  std::vector<Dim> axes_;
};

using Formula = std::function<Elementwise(const Reduction& reduce, const Elementwise& x)>;

void declare_reduce(const std::string& op_type, const Formula& formula) {
  Converter::declare(op_type, [formula](Node& node) -> Expr {
    const Elementwise x(node.builder(), node.input(0));
    const Reduction reduction(node);
    const Elementwise y = formula(reduction, x).cast(x->dtype());
    if (node.flag("keepdims", true)) return y;
    return op::reshape(node.builder(), y, without_axes(x->shape(), reduction.axes()));
  });
}

Formula plain(Reducer reducer) {
  return [reducer](const Reduction& reduce, const Elementwise& x) { return reduce(reducer, x); };
}

Elementwise as_float(const Elementwise& x) { return is_integer(x->dtype()) ? x.cast(DType::kF64) : x; }
Elementwise sum_of_squares(const Reduction& reduce, const Elementwise& x) { return reduce(Reducer::kSum, x * x); }

Elementwise log_sum_exp(const Reduction& reduce, const Elementwise& given) {
  // Shifting by the maximum keeps exp from overflowing. An infinite shift would give NaN.
  const Elementwise x = as_float(given);
  const Elementwise greatest = reduce(Reducer::kMax, x);
  const Elementwise shift = x.number(0).when(greatest.apply("is_inf"), greatest);
  return reduce(Reducer::kSum, (x - shift).apply("exp")).apply("log") + shift;
}

bool declare_reductions() {
  declare_reduce("ReduceSum", plain(Reducer::kSum));
  declare_reduce("ReduceMean", plain(Reducer::kMean));
  declare_reduce("ReduceMax", plain(Reducer::kMax));
  declare_reduce("ReduceMin", plain(Reducer::kMin));
  declare_reduce("ReduceProd", plain(Reducer::kProduct));
  declare_reduce("ReduceSumSquare", sum_of_squares);
  declare_reduce("ReduceLogSumExp", log_sum_exp);
  declare_reduce("ReduceL1",
                 [](const Reduction& reduce, const Elementwise& x) { return reduce(Reducer::kSum, x.apply("abs")); });
  declare_reduce("ReduceL2", [](const Reduction& reduce, const Elementwise& x) {
    return sum_of_squares(reduce, as_float(x)).apply("sqrt");
  });
  declare_reduce("ReduceLogSum", [](const Reduction& reduce, const Elementwise& x) {
    return reduce(Reducer::kSum, as_float(x)).apply("log");
  });
  return true;
}
[[maybe_unused]] const bool kDeclared = declare_reductions();

/// The first or last position of the extreme along `axis`, which keeps size 1. NaN is the extreme, as in numpy.
Expr extreme_position(Builder& b, const Elementwise& x, int axis, Reducer extreme, bool last) {
  Elementwise is_extreme = x.apply("equal", op::reduce(b, x, extreme, {axis}));
  if (is_float(x->dtype())) is_extreme = is_extreme.apply("or", x.apply("is_nan"));
  const Expr never_chosen = b.from_dims({last ? 0 : x->dim(axis) - 1}, {});
  const Elementwise candidates = positions_along(b, x, axis).when(is_extreme, never_chosen);
  return op::reduce(b, candidates, last ? Reducer::kMax : Reducer::kMin, {axis});
}

Expr convert_arg_extreme(Node& node, Reducer extreme) {
  Builder& b = node.builder();
  const Elementwise x(b, node.input(0));
  const int axis = node.axis(node.integer("axis", 0), x->rank());
  const Shape others = without_axes(x->shape(), {axis});
  b.require(either(less(0, x->dim(axis)), equal(volume(others), 0)), "axis {} is empty, so it has no extreme", {axis},
            "give an input with at least one element on that axis");
  const Expr position = extreme_position(b, x, axis, extreme, node.flag("select_last_index"));
  return node.flag("keepdims", true) ? position : op::reshape(b, position, others);
}

Expr convert_arg_max(Node& node) { return convert_arg_extreme(node, Reducer::kMax); }
KILN_ONNX_CONVERTER("ArgMax", convert_arg_max);

Expr convert_arg_min(Node& node) { return convert_arg_extreme(node, Reducer::kMin); }
KILN_ONNX_CONVERTER("ArgMin", convert_arg_min);

Expr convert_hardmax(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  // Before opset 13, all the axes from `axis` on count as one.
  const bool flattens = node.opset() < 13;
  const int axis = node.axis(node.integer("axis", flattens ? 1 : -1), x.rank());
  const Shape flat = joined(axes_between(x.shape(), 0, axis), {volume(axes_between(x.shape(), axis, x.rank()))});
  const Elementwise rows(b, flattens ? op::reshape(b, x, flat) : x);
  const Expr winner = extreme_position(b, rows, axis, Reducer::kMax, false);
  return op::reshape(b, positions_along(b, rows, axis).apply("equal", winner).cast(x.dtype()), x.shape());
}
KILN_ONNX_CONVERTER("Hardmax", convert_hardmax);

/// `x` as [outer, the axis, inner], for an axis that may be known only at run time.
Expr around_axis(Builder& b, const Expr& x, const Dim& axis) {
  Shape shape = {1, 1, 1};
  for (int k = 0; k < x.rank(); ++k) {
    const Shape for_k = {volume(axes_between(x.shape(), 0, k)), x.dim(k),
                         volume(axes_between(x.shape(), k + 1, x.rank()))};
    for (size_t part = 0; part < shape.size(); ++part) shape[part] = select(equal(axis, k), for_k[part], shape[part]);
  }
  return op::reshape(b, x, std::move(shape));
}

Expr convert_cumulate(Node& node, Reducer reducer) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  Expr y = around_axis(b, x, checked_axes(node, {single_integer(node, 1, "axis")}, x.rank()).front());
  const Dim length = y.dim(1);
  const auto oriented = [&](const Expr& rows) {
    return node.flag("reverse") ? op::slice_axis(b, rows, 1, length - 1, length, -1) : rows;
  };
  y = oriented(y);
  if (node.flag("exclusive"))
    y = op::pad(b, y, {0, 1, 0}, {0, -1, 0}, Elementwise(b, y).number(reducer == Reducer::kProduct ? 1 : 0));
  CumulateAttrs attrs;
  attrs.reducer = reducer;
  attrs.axis = 1;
  return op::reshape(b, oriented(b.call("cumulate", {y}, attrs)), x.shape());
}

Expr convert_cum_sum(Node& node) { return convert_cumulate(node, Reducer::kSum); }
KILN_ONNX_CONVERTER("CumSum", convert_cum_sum).since(11);

Expr convert_cum_prod(Node& node) { return convert_cumulate(node, Reducer::kProduct); }
KILN_ONNX_CONVERTER("CumProd", convert_cum_prod).since(26);

}  // namespace
}  // namespace kiln::onnx_frontend
