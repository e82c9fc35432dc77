// Numpy's broadcasting for symbolic sizes. Kernels broadcast only along axes that are statically 1, so an axis that may
// or may not be 1 at run time gets an explicit `expand`.
#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln {
namespace {

bool may_be_one(const Dim& size) { return !equal(size, 1).is(0); }

/// Whether `limited` is the minimum of `size` and of bounds above 1.
bool is_limit_on(const Dim& limited, const Dim& size) {
  if (limited.kind() != Dim::Kind::kMin) return false;
  const std::vector<Dim> operands = limited.operands();
  return std::ranges::all_of(operands, [&](const Dim& term) { return term == size || term.lower_bound() > 1; }) &&
         std::ranges::find(operands, size) != operands.end();
}

/// Whether `size` can be 1 while `other` is not.
bool may_stretch_to(const Dim& size, const Dim& other) {
  return size != other && may_be_one(size) && !is_limit_on(size, other) && !is_limit_on(other, size);
}

Dim first_unless_one(const Dim& first, const Dim& second) { return select(equal(first, 1), second, first); }

/// The sizes that `first_unless_one` has combined into `size`.
Shape broadcast_members(const Dim& size) {
  Shape members;
  Shape pending = {size};
  while (!pending.empty()) {
    const Dim next = pending.back();
    pending.pop_back();
    const Shape parts = next.kind() == Dim::Kind::kSelect ? next.operands() : Shape();
    if (!parts.empty() &&
        (next == first_unless_one(parts[2], parts[1]) || next == first_unless_one(parts[1], parts[2])))
      pending.insert(pending.end(), parts.begin() + 1, parts.end());
    else if (std::ranges::find(members, next) == members.end())
      members.push_back(next);
  }
  return members;
}

/// The size that two broadcast to, if they agree. It absorbs: along a chain of residual sums it stays one Dim.
Dim broadcast_size(const Dim& first, const Dim& second) {
  if (first == second || second.is(1)) return first;
  if (first.is(1)) return second;
  const bool first_stretches = may_stretch_to(first, second);
  const bool second_stretches = may_stretch_to(second, first);
  if (!first_stretches && !second_stretches) return simpler(first, second);
  if (first_stretches != second_stretches) return first_stretches ? second : first;

  const Shape of_first = broadcast_members(first);
  const Shape of_second = broadcast_members(second);
  const auto is_in = [](const Shape& members) {
    return [&members](const Dim& size) { return std::ranges::find(members, size) != members.end(); };
  };
  if (std::ranges::all_of(of_second, is_in(of_first))) return first;
  if (std::ranges::all_of(of_first, is_in(of_second))) return second;
  Dim size = first;
  for (const Dim& member : of_second)
    if (!is_in(of_first)(member)) size = first_unless_one(member, size);
  return size;
}

/// Gives `x` the rank of `shape`, and on each axis either a static 1 or the very Dim of `shape`.
Expr align(Builder& b, Expr x, const Shape& shape) {
  if (x.rank() == 0) return x;
  x = op::reshape(b, x, with_rank(x.shape(), shape.size()));
  Shape renamed = x.shape();
  Shape stretched = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (renamed[axis].is(1)) continue;
    stretched[axis] = shape[axis];
    if (!may_stretch_to(renamed[axis], shape[axis])) renamed[axis] = shape[axis];
  }
  // A guard has made these sizes equal, so the slice takes everything and only changes how they are spelt.
  x = op::slice(b, x, Shape(shape.size(), 0), Shape(shape.size(), 1), renamed);
  return op::expand(b, x, stretched);
}

}  // namespace

Shape op::broadcast_shapes(Builder& b, const Shape& first, const Shape& second) {
  if (first == second || second.empty()) return first;
  const size_t rank = std::max(first.size(), second.size());
  const Shape left = with_rank(first, rank);
  const Shape right = with_rank(second, rank);
  Shape shape;
  for (size_t axis = 0; axis < rank; ++axis) {
    const Dim& p = left[axis];
    const Dim& q = right[axis];
    Dim agree = equal(p, q);
    if (may_stretch_to(p, q)) agree = either(agree, equal(p, 1));
    if (may_stretch_to(q, p)) agree = either(agree, equal(q, 1));
    if (!agree.is(1))
      b.require(agree,
                fmt::format("shapes {} and {} do not broadcast: {{}} meets {{}}", shape_placeholders(first.size()),
                            shape_placeholders(second.size())),
                joined(joined(first, second), {p, q}), "counting from the last axis, sizes must be equal or 1");
    shape.push_back(broadcast_size(p, q));
  }
  return shape;
}

Expr op::elementwise(Builder& b, std::string_view name, std::vector<Expr> args, Attrs attrs) {
  Shape shape = args.empty() ? Shape() : args[0].shape();
  for (const Expr& arg : args) shape = broadcast_shapes(b, shape, arg.shape());
  for (Expr& arg : args) arg = align(b, arg, shape);
  return b.call(name, std::move(args), std::move(attrs));
}

}  // namespace kiln
