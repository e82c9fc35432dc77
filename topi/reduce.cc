#include "ir/ops/reduce.h"

#include "ir/ops/cumulate.h"
#include "topi/accumulator.h"
#include "topi/arithmetic.h"
#include "topi/compute.h"
#include "topi/reducer.h"

namespace kiln::topi {
namespace {

DType accumulator_type(DType dtype, Reducer reducer) {
  // The sum of narrow integers would wrap before it is divided.
  if (is_integer(dtype) && reducer == Reducer::kMean) return is_signed_integer(dtype) ? DType::kI64 : DType::kU64;
  return dtype;
}

Tensor reduce_terms(const Compute& c, const Tensor& x) {
  const auto& attrs = c.attrs<ReduceAttrs>();
  std::vector<int> axes;
  Shape extents;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (attrs.reduced[axis].is(0)) continue;
    axes.push_back(axis);
    extents.push_back(select(attrs.reduced[axis], x.dim(axis), 1));
  }
  if (axes.empty()) return x;

  const bool is_mean = attrs.reducer == Reducer::kMean;
  const DType total_dtype = accumulator_type(x.dtype(), attrs.reducer);
  const Halide::Type total_type = halide_type(total_dtype);
  const auto step = [=, &attrs](const Value& so_far, Indices at, const Indices& offset) {
    for (size_t k = 0; k < axes.size(); ++k)
      at[axes[k]] = attrs.reduced[axes[k]].is_static() ? offset[k] : at[axes[k]] + offset[k];
    return combine(attrs.reducer, so_far, Halide::cast(total_type, x(at)));
  };
  const Tensor total = c.pipeline().reduce("sum", total_dtype, numbered_axes("i", c.result_type().shape),
                                           numbered_axes("r", extents), identity(attrs.reducer, total_type), step);
  return c.result([=](const Indices& at) {
    const Value value = is_mean ? divide(total(at), Halide::cast(total_type, c.index(volume(extents)))) : total(at);
    return Halide::cast(halide_type(x.dtype()), value);
  });
}

Tensor reduce(const Compute& c) { return reduce_terms(c, c.input(0)); }
KILN_COMPUTE("reduce", reduce);

Tensor variance(const Compute& c) {
  return reduce_terms(c, {c.input(0).type(), [x = c.input(0), mean = c.input(1)](const Indices& at) {
                            const Value deviation = x(at) - broadcast_read(mean, at);
                            return deviation * deviation;
                          }});
}
KILN_COMPUTE("variance", variance);

Tensor cumulate(const Compute& c) {
  const auto& attrs = c.attrs<CumulateAttrs>();
  Shape domain = c.input(0).shape();
  domain[attrs.axis] = max(domain[attrs.axis] - 1, 0);
  const auto step = [&attrs](const Tensor& self, const Indices& previous) -> Write {
    Indices at = previous;
    at[attrs.axis] += 1;
    return {at, combine(attrs.reducer, self(previous), self(at))};
  };
  const Tensor& x = c.input(0);
  Axes loops = numbered_axes("r", domain);
  loops[attrs.axis].is_ordered = true;
  const Tensor running = c.pipeline().scatter("running", accumulator_for(x, x.dim(attrs.axis)), loops, step);
  return converted(running, x.dtype());
}
KILN_COMPUTE("cumulate", cumulate);

}  // namespace
}  // namespace kiln::topi
