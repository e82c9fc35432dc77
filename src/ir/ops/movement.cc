// The movement operators that make a tensor larger than any operand: concat, pad and iota.
#include "ir/ops/movement.h"

#include <algorithm>
#include <cstring>

#include "ir/ops/operands.h"
#include "ir/ops/sizes.h"
#include "ir/ops/track.h"

namespace kiln {

DMLC_REGISTER_PARAMETER(AxisAttrs);
DMLC_REGISTER_PARAMETER(PadAttrs);

namespace {

/// A concat's compute tests every part for every element, so a long one is nested.
constexpr size_t kMaxConcatParts = 16;

AxisAttrs axis_attrs(int axis) {
  AxisAttrs attrs;
  attrs.axis = axis;
  return attrs;
}

PadAttrs pad_attrs(Shape before, Shape after, PadMode mode) {
  PadAttrs attrs;
  attrs.before = std::move(before);
  attrs.after = std::move(after);
  attrs.mode = mode;
  return attrs;
}

/// The type of `first` and `next` joined along `axis`. `guards` is a Builder or a Relation.
template <typename Guards>
TensorType concatenated(Guards& guards, TensorType first, const TensorType& next, int axis) {
  if (first.dtype != next.dtype || first.rank() != next.rank())
    throw error("cannot concatenate {} and {}", first, next).help("give every part the same element type and rank");
  const Shape sizes = joined(first.shape, next.shape);
  for (int k = 0; k < first.rank(); ++k) {
    if (k == axis || first[k] == next[k]) continue;
    guards.require(
        equal(first[k], next[k]),
        fmt::format("cannot concatenate shapes {0} and {0} along axis {1}: axis {2} has sizes {{}} and {{}}",
                    shape_placeholders(next.shape.size()), axis, k),
        joined(sizes, {first[k], next[k]}),
        "the other axes must agree; if they depend on an input's size, give one that the model was made for");
    first.shape[k] = simpler(first[k], next[k]);
  }
  first.shape[axis] = first[axis] + next[axis];
  return first;
}

TensorType concat_relation(Relation& rel) {
  if (rel.arg_count() == 0) throw error("there is nothing to concatenate");
  const int axis = rel.attrs<AxisAttrs>().axis;
  TensorType type = rel.tensor(0);
  require_axis(type, axis);
  for (int k = 1; k < rel.arg_count(); ++k) type = concatenated(rel, std::move(type), rel.tensor(k), axis);
  return type;
}

Tracked track_concat(const Binding& call) {
  const int axis = call.attrs.as<AxisAttrs>().axis;
  return track_elements(call, [&](const auto& parts, Ints at) {
    size_t part = 0;
    for (; at[axis] >= parts[part].shape[axis]; ++part) at[axis] -= parts[part].shape[axis];
    return parts[part].at(at);
  });
}

std::optional<Attrs> permute_concat(const Binding& call, const Ints& perm) {
  return axis_attrs(static_cast<int>(inverse_permutation(perm)[call.attrs.as<AxisAttrs>().axis]));
}

KILN_OP("concat", concat_relation)
    .attrs<AxisAttrs>()
    .fusion(Fusion::kInjective)
    .track(track_concat)
    .permute(permute_concat)
    .describe("concat(parts...): The operands end to end along one axis.");

TensorType pad_relation(Relation& rel) {
  require_operands(rel, 2);
  const auto& attrs = rel.attrs<PadAttrs>();
  TensorType type = rel.tensor(0);
  require_one_per_axis(type, attrs.before.size(), "before");
  require_one_per_axis(type, attrs.after.size(), "after");
  if (rel.tensor(1) != TensorType{type.dtype, {}})
    throw error("cannot pad {} with {}", type, rel.tensor(1)).help("give a scalar of the same element type");
  for (int axis = 0; axis < type.rank(); ++axis) {
    const Dim& before = attrs.before[axis];
    const Dim& after = attrs.after[axis];
    if (before.is(0) && after.is(0)) continue;
    const Dim size = type[axis];
    const Dim padded = before + size + after;
    if (before.lower_bound() < 0 || after.lower_bound() < 0)
      rel.require(less_equal(0, padded), "pads of {} and {} crop more than the {} elements of axis {}",
                  {before, after, size, axis}, "crop less, or give a larger input");
    if (attrs.mode != PadMode::kConstant)
      rel.require(either(less(0, size + min(before, 0) + min(after, 0)), equal(padded, 0)),
                  "with pads of {} and {}, axis {} of size {} has no element to repeat", {before, after, axis, size},
                  "pad with a constant instead");
    type.shape[axis] = padded;
  }
  return type;
}

std::optional<Attrs> permute_pad(const Binding& call, const Ints& perm) {
  const auto& attrs = call.attrs.as<PadAttrs>();
  return pad_attrs(permute(attrs.before, perm), permute(attrs.after, perm), attrs.mode);
}

KILN_OP("pad", pad_relation)
    .attrs<PadAttrs>()
    .fusion(Fusion::kInjective)
    .permute(permute_pad)
    .describe("pad(x, value): Adds elements at the ends of each axis. Cropping comes first. value has rank 0.");

TensorType iota_relation(Relation& rel) {
  require_operands(rel, 0);
  const Shape& shape = rel.attrs<ShapeAttrs>().shape;
  if (shape.size() != 1 || shape[0].upper_bound() < 0) throw error("iota needs one size, got {}", shape_text(shape));
  return {DType::kI64, shape};
}

Tracked track_iota(const Binding& call) {
  return track_elements(call, [](const auto&, const Ints& at) { return Dim(at[0]); });
}

KILN_OP("iota", iota_relation)
    .attrs<ShapeAttrs>()
    .fusion(Fusion::kInjective)
    .track(track_iota)
    .describe("iota(): 0, 1, 2 and so on, as i64. The shape has one size.");

}  // namespace

Expr op::concat(Builder& b, std::vector<Expr> parts, int axis) {
  if (parts.empty()) throw error("there is nothing to concatenate");
  if (axis < 0) axis += parts[0].rank();
  require_axis(parts[0].type(), axis);
  const auto is_empty = [axis](const Expr& part) { return axis < part.rank() && part.dim(axis).is(0); };
  if (const auto full = std::ranges::find_if_not(parts, is_empty); full != parts.end()) {
    for (const Expr& part : parts)
      if (is_empty(part)) concatenated(b, full->type(), part.type(), axis);
    std::erase_if(parts, is_empty);
  }
  while (parts.size() > 1) {
    std::vector<Expr> groups;
    for (auto begin = parts.begin(); begin != parts.end();) {
      const auto end = begin + std::min<ptrdiff_t>(kMaxConcatParts, parts.end() - begin);
      groups.push_back(end - begin == 1 ? *begin : b.call("concat", {begin, end}, axis_attrs(axis)));
      begin = end;
    }
    parts = std::move(groups);
  }
  return parts[0];
}

Expr op::pad(Builder& b, const Expr& x, Shape before, Shape after, const Expr& value, PadMode mode) {
  if (before == Shape(x.rank(), 0) && after == before) return x;
  return b.call("pad", {x, value}, pad_attrs(std::move(before), std::move(after), mode));
}

Expr op::iota(Builder& b, const Dim& count) {
  ShapeAttrs attrs;
  attrs.shape = Shape{count};
  return b.call("iota", {}, attrs);
}

Expr op::zeros(Builder& b, const TensorType& type) {
  const size_t size = byte_size(type.dtype);
  const Bytes bytes = Bytes::make(size, [size](std::byte* data) { std::memset(data, 0, size); });
  return expand(b, Expr::constant({type.dtype, Shape(type.rank(), 1)}, bytes), type.shape);
}

}  // namespace kiln
