#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "ir/builder.h"

namespace kiln {

/// How often each value is an operand or a result of `function`, not counting inside bodies.
std::unordered_map<Expr, int> count_uses(const Function& function);

/// What a rule sees: the function built so far, with the span of the binding at hand.
class Rewriter : public Builder {
 public:
  using Builder::Builder;
  /// How many readers a value of the new function has, counting those of the values that it replaces. At least 1.
  [[nodiscard]] int uses(const Expr& value) const;
  /// The producer of `value` if it calls `op`, else null.
  [[nodiscard]] const Binding* producer_if(const Expr& value, std::string_view op) const;

  std::unordered_map<Expr, int> use_counts;
};

/// Gives values of the same types to stand for the binding's results, or nothing to keep the binding.
using RewriteRule = std::function<std::optional<std::vector<Expr>>(const Binding&, Rewriter&)>;

/// Offers each binding to `rule` in order, with its operands already replaced and its bodies already rewritten, then
/// removes dead code. The bodies of `kernel` calls are left alone.
Function rewrite(const Function& function, const RewriteRule& rule, const Evaluator& evaluator = {});

/// Drops the bindings whose results nothing reads, unless they have an effect or define symbols.
Function remove_dead_code(Function function);

}  // namespace kiln
