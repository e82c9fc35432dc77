// Replaces each call on constants by its result.

#include <algorithm>

#include "fold/evaluate.h"
#include "ir/elements.h"
#include "ir/ops/host.h"
#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

constexpr int64_t kAlwaysFoldedBytes = 1 << 20;
/// Leaves room for the widest cast, from one byte to eight.
constexpr int64_t kMaxGrowth = 8;

int64_t total_bytes(const std::vector<Expr>& values) {
  int64_t total = 0;
  for (const Expr& value : values) total += element_count(value) * byte_size(value.dtype());
  return total;
}

std::optional<std::vector<Expr>> fold(const Binding& call, Rewriter& rewriter);

/// Moves the constants that are passed to the bodies of an `if` or a `loop` into them, where they can be packed.
std::optional<std::vector<Expr>> sink_constants(Binding call, Rewriter& rewriter) {
  const int first_passed = call.is("if") ? 1 : 0;
  const int first_invariant = call.is("if") ? 1 : 2 + call.attrs.as<LoopAttrs>().carried;
  const auto invariants = std::span(call.args).subspan(first_invariant);
  if (std::ranges::none_of(invariants, &Expr::is_constant)) return std::nullopt;

  for (FunctionPtr& shared : call.bodies) {
    Function body = *shared;
    std::unordered_map<Expr, Expr> constants;
    for (int i = first_invariant; i < std::ssize(call.args); ++i) {
      if (call.args[i].is_constant()) constants.emplace(body.params[i - first_passed], call.args[i]);
    }
    const auto substitute = [&](Expr& value) {
      if (const auto found = constants.find(value); found != constants.end()) value = found->second;
    };
    std::erase_if(body.params, [&](const Expr& param) { return constants.contains(param); });
    for (Binding& binding : body.bindings) std::ranges::for_each(binding.args, substitute);
    std::ranges::for_each(body.results, substitute);
    shared = std::make_shared<const Function>(rewrite(body, fold));
  }
  call.args.erase(std::remove_if(call.args.begin() + first_invariant, call.args.end(), std::mem_fn(&Expr::is_constant)),
                  call.args.end());
  std::vector<Expr> results = call.results;
  rewriter.append(std::move(call));
  return results;
}

std::optional<std::vector<Expr>> fold(const Binding& call, Rewriter& rewriter) {
  if (call.is("if") || call.is("loop")) return sink_constants(call, rewriter);
  const auto has_static_shape = [](const Expr& value) { return is_static(value.shape()); };
  if (!std::ranges::all_of(call.args, &Expr::is_constant) || !std::ranges::all_of(call.results, has_static_shape)) {
    return std::nullopt;
  }
  // A large expand or range is cheaper to compute where it is read than to store in the library.
  if (total_bytes(call.results) > std::max(kAlwaysFoldedBytes, kMaxGrowth * total_bytes(call.args)))
    return std::nullopt;
  try {
    return evaluate_constants(call);
  } catch (Error& fault) {
    throw std::move(fault).at(describe(call.span));
  }
}

}  // namespace

Function fold_constants(const Function& function, const Target& /*target*/) { return rewrite(function, fold); }

}  // namespace kiln
