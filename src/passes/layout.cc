// Moves transposes towards the outputs, until they meet and cancel:
//
//   transpose(relu(transpose(x, p)), inverse p)  =>  relu(x)
//
// Convolutions and pools are channels-last in the IR, and converters wrap each in two transposes. After this pass a
// network is channels-last from its first convolution to its last, and the transposes that remain are views.
//
// A one-dimensional convolution is an image of one row in the IR. The reshape that drops that axis moves on likewise,
// so that the elementwise calls after it can join the convolution's kernel.

#include <tuple>
#include <unordered_map>
#include <unordered_set>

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

/// The newest operand of those that are `eligible`, if any has an age.
template <typename Test>
Expr newest_operand(const Binding& call, const Ages& ages, const Test& eligible) {
  Expr leader;
  size_t newest = 0;
  for (const Expr& arg : call.args) {
    const auto age = ages.find(arg);
    if (eligible(arg) && age != ages.end() && age->second >= newest) std::tie(leader, newest) = *age;
  }
  return leader;
}

/// The transpose to move past `call`, if any. An elementwise call goes by its newest operand of full size, since fusion
/// will put it in that one's kernel. So add(x, transpose(conv(...))) takes the convolution's layout, whatever x has.
const Binding* leading_transpose(const Binding& call, const Rewriter& rewriter, const Ages& ages) {
  const Expr leader = newest_operand(call, ages, [&](const Expr& arg) {
    return call.op->fusion_class == Fusion::kElementwise ? arg.shape() == call.result().shape()
                                                         : rewriter.producer_if(arg, "transpose") != nullptr;
  });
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

/// [batch, length, channels] as [batch, 1, length, channels].
Expr as_image(Rewriter& rewriter, const Expr& x) {
  const Binding* earlier = rewriter.producer_if(x, "reshape");
  const Shape shape{x.dim(0), 1, x.dim(1), x.dim(2)};
  return earlier != nullptr && earlier->args[0].shape() == shape ? earlier->args[0] : op::unsqueeze(rewriter, x, 1);
}

/// `convolved` holds the images that come from a convolution through elementwise calls alone.
Results sink_row_reshape(const Binding& call, Rewriter& rewriter, const Ages& ages,
                         std::unordered_set<Expr>& convolved) {
  if (call.results.size() != 1) return std::nullopt;
  const bool elementwise = call.op->fusion_class == Fusion::kElementwise;
  const auto is_convolved = [&](const Expr& arg) { return convolved.contains(arg); };
  if (call.is("conv") || (elementwise && std::ranges::any_of(call.args, is_convolved))) convolved.insert(call.result());
  if (!elementwise || call.result().rank() != 3) return std::nullopt;

  const Shape& shape = call.result().shape();
  const Shape image{shape[0], 1, shape[1], shape[2]};
  const Expr leader = newest_operand(call, ages, [&](const Expr& arg) { return arg.shape() == shape; });
  const Binding* reshape = leader ? rewriter.producer_if(leader, "reshape") : nullptr;
  if (reshape == nullptr || !is_convolved(reshape->args[0]) || reshape->args[0].shape() != image) return std::nullopt;
  std::vector<Expr> args;
  args.reserve(call.args.size());
  for (const Expr& arg : call.args) args.push_back(arg.rank() == 0 ? arg : as_image(rewriter, arg));
  const Expr moved = Expr::variable({call.result().dtype(), image});
  convolved.insert(moved);
  rewriter.append({.op = call.op, .args = std::move(args), .attrs = call.attrs, .results = {moved}, .span = call.span});
  return {{op::squeeze(rewriter, moved, 1)}};
}

/// `rule` also gets the ages of the values so far.
template <typename Rule>
Function rewrite_with_ages(const Function& function, const Rule& rule) {
  Ages ages;
  return rewrite(function, [&](const Binding& call, Rewriter& rewriter) {
    Results results = rule(call, rewriter, ages);
    for (const Expr& result : results ? *results : call.results) ages.try_emplace(result, ages.size());
    return results;
  });
}

void gather_results(const Function& function, std::unordered_set<Expr>& results) {
  results.insert(function.results.begin(), function.results.end());
  for (const Binding& call : function.bindings) {
    for (const FunctionPtr& body : call.bodies) gather_results(*body, results);
  }
}

}  // namespace

Function choose_layout(const Function& function, const Target& target) {
  std::unordered_set<Expr> leaving, convolved;
  gather_results(function, leaving);
  const auto sink_unless_cached = [&](const Binding& call, Rewriter& rewriter, const Ages& ages) {
    // A cache comes in and goes out in the model's layout, and can grow in place only while it keeps that.
    const bool extends_cache =
        call.is("concat") && leaving.contains(call.result()) && rewriter.producer(call.args[0]) == nullptr;
    return extends_cache ? std::nullopt : sink_transpose(call, rewriter, ages);
  };
  const auto sink_reshape = [&](const Binding& call, Rewriter& rewriter, const Ages& ages) {
    return sink_row_reshape(call, rewriter, ages, convolved);
  };
  // Constants that have been rearranged to match their readers are folded again.
  return fold_constants(rewrite_with_ages(rewrite_with_ages(function, sink_unless_cached), sink_reshape), target);
}

}  // namespace kiln
