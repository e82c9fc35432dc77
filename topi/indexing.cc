#include "ir/ops/indexing.h"

#include "ir/ops/movement.h"
#include "topi/accumulator.h"
#include "topi/arithmetic.h"
#include "topi/clamp.h"
#include "topi/compute.h"

namespace kiln::topi {
namespace {

/// An index that is data, as a position that is safe to read on that axis of operand 0.
Value position(const Compute& c, const Value& index, int axis) {
  const Value narrow = Halide::reinterpret(Halide::Int(32), Halide::cast<uint32_t>(index));
  const Value counted = narrow + select(narrow < 0, c.index(c.input(0).dim(axis)), 0);
  return clamp_to_axis(c, counted, c.input(0), axis);
}

Tensor gather(const Compute& c) {
  return c.result([c](Indices at) {
    const int axis = c.attrs<AxisAttrs>().axis;
    const auto begin = at.begin() + axis;
    const auto end = begin + c.input(1).rank();
    const Value index = c.input(1)(Indices(begin, end));
    at.insert(at.erase(begin, end), position(c, index, axis));
    return c.input(0)(at);
  });
}
KILN_COMPUTE("gather", gather);

/// The element of operand 0 that the index at `at` addresses.
Indices addressed_element(const Compute& c, const Indices& at, int axis) {
  Indices element = at;
  element[axis] = position(c, c.input(1)(at), axis);
  return element;
}

/// The element of operand 0 for `at`, which picks a row of coordinates and then a position in the slice they address.
Indices addressed_in_slice(const Compute& c, const Indices& at, int batch_axes) {
  const Tensor& indices = c.input(1);
  const auto slice_begin = at.begin() + indices.rank() - 1;
  Indices row(at.begin(), slice_begin);
  row.emplace_back();
  Indices element(at.begin(), at.begin() + batch_axes);
  for (int k = 0; k < indices.dim(-1).value(); ++k) {
    row.back() = k;
    element.push_back(position(c, indices(row), batch_axes + k));
  }
  element.insert(element.end(), slice_begin, at.end());
  return element;
}

using Addressing = Indices (*)(const Compute&, const Indices&, int);

Tensor gather_by(const Compute& c, Addressing addressed) {
  return c.result([=](const Indices& at) { return c.input(0)(addressed(c, at, c.attrs<AxisAttrs>().axis)); });
}

Value combine(Combiner combiner, const Value& old, const Value& update) {
  if (combiner == Combiner::kAdd) return add(old, update);
  if (combiner == Combiner::kMul) return multiply(old, update);
  return combiner == Combiner::kMax ? greater_of(old, update) : lesser_of(old, update);
}

Tensor scatter_by(const Compute& c, Addressing addressed, int axis) {
  const Combiner combiner = c.attrs<ScatterAttrs>().combiner;
  const Tensor data = combiner == Combiner::kAdd ? accumulator_for(c.input(0), volume(c.input(2).shape())) : c.input(0);
  const Tensor updates = converted(c.input(2), data.dtype());
  const auto write = [=](const Tensor& self, const Indices& step) -> Write {
    const Indices at = addressed(c, step, axis);
    return {at, combiner == Combiner::kReplace ? updates(step) : combine(combiner, self(at), updates(step))};
  };
  return converted(c.pipeline().scatter("scattered", data, numbered_axes("r", updates.shape()), write),
                   c.input(0).dtype());
}

Tensor gather_elements(const Compute& c) { return gather_by(c, addressed_element); }
KILN_COMPUTE("gather_elements", gather_elements);

Tensor gather_nd(const Compute& c) { return gather_by(c, addressed_in_slice); }
KILN_COMPUTE("gather_nd", gather_nd);

Tensor scatter_elements(const Compute& c) { return scatter_by(c, addressed_element, c.attrs<ScatterAttrs>().axis); }
KILN_COMPUTE("scatter_elements", scatter_elements);

Tensor scatter_nd(const Compute& c) { return scatter_by(c, addressed_in_slice, 0); }
KILN_COMPUTE("scatter_nd", scatter_nd);

}  // namespace
}  // namespace kiln::topi
