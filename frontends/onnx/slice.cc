// Operators that take parts of a tensor by position.
#include <algorithm>

#include "frontends/onnx/axes.h"
#include "frontends/onnx/converter.h"
#include "ir/ops/checks.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

struct Run {
  Dim start, count;
};

/// The start is left past the end where nothing is taken, which keeps both Dims simple.
Run forward_run(const Dim& start, const Dim& end, const Dim& step, const Dim& size) {
  const Dim first = select(less(start, 0), max(start + size, 0), start);
  const Dim stop = end.lower_bound() >= Dim::kMaxExtent ? size : select(less(end, 0), end + size, min(end, size));
  const Dim span = stop - first;
  return {first, ceil_div(span == size ? size : max(span, 0), step)};
}

Run backward_run(const Dim& start, const Dim& end, const Dim& stride, const Dim& size) {
  const auto position = [&](const Dim& index, int64_t lowest) {
    if (index.is(-1) || index.lower_bound() >= Dim::kMaxExtent) return size - 1;
    if (index.upper_bound() < -Dim::kMaxExtent && lowest < 0) return Dim(lowest);
    return min(max(select(less(index, 0), index + size, index), lowest), size - 1);
  };
  const Dim first = position(start, 0);
  const Dim span = first - position(end, -1);
  return {first, ceil_div(span == size ? size : max(span, 0), stride)};
}

std::vector<Dim> bounded(std::vector<Dim> indices) {
  for (Dim& index : indices) index = within_index_range(index);
  return indices;
}

Expr convert_slice(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Shape starts = bounded(integer_list(node, "starts", 1));
  const Shape ends = bounded(integer_list(node, "ends", 2));
  const Shape steps = node.has_input(4) ? node.input_dims(4) : Shape(starts.size(), 1);
  Shape axes = integer_list(node, "axes", 3);
  if (axes.empty()) axes = to_shape(identity_permutation(static_cast<int>(starts.size())));
  if (ends.size() != starts.size() || axes.size() != starts.size() || steps.size() != starts.size())
    throw error("there are {} starts, {} ends, {} axes and {} steps", starts.size(), ends.size(), axes.size(),
                steps.size())
        .help("give as many of each");
  axes = checked_axes(node, axes, x.rank());
  for (size_t k = 0; k < steps.size(); ++k)
    b.require(negation(equal(steps[k], 0)), "the step on axis {} is 0", {axes[k]}, "give a positive or negative step");

  Shape axis_starts = with_entries(Shape(x.rank(), 0), axes, starts);
  const Shape axis_ends = with_entries(Shape(x.rank(), Dim::kMaxExtent), axes, ends);
  Shape axis_steps = with_entries(Shape(x.rank(), 1), axes, steps);
  Shape sizes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Dim step = clamp(axis_steps[axis], -Dim::kMaxExtent, Dim::kMaxExtent);
    const Run forward = forward_run(axis_starts[axis], axis_ends[axis], max(step, 1), x.dim(axis));
    const Run backward = backward_run(axis_starts[axis], axis_ends[axis], max(-step, 1), x.dim(axis));
    sizes.push_back(select(less(step, 0), backward.count, forward.count));
    axis_starts[axis] = sizes.back().is(0) ? 0 : select(less(step, 0), backward.start, forward.start);
    axis_steps[axis] = sizes.back().upper_bound() <= 1 ? 1 : step;
  }
  return op::slice(b, x, std::move(axis_starts), std::move(axis_steps), std::move(sizes));
}
KILN_ONNX_CONVERTER("Slice", convert_slice).keeps_narrow_floats();
KILN_ONNX_CONVERTER("DynamicSlice", convert_slice).keeps_narrow_floats();

Expr convert_crop(Node& node) {
  Builder& b = node.builder();
  Expr x = node.input(0);
  expect_rank(x.type(), 4, "the input");
  const Ints border = node.integers("border");
  const Ints kept = node.integers("scale");
  const auto is_size = [](int64_t value) { return value >= 0 && value <= Dim::kMaxExtent; };
  if (border.size() != 4 || !std::ranges::all_of(border, is_size))
    throw error("border is {}", border).help("give the sizes to cut at the left, the top, the right and the bottom");
  if ((!kept.empty() && kept.size() != 2) || !std::ranges::all_of(kept, is_size))
    throw error("scale is {}", kept).help("give the height and the width to keep, or leave it out");
  for (const int axis : {2, 3}) {
    const Dim start = border[3 - axis];
    const Dim size = kept.empty() ? x.dim(axis) - start - border[5 - axis] : Dim(kept[axis - 2]);
    const Dim needed = start + (kept.empty() ? Dim(border[5 - axis]) : size);
    b.require(less_equal(needed, x.dim(axis)), "the crop needs a size of {} on axis {}, which has {}",
              {needed, axis, x.dim(axis)}, "give a larger input, or a smaller border");
    x = op::slice_axis(b, x, axis, start, size);
  }
  return x;
}
KILN_ONNX_CONVERTER("Crop", convert_crop).keeps_narrow_floats();

Shape given_part_sizes(Node& node, Shape sizes, const Dim& total) {
  Builder& b = node.builder();
  if (std::ssize(sizes) != node.output_count())
    throw error("split has {} sizes for {} outputs", sizes.size(), node.output_count())
        .help("give one for each output");
  Dim sum = 0;
  for (Dim& size : sizes) {
    size = checked_size(b, size, "a size in split");
    sum = sum + size;
  }
  b.require(equal(sum, total), "the sizes in split add up to {}, but the axis has size {}", {sum, total},
            "make them add up to the size of the axis");
  return sizes;
}

Shape even_part_sizes(Node& node, const Dim& total) {
  const int64_t count = node.output_count();
  if (count == 0) return {};
  if (node.integer("num_outputs", count) != count)
    throw error("num_outputs is {}, but the node has {} outputs", node.integer("num_outputs"), count)
        .help("make them agree");
  const Dim part = ceil_div(total, count);
  const Dim last = total - part * (count - 1);
  // From opset 18 on the last part may be smaller.
  node.builder().require(node.opset() < 18 ? equal(last, part) : less_equal(0, last),
                         "an axis of size {} cannot be split into {} even parts", {total, count},
                         "give the parts' sizes in split");
  Shape sizes(count, part);
  if (node.opset() >= 18) sizes.back() = last;
  return sizes;
}

std::vector<Expr> convert_split(Node& node) {
  const Expr x = node.input(0);
  const int axis = node.axis(node.integer("axis", 0), x.rank());
  const Shape given = integer_list(node, "split", 1);
  const Shape sizes = given.empty() ? even_part_sizes(node, x.dim(axis)) : given_part_sizes(node, given, x.dim(axis));
  std::vector<Expr> parts;
  Dim start = 0;
  for (const Dim& size : sizes) {
    parts.push_back(op::slice_axis(node.builder(), x, axis, start, size));
    start = start + size;
  }
  return parts;
}
KILN_ONNX_CONVERTER("Split", convert_split).keeps_narrow_floats();

}  // namespace
}  // namespace kiln::onnx_frontend
