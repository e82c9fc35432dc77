// Finds the states that can grow where they lie.
#include <algorithm>

#include "ir/ops/host.h"
#include "ir/ops/movement.h"
#include "ir/rewrite.h"
#include "passes/state.h"

namespace kiln {
namespace {

class GrowthFinder {
 public:
  explicit GrowthFinder(const Function& function) : function_(function), uses_(count_uses(function)) {
    for (const Binding& call : function.bindings) {
      if (call.is("concat") || call.is("reshape")) makers_.emplace(call.result(), &call);
      if (call.is("guard")) guarded_.insert(call.attrs.as<GuardAttrs>().condition);
    }
    for (const Expr& param : function.params) input_sizes_.insert(param.shape().begin(), param.shape().end());
  }

  /// The axis along which `present` is `past` and then more.
  [[nodiscard]] std::optional<int> axis_of(const Expr& past, const Expr& present) const {
    const Binding* concat = maker_if(present, "concat");
    if (concat == nullptr || std::ranges::count(function_.results, present) != 1) return std::nullopt;
    const int axis = concat->attrs.as<AxisAttrs>().axis;
    const Expr& first = concat->args[0];
    if (first != past && !is_reshaped_only_if_empty(first, past, axis)) return std::nullopt;
    // Any other reader of the past would take it to be dense.
    if (uses_.at(past) != 1 || uses_.at(first) != 1 || past.dim(axis).is_static()) return std::nullopt;
    const auto is_known = [&](const Expr& part) { return is_sized_by_inputs(part); };
    return std::ranges::all_of(concat->args, is_known) ? std::optional(axis) : std::nullopt;
  }

 private:
  [[nodiscard]] const Binding* maker_if(const Expr& value, std::string_view op) const {
    const auto found = makers_.find(value);
    return found != makers_.end() && found->second->is(op) ? found->second : nullptr;
  }

  [[nodiscard]] bool is_sized_by_inputs(const Expr& value) const {
    return std::ranges::all_of(volume(value.shape()).symbols(),
                               [&](const Dim& symbol) { return input_sizes_.contains(symbol); });
  }

  /// A model's general version lets an empty part of a concatenation have other sizes, and reshapes it.
  [[nodiscard]] bool is_reshaped_only_if_empty(const Expr& part, const Expr& past, int axis) const {
    const Binding* reshape = maker_if(part, "reshape");
    if (reshape == nullptr || reshape->args[0] != past || past.rank() != part.rank()) return false;
    Dim agree = 1;
    for (int k = 0; k < past.rank(); ++k) agree = both(agree, equal(past.dim(k), part.dim(k)));
    const Dim condition = either(negation(less(0, past.dim(axis))), agree);
    return past.dim(axis) == part.dim(axis) && (condition.is(1) || guarded_.contains(condition));
  }

  const Function& function_;
  std::unordered_map<Expr, int> uses_;
  std::unordered_map<Expr, const Binding*> makers_;
  std::unordered_set<Dim> guarded_, input_sizes_;
};

}  // namespace

Placements placements_with_room(const Function& function, std::span<const State> states) {
  Placements placements;
  if (states.empty()) return placements;
  const GrowthFinder finder(function);
  for (const State& state : states) {
    const Expr& present = function.results.at(state.output);
    const std::optional<int> axis = finder.axis_of(function.params.at(state.input), present);
    if (!axis) continue;
    TensorType roomy = present.type();
    roomy.shape[*axis] = max(roomy[*axis], room_symbol());
    placements[present] = {Expr::variable(roomy, present.name()), {0, dense_strides(roomy.shape)}};
  }
  return placements;
}

}  // namespace kiln
