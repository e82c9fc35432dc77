#include "ir/ops/host.h"
#include "topi/compute.h"

namespace kiln::topi {
namespace {

/// Keeps the low bits. Halide assumes that a cast to a signed type does not overflow, so it goes through unsigned.
Value narrow(const Value& wide, Halide::Type type) {
  if (type.is_bool()) return wide != 0;
  if (type == wide.type()) return wide;
  return Halide::reinterpret(type, Halide::cast(type.with_code(Halide::Type::UInt), wide));
}

Tensor from_dims(const Compute& c) {
  return c.result([c](const Indices& at) {
    const auto& attrs = c.attrs<FromDimsAttrs>();
    Value position = 0;
    for (size_t axis = 0; axis < at.size(); ++axis) position = position * c.index(attrs.shape[axis]) + at[axis];
    Value element = c.pipeline().integer(attrs.elements.empty() ? 0 : attrs.elements.front());
    for (int i = 1; i < std::ssize(attrs.elements); ++i) {
      element = Halide::select(position == i, c.pipeline().integer(attrs.elements[i]), element);
    }
    return narrow(element, halide_type(attrs.dtype));
  });
}
KILN_COMPUTE("from_dims", from_dims);

}  // namespace
}  // namespace kiln::topi
