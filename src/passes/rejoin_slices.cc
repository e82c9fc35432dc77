// Undoes a split whose pieces are concatenated again, side by side:
//
//   concat(x[0:32], x[32:64], y)   =>   concat(x, y)
//
// The producer of x can then write straight into the concatenation, and other readers of the pieces view it there.
#include "ir/ops/movement.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

/// How many parts from `first` on are together the whole of one tensor, and that tensor; 0 if there is none.
std::pair<size_t, Expr> whole_at(const Binding& concat, size_t first, const Rewriter& rewriter) {
  const int axis = concat.attrs.as<AxisAttrs>().axis;
  Expr whole;
  Shape next(concat.result().rank(), 0);
  for (size_t i = first; i < concat.args.size(); ++i) {
    const Binding* slice = rewriter.producer_if(concat.args[i], "slice");
    if (slice == nullptr || (whole && slice->args[0] != whole)) break;
    whole = slice->args[0];
    const auto& attrs = slice->attrs.as<SliceAttrs>();
    if (attrs.starts != next || attrs.steps != Shape(next.size(), 1)) break;
    next[axis] = next[axis] + attrs.sizes[axis];
    Shape covered = attrs.sizes;
    covered[axis] = next[axis];
    if (covered == whole.shape()) return {i - first + 1, whole};
  }
  return {0, {}};
}

std::optional<std::vector<Expr>> rejoin(const Binding& call, Rewriter& rewriter) {
  if (!call.is("concat")) return std::nullopt;
  Binding joined = call;
  joined.args.clear();
  for (size_t i = 0; i < call.args.size();) {
    const auto [parts, whole] = whole_at(call, i, rewriter);
    joined.args.push_back(parts > 0 ? whole : call.args[i]);
    i += parts > 0 ? parts : 1;
  }
  if (joined.args == call.args) return std::nullopt;
  rewriter.append(std::move(joined));
  return call.results;
}

}  // namespace

Function rejoin_slices(const Function& function, const Target& /*target*/) { return rewrite(function, rejoin); }

}  // namespace kiln
