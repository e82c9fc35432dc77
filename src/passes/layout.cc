// Moves transposes towards the outputs, until they meet and cancel:
//
//   transpose(relu(transpose(x, p)), inverse p)  =>  relu(x)
//
// Convolutions and pools are channels-last in the IR, and converters wrap each in two transposes. After this pass a
// network is channels-last from its first convolution to its last, and the transposes that remain are views.

#include <tuple>
#include <unordered_map>

#include "ir/ops/movement.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

using Results = std::optional<std::vector<Expr>>;

Expr transposed(Rewriter& rewriter, const Expr& x, const Ints& perm) {
  const Binding* earlier = rewriter.producer_if(x, "transpose");
  if (earlier == nullptr) return op::transpose(rewriter, x, perm);
  return op::transpose(rewriter, earlier->args[0], permute<Ints>(earlier->attrs.as<TransposeAttrs>().perm, perm));
}

/// The order in which values were made.
using Ages = std::unordered_map<Expr, size_t>;

/// The transpose to move past `call`, if any. An elementwise call goes by its newest operand of full size, since fusion
/// will put it in that one's kernel. So add(x, transpose(conv(...))) takes the convolution's layout, whatever x has.
const Binding* leading_transpose(const Binding& call, const Rewriter& rewriter, const Ages& ages) {
  Expr leader;
  size_t newest = 0;
  for (const Expr& arg : call.args) {
    const bool eligible = call.op->fusion_class == Fusion::kElementwise
                              ? arg.shape() == call.result().shape()
                              : rewriter.producer_if(arg, "transpose") != nullptr;
    const auto age = ages.find(arg);
    if (eligible && age != ages.end() && age->second >= newest) std::tie(leader, newest) = *age;
  }
  return leader ? rewriter.producer_if(leader, "transpose") : nullptr;
}

Results sink_transpose(const Binding& call, Rewriter& rewriter, const Ages& ages) {
  if (call.is("transpose")) {
    if (rewriter.producer_if(call.args[0], "transpose") == nullptr) return std::nullopt;
    return {{transposed(rewriter, call.args[0], call.attrs.as<TransposeAttrs>().perm)}};
  }
  const bool elementwise = call.op->fusion_class == Fusion::kElementwise;
  if (call.results.size() != 1 || (!elementwise && !call.op->permute_rule)) return std::nullopt;
  const Binding* transpose = leading_transpose(call, rewriter, ages);
  if (transpose == nullptr) return std::nullopt;

  const Ints perm = transpose->attrs.as<TransposeAttrs>().perm;
  const Ints undo = inverse_permutation(perm);
  const std::optional<Attrs> attrs = elementwise ? call.attrs : call.op->permute_rule(call, undo);
  if (!attrs) return std::nullopt;
  std::vector<Expr> args;
  args.reserve(call.args.size());
  for (const Expr& arg : call.args) args.push_back(arg.rank() == 0 ? arg : transposed(rewriter, arg, undo));
  // The result's type is given, not inferred again: where sizes are equal only by a guard, either could be chosen.
  const Expr moved = Expr::variable({call.result().dtype(), permute(call.result().shape(), undo)});
  rewriter.append({.op = call.op, .args = std::move(args), .attrs = *attrs, .results = {moved}, .span = call.span});
  return {{op::transpose(rewriter, moved, perm)}};
}

}  // namespace

Function choose_layout(const Function& function, const Target& target) {
  Ages ages;
  const auto rule = [&](const Binding& call, Rewriter& rewriter) {
    Results results = sink_transpose(call, rewriter, ages);
    for (const Expr& result : results ? *results : call.results) ages.try_emplace(result, ages.size());
    return results;
  };
  // Constants that have been transposed to match their readers are folded again.
  return fold_constants(rewrite(function, rule), target);
}

}  // namespace kiln
