// Works out which axis of a state grows, and what its open sizes are before the first step.
#include <algorithm>

#include "driver/states.h"
#include "ir/ops/host.h"

namespace kiln {
namespace {

using runtime::StartSize;

bool is_more_with_all_at(int64_t size, const Dim& after, const Dim& before) try {
  const auto fixed = [&](const Dim& symbol) { return std::clamp(size, symbol.lower_bound(), symbol.upper_bound()); };
  return less(before, after).substitute(fixed).is(1);
} catch (const Error&) {
  return false;  // It overflows, so it is no length.
}

/// `past + tokens` and `min(past + tokens, window)` grow. Sizes that broadcast together do not, when they are equal.
bool grows(const Dim& before, const Dim& after) {
  constexpr int64_t kLongChunk = 1024;
  if (before.is_static()) return is_more_with_all_at(1, after, before);
  return mentions(after, before) &&
         (is_more_with_all_at(1, after, before) || is_more_with_all_at(kLongChunk, after, before));
}

class ShapeFinder {
 public:
  ShapeFinder(const Function& function, const std::vector<bool>& is_state) : function_(function), is_state_(is_state) {}

  /// The axis of an input of a step that has this size.
  [[nodiscard]] std::optional<StartSize> source_of(const Dim& symbol) const {
    for (int input = 0; input < std::ssize(function_.params); ++input) {
      for (int axis = 0; !is_state_[input] && axis < function_.params[input].rank(); ++axis) {
        if (function_.params[input].dim(axis) == symbol) return StartSize{input, axis};
      }
    }
    return std::nullopt;
  }

  /// For an axis that does not grow, which is usually the batch.
  [[nodiscard]] StartSize start_of(const Dim& before, const Dim& after) const {
    if (const auto same = source_of(before)) return *same;
    if (after.is_static()) return {.size = after.value()};
    if (const auto given = source_among(after.symbols())) return *given;
    for (const Binding& call : function_.bindings) {
      if (!call.is("guard")) continue;
      const std::vector<Dim> symbols = call.attrs.as<GuardAttrs>().condition.symbols();
      if (symbols.size() != 2 || std::ranges::count(symbols, before) == 0) continue;
      if (const auto tied = source_among(symbols)) return *tied;
    }
    for (int input = 0; input < std::ssize(function_.params); ++input) {
      const Expr& param = function_.params[input];
      if (!is_state_[input] && param.rank() > 1 && !param.dim(0).is_static()) return {input, 0};
    }
    return {.size = 1};
  }

 private:
  [[nodiscard]] std::optional<StartSize> source_among(const std::vector<Dim>& symbols) const {
    for (const Dim& symbol : symbols) {
      if (const auto source = source_of(symbol)) return source;
    }
    return std::nullopt;
  }

  const Function& function_;
  const std::vector<bool>& is_state_;
};

}  // namespace

State describe_state(const std::vector<Module>& cases, int input, int output, const std::vector<bool>& is_state,
                     bool is_cache) {
  const Function& usual = cases.front().main;
  const ShapeFinder finder(usual, is_state);
  const Expr& before = usual.params[input];
  State state{.input = input, .output = output};
  for (int axis = 0; axis < before.rank() && state.growing_axis < 0; ++axis) {
    const auto grows_in = [&](const Module& module) {
      const Expr& after = module.main.results[output];
      return !volume(after.shape()).is(0) && grows(module.main.params[input].dim(axis), after.dim(axis));
    };
    if (std::ranges::any_of(cases, grows_in)) state.growing_axis = axis;
  }
  // A loop or a branch may hide how the length comes about.
  for (int axis = before.rank() - 1; is_cache && axis > 0 && state.growing_axis < 0; --axis) {
    if (!before.dim(axis).is_static() && !finder.source_of(before.dim(axis))) state.growing_axis = axis;
  }
  for (int axis = 0; axis < before.rank(); ++axis) {
    const Dim& size = before.dim(axis);
    state.start.push_back(size.is_static() || axis == state.growing_axis
                              ? StartSize{.size = size.value_or(0)}
                              : finder.start_of(size, usual.results[output].dim(axis)));
  }
  return state;
}

}  // namespace kiln
