#include "frontends/onnx/concat.h"

#include <algorithm>

#include "frontends/onnx/graph/cases.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

bool have_one_rank(const std::vector<Expr>& parts) {
  return std::ranges::all_of(parts, [&](const Expr& part) { return part.rank() == parts.front().rank(); });
}

/// Whether two shapes agree on every axis but `axis`.
Dim agree_across(const Shape& first, const Shape& second, int axis) {
  Dim agree = 1;
  for (int k = 0; k < std::ssize(first); ++k) {
    if (k != axis) agree = both(agree, equal(first[k], second[k]));
  }
  return agree;
}

Expr convert_concat(Node& node) {
  const int64_t axis = node.opset() < 4 ? node.integer("axis", 1) : node.integer("axis");
  const std::vector<Expr> parts = node.inputs();
  const auto filled = std::ranges::find_if(parts, [](const Expr& part) { return !volume(part.shape()).is(0); });
  return concatenate(node, parts, node.axis(axis, (filled != parts.end() ? *filled : node.input(0)).rank()));
}
KILN_ONNX_CONVERTER("Concat", convert_concat).keeps_narrow_floats();

}  // namespace

Expr concat_skipping_empty(Builder& b, std::vector<Expr> parts, int axis) {
  if (!have_one_rank(parts)) return op::concat(b, std::move(parts), axis);  // It words the error.
  const auto is_filled = [axis](const Expr& part) { return less(0, part.dim(axis)); };
  const auto surely_filled = std::ranges::find_if(parts, [&](const Expr& part) { return is_filled(part).is(1); });
  Shape shape = (surely_filled != parts.end() ? *surely_filled : parts.front()).shape();
  if (surely_filled == parts.end()) {
    for (const Expr& part : parts) {
      for (int k = 0; k < part.rank(); ++k) {
        if (k != axis) shape[k] = select(is_filled(part), part.dim(k), shape[k]);
      }
    }
  }
  for (Expr& part : parts) {
    shape[axis] = part.dim(axis);
    b.require(either(negation(is_filled(part)), agree_across(part.shape(), shape, axis)),
              fmt::format("cannot concatenate along axis {0}: a part has shape {1}, and needs {1} to match another",
                          axis, shape_placeholders(shape.size())),
              joined(part.shape(), shape),
              "the other axes must agree; if they depend on an input's size, give one that the model was made for");
    part = op::reshape(b, part, shape);
  }
  return op::concat(b, std::move(parts), axis);
}

Expr concatenate(const Node& node, std::vector<Expr> parts, int axis) {
  Builder& b = node.builder();
  const Expr first = parts.front();
  std::erase_if(
      parts, [axis](const Expr& part) { return (axis < part.rank() ? part.dim(axis) : volume(part.shape())).is(0); });
  if (parts.empty()) parts.push_back(first);
  if (parts.size() > 1 && have_one_rank(parts) &&
      std::ranges::any_of(parts, [axis](const Expr& part) { return part.dim(axis).lower_bound() < 1; })) {
    Dim agree = 1;
    for (const Expr& part : parts) agree = both(agree, agree_across(parts.front().shape(), part.shape(), axis));
    // Fixed sizes that disagree are a fault of the model, which is best reported now.
    if (!agree.is(0) && !usually(node, agree, "the parts agree on their other axes"))
      return concat_skipping_empty(b, std::move(parts), axis);
  }
  return op::concat(b, std::move(parts), axis);
}

}  // namespace kiln::onnx_frontend
