#include "ir/ops/reduce.h"
#include "topi/border.h"
#include "topi/compute.h"
#include "topi/math.h"

namespace kiln::topi {
namespace {

template <typename Items>
Items without(Items items, int axis) {
  items.erase(items.begin() + axis);
  return items;
}

Indices with(Indices row, int axis, const Value& index) {
  row.insert(row.begin() + axis, index);
  return row;
}

/// A stage with one value for each row of `x` along `axis`.
Tensor reduce_rows(const Compute& c, const std::string& name, int axis, const Value& initial,
                   const std::function<Value(const Value& so_far, const Value& element, const Indices& row)>& step) {
  const Tensor x = c.input(0);
  return c.pipeline().reduce(name, x.dtype(), without(numbered_axes("d", x.shape()), axis), {{"k", x.dim(axis)}},
                             initial, [=](const Value& so_far, const Indices& row, const Indices& k) {
                               return step(so_far, x(with(row, axis, k[0])), row);
                             });
}

Tensor softmax(const Compute& c) {
  const Tensor x = c.input(0);
  const SoftmaxAttrs attrs = c.attrs<SoftmaxAttrs>();
  const Tensor peak =
      reduce_rows(c, "peak", attrs.axis, halide_type(x.dtype()).min(),
                  [](const Value& so_far, const Value& element, const Indices&) { return maximum(so_far, element); });
  const Tensor sum = reduce_rows(c, "sum", attrs.axis, zero_of(x.dtype()),
                                 [=](const Value& so_far, const Value& element, const Indices& row) {
                                   return so_far + exp_of_nonpositive(element - peak(row), /*flushes=*/true);
                                 });
  return c.result([=](const Indices& at) {
    const Indices row = without(at, attrs.axis);
    const Value shifted = x(at) - peak(row);
    return attrs.logarithm ? shifted - libm("log", {sum(row)}) : exp_of_nonpositive(shifted, attrs.flushes) / sum(row);
  });
}

// The variance is taken about the mean, in a second pass: E[x^2] - E[x]^2 cancels badly when the mean is large.
// Both stages hold sums, which their readers divide by the count.
Tensor normalize(const Compute& c) {
  const Tensor x = c.input(0);
  const int axis = x.rank() - 1;
  const Value zero = zero_of(x.dtype());
  const Value count = Halide::cast(zero.type(), c.index(x.dim(axis)));
  const Value epsilon = constant_like(zero, c.attrs<NormalizeAttrs>().epsilon);
  const Tensor total =
      reduce_rows(c, "mean", axis, zero,
                  [](const Value& so_far, const Value& element, const Indices&) { return so_far + element; });
  const Tensor squares =
      reduce_rows(c, "variance", axis, zero, [=](const Value& so_far, const Value& element, const Indices& row) {
        const Value deviation = element - total(row) / count;
        return so_far + deviation * deviation;
      });
  return c.result([=](const Indices& at) {
    const Indices row = without(at, axis);
    return (x(at) - total(row) / count) * (1 / Halide::sqrt(squares(row) / count + epsilon));
  });
}

Tensor normalize_rms(const Compute& c) {
  const Tensor x = c.input(0);
  const int axis = x.rank() - 1;
  const Value zero = zero_of(x.dtype());
  const Value count = Halide::cast(zero.type(), c.index(x.dim(axis)));
  const Value epsilon = constant_like(zero, c.attrs<NormalizeAttrs>().epsilon);
  const Tensor squares =
      reduce_rows(c, "squares", axis, zero,
                  [](const Value& so_far, const Value& element, const Indices&) { return so_far + element * element; });
  return c.result(
      [=](const Indices& at) { return x(at) * (1 / Halide::sqrt(squares(without(at, axis)) / count + epsilon)); });
}

KILN_COMPUTE("softmax", softmax);
KILN_COMPUTE("normalize", normalize);
KILN_COMPUTE("normalize_rms", normalize_rms);

}  // namespace
}  // namespace kiln::topi
