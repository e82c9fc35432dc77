#include "passes/attention/positions.h"

#include <algorithm>
#include <cmath>

#include "ir/elements.h"
#include "ir/ops/movement.h"

namespace kiln {
namespace {

/// The axes whose size is not known to be 1.
std::vector<int> long_axes(const Expr& x) {
  std::vector<int> axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (!x.dim(axis).is(1)) axes.push_back(axis);
  }
  return axes;
}

/// Element `index` of a constant that is not storage-only. A weight may be too large to convert as a whole.
double element_of(const Expr& constant, int64_t index) {
  return with_element_type(constant.dtype(),
                           [&]<typename T>(T) { return static_cast<double>(constant.elements<T>()[index]); });
}

bool is_readable(const Expr& x) { return x.is_constant() && !is_storage_only(x.dtype()) && element_count(x) > 0; }

std::optional<Dim> ramp_at(const Expr& constant, const Position& at) {
  const std::vector<int> axes = long_axes(constant);
  if (!is_readable(constant) || axes.size() > 1) return std::nullopt;
  const double first = element_of(constant, 0);
  const double step = axes.empty() ? 0 : element_of(constant, 1) - first;
  if (std::abs(first) > Dim::kMaxExtent || std::abs(step) > 1) return std::nullopt;
  for (int64_t i = 0; i < element_count(constant); ++i) {
    if (element_of(constant, i) != first + step * static_cast<double>(i)) return std::nullopt;
  }
  return static_cast<int64_t>(first) + (axes.empty() ? Dim(0) : static_cast<int64_t>(step) * at[axes[0]]);
}

std::optional<Dim> integer_within(const Builder& b, const Expr& x, const Position& at, int depth) {
  if (x.dtype() != DType::kI64 && x.dtype() != DType::kI32) return std::nullopt;
  if (x.is_constant()) return ramp_at(x, at);
  if (const auto known = x.tracked(); known && known->size() == 1) {
    // A number that is read from a tensor may be large enough for a sum to wrap.
    const Dim& number = known->front();
    const int64_t limit = x.dtype() == DType::kI64 ? Dim::kMaxExtent << 8 : Dim::kMaxExtent;
    return number.lower_bound() >= -limit && number.upper_bound() <= limit ? std::optional(number) : std::nullopt;
  }
  const Binding* call = b.producer(x);
  if (call == nullptr || depth == 0) return std::nullopt;
  if (call->is("iota")) return at[0];
  const bool passes_on = call->is("cast") || call->op->view_rule;
  if (!passes_on && !call->is("add") && !call->is("sub")) return std::nullopt;

  std::vector<Dim> operands;
  for (const Expr& arg : call->args) {
    const std::optional<Position> within = position_in(*call, arg, at);
    const std::optional<Dim> operand = within ? integer_within(b, arg, *within, depth - 1) : std::nullopt;
    if (!operand) return std::nullopt;
    operands.push_back(*operand);
  }
  if (passes_on) return operands[0];
  return call->is("add") ? operands[0] + operands[1] : operands[0] - operands[1];
}

Expr unexpanded_within(Builder& b, const Expr& x, int& budget) {
  const Binding* call = --budget >= 0 ? b.producer(x) : nullptr;
  if (call == nullptr || call->args.empty() || !position_in(*call, call->args[0], Position(x.rank(), 0))) return x;
  std::vector<Expr> args;
  for (const Expr& arg : call->args) args.push_back(unexpanded_within(b, arg, budget));
  if (args == call->args && !call->is("expand")) return x;
  const Expr again = call->op->view_rule ? view_again(b, *call, args[0]) : b.call(call->op->name, args, call->attrs);
  return again.shape() == x.shape() ? x : again;
}

}  // namespace

