// Replaces each call on constants by its result.

#include <algorithm>

#include "codegen/evaluate.h"
#include "ir/elements.h"
#include "ir/rewrite.h"
#include "passes/pass.h"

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

std::optional<std::vector<Expr>> fold(const Binding& call, Rewriter& /*rewriter*/) {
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

Function fold_constants(const Function& function, const Target& /*target*/) { return rewrite(function, fold); }

}  // namespace

KILN_PASS("fold-constants", 100, fold_constants).describe("Computes the calls whose operands are all constants.");

}  // namespace kiln
