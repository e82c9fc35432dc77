#include "ir/compose/value.h"

namespace kiln::compose {

std::optional<Shape> Outline::shape() const {
  if (kind != Kind::kRanked) return std::nullopt;
  Shape result;
  for (const std::optional<Dim>& size : axes) {
    if (!size) return std::nullopt;
    result.push_back(*size);
  }
  return result;
}

Outline join(const Outline& first, const Outline& second) {
  if (first.kind == Outline::Kind::kNothing) return second;
  if (second.kind == Outline::Kind::kNothing) return first;
  if (first.kind != second.kind || first.axes.size() != second.axes.size()) return {Outline::Kind::kAnyRank};
  Outline result = first;
  for (size_t axis = 0; axis < result.axes.size(); ++axis) {
    if (first.axes[axis] != second.axes[axis]) result.axes[axis].reset();
  }
  return result;
}

Outline Sequence::outline() const {
  if (is_packed()) return packed_outline;
  Outline result;
  for (const Expr& item : items) result = join(result, Outline::of(item.shape()));
  return result;
}

std::string to_string(const Value& value) {
  return (value.present ? "optional " : "") +
         (value.sequence ? "sequence of " + to_string(value.dtype()) : to_string(value.tensor.type()));
}

Expr bool_constant(bool value) { return Expr::scalar(DType::kBool, value ? 1 : 0); }

std::optional<bool> known_truth(const Expr& condition) {
  if (!condition) return std::nullopt;
  const std::optional<std::vector<Dim>> elements = condition.tracked();
  if (!elements || !elements->at(0).is_static()) return std::nullopt;
  return !elements->at(0).is(0);
}

}  // namespace kiln::compose
