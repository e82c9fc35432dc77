#include "ir/ops/track.h"

#include <algorithm>

namespace kiln {
namespace {

bool is_trackable(const TensorType& type) {
  if (is_float(type.dtype) || is_storage_only(type.dtype) || !is_static(type.shape)) return false;
  const auto is_small = [](const Dim& size) { return size.value() <= Expr::kMaxTracked; };
  return std::ranges::all_of(type.shape, is_small) && is_small(volume(type.shape));
}

bool fits(const Dim& element, DType dtype) {
  if (dtype == DType::kI64) return true;
  if (dtype == DType::kU64) return element.lower_bound() >= 0;
  const int magnitude_bits = dtype == DType::kBool ? 1 : bit_width(dtype) - (is_signed_integer(dtype) ? 1 : 0);
  const int64_t end = int64_t{1} << magnitude_bits;
  return element.lower_bound() >= (is_signed_integer(dtype) ? -end : 0) && element.upper_bound() < end;
}

bool all_fit(const std::vector<Dim>& elements, DType dtype) {
  return std::ranges::all_of(elements, [&](const Dim& element) { return fits(element, dtype); });
}

}  // namespace

const Dim& KnownTensor::at(const Ints& position) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != 1) offset = offset * shape[axis] + position[axis];
  return elements.at(offset);
}

void for_each_position(const Ints& shape, const std::function<void(const Ints&)>& visit) {
  const int64_t count = volume(to_shape(shape)).value();
  Ints position(shape.size(), 0);
  for (int64_t k = 0; k < count; ++k) {
    visit(position);
    for (size_t axis = shape.size(); axis-- > 0;) {
      if (++position[axis] < shape[axis]) break;
      position[axis] = 0;
    }
  }
}

Tracked track_elements(const Binding& call, const TrackedElement& element) {
  const TensorType& result = call.result().type();
  if (!is_trackable(result)) return std::nullopt;
  std::vector<KnownTensor> operands;
  for (const Expr& arg : call.args) {
    Tracked elements = is_trackable(arg.type()) ? arg.tracked() : std::nullopt;
    if (!elements || !all_fit(*elements, arg.dtype())) return std::nullopt;
    operands.push_back({to_ints(arg.shape()), std::move(*elements)});
  }

  std::vector<Dim> elements;
  bool declined = false;
  try {
    for_each_position(to_ints(result.shape), [&](const Ints& at) {
      const std::optional<Dim> value = element(operands, at);
      declined = declined || !value;
      elements.push_back(value.value_or(0));
    });
  } catch (const Error&) {
    return std::nullopt;  // An overflow: a tensor's integers wrap, and Dims do not.
  }
  if (declined || !all_fit(elements, result.dtype)) return std::nullopt;
  return elements;
}

}  // namespace kiln
