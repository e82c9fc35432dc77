#include "ir/ops/movement.h"

#include "ir/ops/sizes.h"
#include "topi/clamp.h"
#include "topi/compute.h"

namespace kiln::topi {
namespace {

using Halide::Internal::make_zero;

/// Reads `x` for a `select` that discards the value if `x` is empty. In that case it reads position 0, which is safe.
Value read_if_not_empty(const Compute& c, const Tensor& x, Indices at, const Dim& has_elements) {
  if (has_elements.is(0)) return make_zero(halide_type(x.dtype()));
  if (!has_elements.is(1))
    for (Value& index : at) index *= c.index(has_elements);
  return x(at);
}

Tensor reshape(const Compute& c) {
  const Shape& to = c.result_type().shape;
  if (volume(to).is(0)) return c.result([c](const Indices&) { return make_zero(halide_type(c.result_type().dtype)); });
  return c.result([c, to, groups = reshape_groups(c.input(0).shape(), to)](const Indices& at) {
    const Tensor& x = c.input(0);
    Indices source(x.rank(), 0);
    for (const AxisGroup& group : groups) {
      Value flat;
      for (const int axis : group.to) flat = flat.defined() ? flat * c.index(to[axis]) + at[axis] : at[axis];
      if (!flat.defined()) continue;
      for (size_t k = group.from.size(); k-- > 1;) {
        const Value size = c.index(x.dim(group.from[k]));
        source[group.from[k]] = flat % size;
        flat = flat / size;
      }
      if (!group.from.empty()) source[group.from[0]] = flat;
    }
    return x(source);
  });
}
KILN_COMPUTE("reshape", reshape);

Tensor transpose(const Compute& c) {
  return c.result([x = c.input(0), inverse = inverse_permutation(c.attrs<TransposeAttrs>().perm)](const Indices& at) {
    return x(permute(at, inverse));
  });
}
KILN_COMPUTE("transpose", transpose);

Tensor expand(const Compute& c) {
  return c.result([c](Indices at) {
    const Tensor& x = c.input(0);
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.dim(axis).is(1))
        at[axis] = 0;
      else if (x.dim(axis) != c.result_type()[axis])
        at[axis] *= c.index(less(1, x.dim(axis)));
    }
    return x(at);
  });
}
KILN_COMPUTE("expand", expand);

Tensor slice(const Compute& c) {
  return c.result([c](Indices at) {
    const auto& attrs = c.attrs<SliceAttrs>();
    // An empty slice may start past the end, and a concat or a pad still reads its position 0.
    const Dim is_empty = equal(volume(attrs.sizes), 0);
    for (size_t axis = 0; axis < at.size(); ++axis) {
      if (!attrs.steps[axis].is(1)) at[axis] *= c.index(attrs.steps[axis]);
      if (!attrs.starts[axis].is(0)) at[axis] += c.index(select(is_empty, 0, attrs.starts[axis]));
    }
    return c.input(0)(at);
  });
}
KILN_COMPUTE("slice", slice);

Tensor concat(const Compute& c) {
  return c.result([c](const Indices& at) {
    const int axis = c.attrs<AxisAttrs>().axis;
    Value value;
    Dim start = 0;
    for (const Tensor& part : c.inputs()) {
      Indices source = at;
      source[axis] = clamp_to_axis(c, at[axis] - c.index(start), part, axis);
      const Value element = read_if_not_empty(c, part, source, less(0, part.dim(axis)));
      value = value.defined() ? select(at[axis] < c.index(start), value, element) : element;
      start = start + part.dim(axis);
    }
    return value;
  });
}
KILN_COMPUTE("concat", concat);

/// The element that stands at `index` of an axis which is continued past both ends.
Value continued_index(const Compute& c, PadMode mode, const Value& index, const Dim& size, const Dim& reach) {
  if (mode == PadMode::kEdge) return Halide::max(Halide::min(index, c.index(size - 1)), 0);
  if (mode == PadMode::kWrap) return index % c.index(size);
  const Value period = c.index(2 * size - 2);
  const Value phase = less(reach, size).is(1) ? Halide::max(index, -index) : index % period;
  return Halide::min(phase, period - phase);
}

Tensor pad_with_constant(const Compute& c) {
  return c.result([c](Indices at) {
    const auto& attrs = c.attrs<PadAttrs>();
    const Tensor& x = c.input(0);
    Value inside = Halide::Internal::const_true();
    Dim has_elements = 1;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (attrs.before[axis].is(0) && attrs.after[axis].is(0)) continue;
      const Value index = at[axis] - c.index(attrs.before[axis]);
      inside = inside && index >= 0 && index < c.index(x.dim(axis));
      at[axis] = clamp_to_axis(c, index, x, axis);
      has_elements = both(has_elements, less(0, x.dim(axis)));
    }
    return select(inside, read_if_not_empty(c, x, at, has_elements), c.input(1)({}));
  });
}

Tensor pad(const Compute& c) {
  if (c.attrs<PadAttrs>().mode == PadMode::kConstant) return pad_with_constant(c);
  return c.result([c](Indices at) {
    const auto& attrs = c.attrs<PadAttrs>();
    const Tensor& x = c.input(0);
    for (int axis = 0; axis < x.rank(); ++axis) {
      const Dim& before = attrs.before[axis];
      const Dim& after = attrs.after[axis];
      if (before.is(0) && after.is(0)) continue;
      const Dim kept = x.dim(axis) + min(before, 0) + min(after, 0);
      const Value index = at[axis] - c.index(max(before, 0));
      const Value source = continued_index(c, attrs.mode, index, kept, max(before, after)) - c.index(min(before, 0));
      at[axis] = clamp_to_axis(c, source, x, axis);
      if (kept.is_static()) continue;
      // Dividing by an open size goes lane by lane, and with this mark only the peeled borders do it.
      at[axis] = select(index >= 0 && index < c.index(kept), Halide::likely(index - c.index(min(before, 0))), at[axis]);
    }
    return x(at);
  });
}
KILN_COMPUTE("pad", pad);

Tensor iota(const Compute& c) {
  return c.result([](const Indices& at) { return Halide::cast<int64_t>(at[0]); });
}
KILN_COMPUTE("iota", iota);

}  // namespace
}  // namespace kiln::topi
