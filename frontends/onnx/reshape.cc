// Operators that read a shape, or change it and leave the elements in their order.
#include <algorithm>
#include <utility>

#include "frontends/onnx/axes.h"
#include "frontends/onnx/converter.h"
#include "frontends/onnx/graph/cases.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln::onnx_frontend {
namespace {

Expr convert_shape(Node& node) {
  const Expr x = node.input(0);
  const auto bound = [&](std::string_view attribute, int64_t fallback) {
    const int64_t axis = node.integer(attribute, fallback);
    return static_cast<int>(std::clamp<int64_t>(axis < 0 ? axis + x.rank() : axis, 0, x.rank()));
  };
  const int start = bound("start", 0);
  const int end = std::max(start, bound("end", x.rank()));
  return node.builder().from_dims(axes_between(x.shape(), start, end), {end - start});
}
KILN_ONNX_CONVERTER("Shape", convert_shape).keeps_narrow_floats();

Expr convert_size(Node& node) { return node.builder().from_dims({volume(node.input(0).shape())}, {}); }
KILN_ONNX_CONVERTER("Size", convert_size).keeps_narrow_floats();

/// volume(dividend) / volume(divisor). Sizes in both cancel first, since sums would hide them once multiplied out.
Dim volume_ratio(Shape dividend, const Shape& divisor) {
  Dim rest = 1;
  for (const Dim& size : divisor) {
    if (const auto same = std::ranges::find(dividend, size); same != dividend.end())
      dividend.erase(same);
    else
      rest = rest * size;
  }
  return floor_div(volume(dividend), rest);
}

Shape all_but(Shape shape, size_t axis) {
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  return shape;
}

/// The axis of `target` most likely to be the wrong one: another size there fits, and the input has no such size.
std::optional<size_t> suspect_axis(const Shape& source, const Shape& target) {
  std::optional<size_t> suspect;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    const int64_t others = volume(all_but(target, axis)).value();
    if (others == 0 || volume(source).value() % others != 0) continue;
    if (std::ranges::find(source, target[axis]) == source.end()) return axis;
    if (!suspect) suspect = axis;
  }
  return suspect;
}

/// The one axis of `source` that the wrong size of `target` was meant to divide, and the size that it would need.
std::optional<std::pair<size_t, Dim>> size_to_change(const Shape& source, const Shape& target, size_t suspect) {
  Shape spare = all_but(target, suspect);
  std::optional<size_t> unmatched;
  for (size_t axis = 0; axis < source.size(); ++axis) {
    if (const auto same = std::ranges::find(spare, source[axis]); same != spare.end()) {
      spare.erase(same);
    } else if (!source[axis].is(1) && std::exchange(unmatched, axis)) {
      return std::nullopt;
    }
  }
  if (!unmatched) return std::nullopt;
  return std::pair(*unmatched, volume(spare) * target[suspect]);
}

Error volume_mismatch(const Expr& x, const Shape& target) {
  Error mismatch = error("Reshape cannot turn {} elements into {}", with_separators(volume(x.shape()).value()),
                         with_separators(volume(target).value()));
  const std::optional<size_t> axis = suspect_axis(x.shape(), target);
  if (!axis) {
    return std::move(mismatch)
        .note(fmt::format("no change to one size of the shape {} would fit", shape_text(target)))
        .help("give a shape with as many elements as the data, or an input of the size that the model was made for");
  }
  const Dim fitting = volume_ratio(x.shape(), all_but(target, *axis));
  mismatch = std::move(mismatch)
                 .note(fmt::format("{} would fit in place of the {} at position {} of the shape {}", fitting,
                                   target[*axis], *axis, shape_text(target)))
                 .help(fmt::format("export again with {} or -1 in place of {}", fitting, target[*axis]));
  const auto change = size_to_change(x.shape(), target, *axis);
  if (!change) return mismatch;
  return std::move(mismatch).help(fmt::format("if {} is right, axis {} of the data must be {} instead of {}",
                                              target[*axis], change->first, change->second, x.shape()[change->first]));
}

/// Whether an entry of a Reshape's shape is computed from sizes, rather than chosen to be 0 or -1.
bool is_computed_size(const Dim& entry) {
  if (entry.is_static() || !is_made_of_sizes(entry)) return false;
  return entry.lower_bound() >= 0 || (entry.kind() != Dim::Kind::kSelect && entry.upper_bound() > 1);
}

/// Reads one entry of a Reshape's shape, apart from -1, for which it gives 1.
Dim explicit_size(Builder& b, const Dim& entry, const Shape& source, size_t axis, bool zero_copies) {
  const Dim position = static_cast<int64_t>(axis);
  const bool has_source = axis < source.size();
  if (is_computed_size(entry)) {
    // Taken as it is, it stays a simple Dim. That differs from ONNX only where it happens to be 0 and would copy.
    if (zero_copies && has_source && entry != source[axis])
      b.require(either(less(0, entry), equal(source[axis], 0)),
                "size {} of the shape is computed as {}, which would copy the input's size {}; that is unsupported",
                {position, entry, source[axis]}, "set allowzero to 1 if the tensor is meant to be empty");
    return entry;
  }
  b.require(both(less_equal(-1, entry), less_equal(entry, Dim::kMaxExtent)), "size {} of the shape is {}",
            {position, entry}, "a size must be -1, or from 0 to 2,147,483,647");
  if (zero_copies && !has_source)
    b.require(negation(equal(entry, 0)), "size {} of the shape is 0, which copies, but the input has only {} axes",
              {position, std::ssize(source)}, "set allowzero to 1 if the tensor is meant to be empty");
  const Dim size = select(less(entry, 0), 1, clamp(entry, 0, Dim::kMaxExtent));
  return zero_copies && has_source ? select(equal(entry, 0), source[axis], size) : size;
}

