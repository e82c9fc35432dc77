#include "passes/attention/matrices.h"

#include <algorithm>
#include <cmath>

#include "ir/ops/attention.h"
#include "ir/ops/movement.h"
#include "ir/ops/sizes.h"

namespace kiln {
namespace {

Shape matrix_of(const Expr& x) { return axes_between(x.shape(), x.rank() - 2, x.rank()); }

Ints swapping_last_two(int rank) {
  Ints perm = identity_permutation(rank);
  std::swap(perm[rank - 2], perm[rank - 1]);
  return perm;
}

bool widens(const Binding& call) { return call.is("cast") && is_16_bit_float(call.args[0].dtype()); }

/// The operand of an expand, grown along all but the axes where it is known to be 1.
Expr unrepeated(Builder& b, const Binding& expand) {
  const Expr& x = expand.args[0];
  Shape shape = expand.result().shape();
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    if (x.dim(axis).is(1)) shape[axis] = 1;
  }
  return op::expand(b, x, shape);
}

}  // namespace

Shape stack_of(const Expr& x) { return axes_between(x.shape(), 0, x.rank() - 2); }

std::optional<double> scalar_of(const Expr& x) {
  if (!x.is_constant() || x.dtype() != DType::kF32 || !volume(x.shape()).is(1)) return std::nullopt;
  const float value = x.elements<float>()[0];
  return std::isfinite(value) ? std::optional<double>(value) : std::nullopt;
}

std::optional<std::pair<Expr, double>> as_scaling(const Binding& call) {
  if (!call.is("mul") && !call.is("div")) return std::nullopt;
  const int constant = call.is("mul") && scalar_of(call.args[0]) ? 0 : 1;
  const std::optional<double> number = scalar_of(call.args[constant]);
  const Expr& scaled = call.args[1 - constant];
  if (!number || *number == 0 || scaled.rank() != call.result().rank()) return std::nullopt;
  return std::pair(scaled, call.is("mul") ? *number : 1 / *number);
}

bool restacks(const Binding& call) {
  return call.is("reshape") && call.args[0].rank() >= 2 && matrix_of(call.args[0]) == matrix_of(call.result());
}

bool keeps_heads(const Binding& call, const Dim& heads) {
  if (!call.is("expand")) return false;
  const Shape from = stack_of(call.args[0]);
  const Shape to = stack_of(call.result());
  return from == to || (from.size() == 2 && from[1] == heads && to[1] == heads);
}

Matrices origin_of(Rewriter& rewriter, const Expr& x, const Shape& stack, const Dim& heads, bool may_scale,
                   bool transposes) {
  Matrices origin{.value = x};
  // Where the product itself broadcasts, only the axes that it was given line up with its own.
  const bool is_whole = stack_of(x) == stack;
  const Binding* repeat = nullptr;
  while (const Binding* call = rewriter.producer(origin.value)) {
    const auto scaling = may_scale && rewriter.uses(origin.value) == 1 ? as_scaling(*call) : std::nullopt;
    const bool expands = is_whole && call->is("expand") && matrix_of(call->args[0]) == matrix_of(origin.value);
    if (scaling) {
      origin.factor *= scaling->second;
    } else if (call->is("transpose") &&
               call->attrs.as<TransposeAttrs>().perm == swapping_last_two(origin.value.rank())) {
      transposes = !transposes;
    } else if (!widens(*call) && !(is_whole && restacks(*call)) && !(expands && keeps_heads(*call, heads))) {
      repeat = expands ? call : nullptr;
      break;
    }
    origin.value = scaling ? scaling->first : call->args[0];
  }
  origin.stack = is_whole ? stack_of(origin.value) : stack;
  if (repeat != nullptr) origin.value = unrepeated(rewriter, *repeat);
  if (transposes) origin.value = op::transpose(rewriter, origin.value, swapping_last_two(origin.value.rank()));
  return origin;
}

Expr before_widening(Builder& b, const Expr& x) {
  std::vector<const Binding*> views;
  const Binding* call = b.producer(x);
  for (; call != nullptr && call->op->view_rule; call = b.producer(call->args[0])) views.push_back(call);
  if (call == nullptr || !widens(*call)) return x;
  Expr narrow = call->args[0];
  for (auto view = views.rbegin(); view != views.rend(); ++view)
    narrow = b.call((*view)->op->name, {narrow}, (*view)->attrs);
  return narrow;
}

Expr by_heads(Builder& b, const Matrices& matrices, const Dim& heads, bool shares_heads) {
  const Shape& stack = matrices.stack;
  const auto rank = static_cast<int>(stack.size());
  const Expr x = op::reshape(b, matrices.value, with_rank(matrices.value.shape(), rank + 2));
  int first_head = rank;
  while (first_head >= 0 && volume(axes_between(stack, first_head, rank)) != heads) --first_head;

  // Each of the two axes either broadcasts as a whole, or is spelt out.
  Shape whole = x.shape();
  const auto spell_out = [&](int begin, int end) {
    if (volume(axes_between(whole, begin, end)).is(1)) return Dim(1);
    for (int axis = begin; axis < end; ++axis) {
      if (whole[axis].is(1)) whole[axis] = stack[axis];
    }
    return volume(axes_between(whole, begin, end));
  };
  Shape leading;
  if (first_head < 0) {
    const Dim all = spell_out(0, rank);
    leading = all.is(1) ? Shape{1, 1} : Shape{floor_div(all, heads), heads};
  } else {
    int end = rank;
    while (shares_heads && end > first_head && whole[end - 1].is(1)) --end;
    leading = {spell_out(0, first_head), spell_out(first_head, end)};
  }
  return op::reshape(b, op::expand(b, x, whole), joined(leading, matrix_of(x)));
}

}  // namespace kiln