std::optional<Position> position_in(const Binding& call, const Expr& operand, const Position& at) {
  const Expr& result = call.result();
  Position within(operand.rank(), 0);
  if (call.is("transpose")) return permute(at, inverse_permutation(call.attrs.as<TransposeAttrs>().perm));
  if (call.is("reshape")) {
    const std::vector<int> from = long_axes(operand);
    const std::vector<int> to = long_axes(result);
    const auto agree = [&](int first, int second) { return operand.dim(first) == result.dim(second); };
    if (!std::ranges::equal(from, to, agree)) return std::nullopt;
    for (size_t i = 0; i < from.size(); ++i) within[from[i]] = at[to[i]];
    return within;
  }
  if (!call.is("slice") && !call.is("expand") && call.op->fusion_class != Fusion::kElementwise) return std::nullopt;
  for (const int axis : long_axes(operand)) {
    if (call.is("slice")) {
      const auto& attrs = call.attrs.as<SliceAttrs>();
      within[axis] = attrs.starts[axis] + at[axis] * attrs.steps[axis];
    } else {
      within[axis] =
          operand.dim(axis) == result.dim(axis) ? at[axis] : select(equal(operand.dim(axis), 1), 0, at[axis]);
    }
  }
  return within;
}

Expr view_again(Builder& b, const Binding& view, const Expr& x) {
  if (x.rank() == 0) return x;
  if (view.is("transpose")) return op::transpose(b, x, view.attrs.as<TransposeAttrs>().perm);
  Shape shape(view.result().rank(), 1);
  if (view.is("reshape")) {
    const std::vector<int> from = long_axes(view.args[0]);
    const std::vector<int> to = long_axes(view.result());
    for (size_t i = 0; i < from.size(); ++i) shape[to[i]] = x.dim(from[i]);
    return op::reshape(b, x, shape);
  }
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  for (const int axis : long_axes(x)) {
    shape[axis] = view.result().dim(axis);
    if (!view.is("slice")) continue;
    starts[axis] = view.attrs.as<SliceAttrs>().starts[axis];
    steps[axis] = view.attrs.as<SliceAttrs>().steps[axis];
  }
  return view.is("slice") ? op::slice(b, x, starts, steps, shape) : op::expand(b, x, shape);
}

Expr unexpanded(Builder& b, const Expr& x) {
  int budget = 32;
  return unexpanded_within(b, x, budget);
}

std::optional<double> uniform_value(const Builder& b, Expr x) {
  for (const Binding* call = b.producer(x); call != nullptr && call->op->view_rule; call = b.producer(x))
    x = call->args[0];
  if (!is_readable(x) || !is_filled_with(x, element_of(x, 0))) return std::nullopt;
  return element_of(x, 0);
}

std::optional<Dim> integer_at(const Builder& b, const Expr& x, const Position& at) {
  constexpr int kDeepest = 10;
  return integer_within(b, x, at, kDeepest);
}

std::optional<std::vector<Dim>> band_margins(const Expr& constant, const Position& at,
                                             const std::function<bool(double)>& holds) {
  const std::vector<int> axes = long_axes(constant);
  if (!is_readable(constant) || axes.size() != 2) return std::nullopt;
  const int64_t rows = constant.dim(axes[0]).value();
  const int64_t columns = constant.dim(axes[1]).value();
  const auto holds_at = [&](int64_t row, int64_t column) {
    return holds(element_of(constant, row * columns + column));
  };
  const auto holds_on = [&](int64_t diagonal) {
    return holds_at(std::max<int64_t>(-diagonal, 0), std::max<int64_t>(diagonal, 0));
  };
  int64_t lowest = 1 - rows;
  int64_t highest = columns - 1;
  while (lowest <= highest && !holds_on(lowest)) ++lowest;
  while (lowest <= highest && !holds_on(highest)) --highest;
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t column = 0; column < columns; ++column) {
      if (holds_at(row, column) != (lowest <= column - row && column - row <= highest)) return std::nullopt;
    }
  }
  const Dim diagonal = at[axes[1]] - at[axes[0]];
  std::vector<Dim> margins;
  if (lowest > 1 - rows) margins.push_back(diagonal - lowest + 1);
  if (highest < columns - 1) margins.push_back(highest - diagonal + 1);
  return margins;
}

}  // namespace kiln
