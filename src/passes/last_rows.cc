// Generation reads only the last row of a prompt's logits. So the slice that takes it moves up through the calls that
// treat each row by itself, as far as nothing else reads all rows:
//
//   slice(matmul(normalize(x), w))   =>   matmul(normalize(slice(x)), w)
//
// In a transformer that spares the projection to the vocabulary, and all of the last layer after its attention.
#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/rewrite.h"
#include "passes/state.h"

namespace kiln {
namespace {

/// The volume of all axes but the last `dropped`.
Dim leading_volume(const Expr& value, int dropped = 1) {
  return volume({value.shape().begin(), value.shape().end() - std::min(dropped, value.rank())});
}

bool works_along_last_axis(const Binding& call) {
  if (call.is("softmax")) return call.attrs.as<SoftmaxAttrs>().axis == call.result().rank() - 1;
  if (!call.is("reduce")) return call.is("normalize") || call.is("reshape");
  const List<Dim>& reduced = call.attrs.as<ReduceAttrs>().reduced;
  return !reduced.empty() && std::all_of(reduced.begin(), reduced.end() - 1, [](const Dim& is) { return is.is(0); });
}

bool multiplies_by_weights(const Binding& call) {
  if (!call.is("matmul") && !call.is("integer_matmul") && !call.is("narrow_matmul")) return false;
  return std::ranges::all_of(call.args | std::views::drop(1), [&](const Expr& weights) {
    return is_static(weights.shape()) && (call.is("narrow_matmul") || leading_volume(weights, 2).is(1));
  });
}

class Hoister {
 public:
  Hoister(const Function& function, const Binding& slice)
      : source_(function),
        slice_(slice),
        batch_(slice.args[0].dim(0)),
        length_(slice.args[0].dim(1)),
        kept_(slice.result().dim(1)) {}

  Function run() {
    const std::unordered_set<const Binding*> tail = find_tail();
    hoisted_ = {.params = source_.params, .results = source_.results};
    for (const Binding& call : source_.bindings) {
      if (tail.contains(&call)) {
        shorten(call);
      } else if (&call != &slice_) {
        hoisted_.bindings.push_back(call);
      }
    }
    // A slice that spares nothing would only cost a copy.
    const Expr& logits = slice_.args[0];
    std::ranges::replace(hoisted_.results, slice_.result(), tail.empty() ? logits : shortened_.at(logits));
    return std::move(hoisted_);
  }

 private:
  /// Whether it has a row for each token.
  [[nodiscard]] bool has_rows(const Expr& value) const {
    return value.rank() >= 2 && leading_volume(value) == batch_ * length_;
  }

  /// Whether each row of the result comes from that row of the operands that have rows, and from no other.
  [[nodiscard]] bool is_row_wise(const Binding& call) const {
    if (call.op->fusion_class == Fusion::kElementwise)
      return std::ranges::all_of(call.args, [&](const Expr& x) { return has_rows(x) || leading_volume(x).is(1); });
    return (works_along_last_axis(call) || multiplies_by_weights(call)) && has_rows(call.args[0]);
  }

  /// The row-wise calls whose results only the slice, or others of them, read.
  [[nodiscard]] std::unordered_set<const Binding*> find_tail() const {
    std::unordered_map<Expr, int> other_readers = count_uses(source_);
    --other_readers[slice_.args[0]];
    std::unordered_set<const Binding*> tail;
    for (const Binding& call : source_.bindings | std::views::reverse) {
      if (call.results.size() != 1 || other_readers[call.result()] != 0) continue;
      if (!has_rows(call.result()) || !is_row_wise(call)) continue;
      tail.insert(&call);
      for (const Expr& arg : call.args) other_readers[arg] -= has_rows(arg) ? 1 : 0;
    }
    return tail;
  }

  [[nodiscard]] Shape short_shape(const Expr& value) const {
    if (value.rank() == 2) return {batch_ * kept_, value.dim(-1)};
    Shape shape(value.rank() - 3, 1);
    shape.insert(shape.end(), {batch_, kept_, value.dim(-1)});
    return shape;
  }

  Expr add(Binding call, DType dtype, Shape shape) {
    call.results = {Expr::variable({dtype, std::move(shape)})};
    return hoisted_.bindings.emplace_back(std::move(call)).result();
  }

  Expr reshape(const Expr& value, const Shape& shape, const Span& span) {
    if (value.shape() == shape) return value;
    return add({.op = &Op::get("reshape"), .args = {value}, .attrs = ShapeAttrs{.shape = shape}, .span = span},
               value.dtype(), shape);
  }

  Expr last_rows_of(const Expr& value, const Span& span) {
    if (const auto found = shortened_.find(value); found != shortened_.end()) return found->second;
    const Dim& width = value.dim(-1);
    Binding cut = slice_;
    SliceAttrs attrs = cut.attrs.as<SliceAttrs>();
    attrs.sizes[2] = width;
    cut.attrs = attrs;
    cut.args = {reshape(value, {batch_, length_, width}, span)};
    cut.span = span;
    // By way of a matrix, so that the rows of a batch lie evenly and one product can take them all.
    const Expr matrix = reshape(add(cut, value.dtype(), attrs.sizes), {batch_ * kept_, width}, span);
    return shortened_[value] = reshape(matrix, short_shape(value), span);
  }

  void shorten(Binding call) {
    const Expr whole = call.result();
    for (Expr& arg : call.args) {
      if (has_rows(arg)) arg = last_rows_of(arg, call.span);
    }
    if (call.is("reshape")) call.attrs = ShapeAttrs{.shape = short_shape(whole)};
    shortened_[whole] = add(std::move(call), whole.dtype(), short_shape(whole));
  }

  const Function& source_;
  const Binding& slice_;
  Dim batch_, length_, kept_;
  std::unordered_map<Expr, Expr> shortened_;
  Function hoisted_;
};

}  // namespace

void ask_for_last_rows(Function& function, int logits) {
  Expr& result = function.results.at(logits);
  if (result.rank() != 3 || result.dim(1).is_static()) return;
  const Dim kept = min(result.dim(1), wanted_rows_symbol());
  SliceAttrs attrs;
  attrs.starts = Shape{0, result.dim(1) - kept, 0};
  attrs.steps = Shape{1, 1, 1};
  attrs.sizes = Shape{result.dim(0), kept, result.dim(2)};
  const Expr last = Expr::variable({result.dtype(), attrs.sizes}, result.name());
  function.bindings.push_back({.op = &Op::get("slice"), .args = {result}, .attrs = attrs, .results = {last}});
  result = last;
}

Function hoist_last_rows(const Function& function, const Target& /*target*/) {
  const auto slice = std::ranges::find_if(function.bindings, [&](const Binding& call) {
    return call.is("slice") && call.result().rank() == 3 && mentions(call.result().dim(1), wanted_rows_symbol()) &&
           std::ranges::count(function.results, call.result()) > 0;
  });
  return slice == function.bindings.end() ? function : Hoister(function, *slice).run();
}

}  // namespace kiln
