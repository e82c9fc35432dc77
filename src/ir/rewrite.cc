#include "ir/rewrite.h"

#include <algorithm>
#include <memory_resource>
#include <unordered_set>

namespace kiln {
namespace {

/// Rebuilds one function. It forgets a value after its last reader, so that a chain of folded weights does not stay in
/// memory.
class FunctionRewrite {
 public:
  FunctionRewrite(const RewriteRule& rule, Builder builder) : rule_(rule) {
    static_cast<Builder&>(rewriter_) = std::move(builder);
  }

  Function run(const Function& function) {
    rewriter_.use_counts = count_uses(function);
    for (const Binding& binding : function.bindings) visit(binding);
    Function rebuilt = rewriter_.finish(replaced(function.results));
    rebuilt.params = function.params;
    return remove_dead_code(std::move(rebuilt));
  }

 private:
  struct Replacement {
    Expr value;
    int readers_left = 0;
  };

  std::vector<Expr> replaced(std::vector<Expr> values) {
    for (Expr& value : values) {
      const auto found = replacements_.find(value);
      if (found == replacements_.end()) continue;
      value = found->second.value;
      if (--found->second.readers_left == 0) replacements_.erase(found);
    }
    return values;
  }

  void visit(Binding binding) {
    binding.args = replaced(std::move(binding.args));
    if (!binding.is("kernel")) {
      for (FunctionPtr& body : binding.bodies) {
        body = std::make_shared<const Function>(FunctionRewrite(rule_, rewriter_.nested()).run(*body));
      }
    }
    rewriter_.set_span(binding.span);
    const std::optional<std::vector<Expr>> values = rule_(binding, rewriter_);
    if (!values) {
      rewriter_.append(std::move(binding));
      return;
    }
    ensure(values->size() == binding.results.size(), "a rewrite changed the number of results");
    for (size_t i = 0; i < values->size(); ++i) replace(binding, binding.results[i], (*values)[i]);
    for (const Expr& arg : binding.args) add_readers(arg, -1);
  }

  void replace(const Binding& binding, const Expr& old_value, const Expr& new_value) {
    // Two dynamic sizes may be equal without being written alike.
    const auto may_be_equal = [](const Dim& a, const Dim& b) { return !equal(a, b).is(0); };
    if (old_value.dtype() != new_value.dtype() ||
        !std::ranges::equal(old_value.shape(), new_value.shape(), may_be_equal)) {
      throw InternalError(
          fmt::format("a rewrite of {} replaced {} by {}", binding.op->name, old_value.type(), new_value.type()));
    }
    const auto found = rewriter_.use_counts.find(old_value);
    if (found == rewriter_.use_counts.end()) return;
    const int readers = found->second;
    rewriter_.use_counts.erase(found);  // First, because a rule may bind the old value anew.
    replacements_[old_value] = {new_value, readers};
    add_readers(new_value, readers);
  }

  /// A value that gains its first reader starts to read its producer's operands, and one that loses its last stops.
  void add_readers(const Expr& first, int first_change) {
    std::vector<std::pair<Expr, int>> pending = {{first, first_change}};
    while (!pending.empty()) {
      const auto [value, change] = std::move(pending.back());
      pending.pop_back();
      const int before = rewriter_.use_counts[value];
      const int after = rewriter_.use_counts[value] += change;
      if (after <= 0) rewriter_.use_counts.erase(value);
      const Binding* producer = rewriter_.producer(value);
      if (producer == nullptr || (before > 0) == (after > 0)) continue;
      if (after <= 0 && (producer->results.size() > 1 || producer->op->defines_symbols)) continue;
      for (const Expr& arg : producer->args) pending.emplace_back(arg, after > 0 ? 1 : -1);
    }
  }

  const RewriteRule& rule_;
  Rewriter rewriter_;
  std::unordered_map<Expr, Replacement> replacements_;
};

}  // namespace

std::unordered_map<Expr, int> count_uses(const Function& function) {
  std::unordered_map<Expr, int> counts(2 * function.bindings.size());
  for (const Binding& binding : function.bindings) {
    for (const Expr& arg : binding.args) ++counts[arg];
  }
  for (const Expr& result : function.results) ++counts[result];
  return counts;
}

int Rewriter::uses(const Expr& value) const {
  const auto found = use_counts.find(value);
  return found == use_counts.end() ? 1 : std::max(found->second, 1);
}

const Binding* Rewriter::producer_if(const Expr& value, std::string_view op) const {
  const Binding* binding = producer(value);
  return binding != nullptr && binding->is(op) ? binding : nullptr;
}

Function rewrite(const Function& function, const RewriteRule& rule, const Evaluator& evaluator) {
  return FunctionRewrite(rule, Builder(evaluator)).run(function);
}

Function remove_dead_code(Function function) {
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_set<const void*> live(function.bindings.size(), &arena);
  const auto is_live = [&](const Expr& value) { return live.contains(value.identity()); };
  for (const Expr& result : function.results) live.insert(result.identity());
  for (auto binding = function.bindings.rbegin(); binding != function.bindings.rend(); ++binding) {
    if (binding->op->has_effect || binding->op->defines_symbols || std::ranges::any_of(binding->results, is_live)) {
      for (const Expr& arg : binding->args) {
        if (!arg.is_constant()) live.insert(arg.identity());
      }
    } else {
      binding->op = nullptr;
    }
  }
  std::erase_if(function.bindings, [](const Binding& binding) { return binding.op == nullptr; });
  return function;
}

}  // namespace kiln