Expr convert_reshape(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const Shape entries = node.opset() < 5 ? to_shape(node.integers("shape")) : node.input_dims(1);
  if (std::ssize(entries) > kMaxRank)
    throw error("a shape of {} axes is past the limit of {}", entries.size(), kMaxRank).help("merge some axes");
  Shape shape;
  Shape is_inferred;
  Dim inferred_count = 0;
  for (size_t axis = 0; axis < entries.size(); ++axis) {
    shape.push_back(explicit_size(b, entries[axis], x.shape(), axis, !node.flag("allowzero")));
    is_inferred.push_back(is_computed_size(entries[axis]) ? 0 : less(entries[axis], 0));
    inferred_count = inferred_count + is_inferred.back();
  }
  if (inferred_count.is(0)) {
    if (is_static(shape) && is_static(x.shape()) && volume(shape) != volume(x.shape())) throw volume_mismatch(x, shape);
    return op::reshape(b, x, std::move(shape));
  }

  const std::string shown = "the shape " + shape_placeholders(entries.size());
  b.require(less_equal(inferred_count, 1), shown + " has more than one -1", entries, "only one size can be inferred");
  const Dim known = volume(shape);
  const Dim inferred = volume_ratio(x.shape(), shape);
  // The other sizes of an empty tensor are still known where they cancel, as a batch of no rows does.
  if (!is_made_of_sizes(known) || (known.is(0) && inferred.is(0)))
    b.require(either(equal(inferred_count, 0), less(0, known)), shown + " leaves -1 undetermined beside a size of 0",
              entries, "write that size out");
  b.require(either(equal(inferred_count, 0), equal(inferred * known, volume(x.shape()))),
            "Reshape cannot fill " + shown + " with {} elements, which is no multiple of {}",
            joined(entries, {volume(x.shape()), known}), "correct the shape, or give inputs of sizes that fit it");
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = select(is_inferred[axis], inferred, shape[axis]);
  return op::reshape(b, x, std::move(shape));
}
KILN_ONNX_CONVERTER("Reshape", convert_reshape)
    .keeps_narrow_floats()
    .limits("A size computed from other sizes must not be a 0 that copies a size of the input.");

Expr convert_flatten(Node& node) {
  const Expr x = node.input(0);
  const int64_t given = node.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : node.axis(given, x.rank());
  return op::reshape(node.builder(), x,
                     {volume(axes_between(x.shape(), 0, axis)), volume(axes_between(x.shape(), axis, x.rank()))});
}
KILN_ONNX_CONVERTER("Flatten", convert_flatten).keeps_narrow_floats();

Expr squeeze_unit_axes(const Node& node, const Expr& x) {
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const std::string subject = fmt::format("axis {} of Squeeze's input has size 1", axis);
    if (!decide(node, equal(x.dim(axis), 1), false, subject, axis)) shape.push_back(x.dim(axis));
  }
  return op::reshape(node.builder(), x, std::move(shape));
}

Expr convert_squeeze(Node& node) {
  Builder& b = node.builder();
  const Expr x = node.input(0);
  const std::vector<Dim> axes = checked_axes(node, integer_list(node, "axes", 1), x.rank());
  if (axes.empty()) return squeeze_unit_axes(node, x);
  const Shape squeezed = axis_flags(axes, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis)
    b.require(either(negation(squeezed[axis]), equal(x.dim(axis), 1)), "cannot squeeze axis {}, whose size is {}",
              {axis, x.dim(axis)}, "name only axes of size 1");
  return op::reshape(b, x, without_axes(x.shape(), axes));
}
KILN_ONNX_CONVERTER("Squeeze", convert_squeeze).keeps_narrow_floats();

Expr convert_unsqueeze(Node& node) {
  const Expr x = node.input(0);
  if (!node.has("axes") && !node.has_input(1)) throw error("axes is missing").help("name the axes to insert");
  const std::vector<Dim> given = integer_list(node, "axes", 1);
  const int64_t rank = x.rank() + std::ssize(given);
  if (rank > kMaxRank) throw error("a rank of {} is past the limit of {}", rank, kMaxRank).help("merge some axes");
  return op::reshape(node.builder(), x, with_unit_axes(x.shape(), checked_axes(node, given, static_cast<int>(rank))));
}
KILN_ONNX_CONVERTER("Unsqueeze", convert_unsqueeze).keeps_narrow_floats();

}  // namespace
}  // namespace kiln::onnx_frontend
