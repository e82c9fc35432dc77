// With the halves of a row on an axis of their own, swapping them is a slice that steps backwards:
//
//   y * cos + concat(-x[half:], x[:half]) * sin   =>   y * cos + x[::-1] * (-1, 1) * sin
//
// That is one elementwise kernel instead of three.
#include "passes/attention/rotation.h"

#include "ir/compose/elementwise.h"
#include "ir/ops/movement.h"

namespace kiln {
namespace {

/// The tensor whose rows have `part` as their first or second half, or null.
Expr whole_of(const Rewriter& rewriter, const Expr& part, int half) {
  const Binding* slice = rewriter.producer_if(part, "slice");
  if (slice == nullptr) return {};
  Shape starts(part.rank(), 0);
  starts.back() = half * part.dim(-1);
  Shape whole = part.shape();
  whole.back() = 2 * part.dim(-1);
  const auto& attrs = slice->attrs.as<SliceAttrs>();
  const bool is_half =
      attrs.starts == starts && attrs.steps == Shape(part.rank(), 1) && slice->args[0].shape() == whole;
  return is_half ? slice->args[0] : Expr();
}

/// The x of `concat(-x[half:], x[:half])`, or null.
Expr unturned(const Rewriter& rewriter, const Expr& turned) {
  const Binding* concat = rewriter.producer_if(turned, "concat");
  if (concat == nullptr || concat->args.size() != 2 || concat->attrs.as<AxisAttrs>().axis != turned.rank() - 1)
    return {};
  const Binding* negation = rewriter.producer_if(concat->args[0], "neg");
  const Expr x = whole_of(rewriter, concat->args[1], 0);
  return negation != nullptr && x && whole_of(rewriter, negation->args[0], 1) == x ? x : Expr();
}

}  // namespace

std::optional<Expr> rotate_without_copies(const Binding& sum, Rewriter& rewriter) {
  if (!sum.is("add") || sum.result().dtype() != DType::kF32 || sum.result().rank() >= kMaxRank) return std::nullopt;
  const Binding* along = rewriter.producer_if(sum.args[0], "mul");
  const Binding* across = rewriter.producer_if(sum.args[1], "mul");
  const Expr x = along != nullptr && across != nullptr ? unturned(rewriter, across->args[0]) : Expr();
  if (!x || !x.dim(-1).is_static() || x.dim(-1).is(0)) return std::nullopt;

  rewriter.set_span(merge(merge(along->span, rewriter.producer(across->args[0])->span), merge(across->span, sum.span)));
  const auto in_halves = [&](const Expr& rows) -> compose::Elementwise {
    if (rows.rank() == 0) return {rewriter, rows};
    Shape shape = rows.shape();
    shape.back() = rows.dim(-1).is(1) ? 1 : 2;
    shape.push_back(floor_div(rows.dim(-1), shape.back()));
    return {rewriter, op::reshape(rewriter, rows, shape)};
  };
  const compose::Elementwise swapped(rewriter, op::slice_axis(rewriter, in_halves(x), -2, 1, 2, -1));
  const Expr signs = Expr::constant(DType::kF32, {2, 1}, std::vector{-1.0F, 1.0F});
  const compose::Elementwise first = in_halves(along->args[0]) * in_halves(along->args[1]);
  const compose::Elementwise turned = swapped * signs;
  return op::reshape(rewriter, first + turned * in_halves(across->args[1]), sum.result().shape());
}

}  // namespace kiln
