#include "codegen/host/state_tables.h"

#include "codegen/host/plan.h"
#include "ir/rewrite.h"

namespace kiln::host {

using runtime::StateInfo;
using runtime::StateUse;

Value describe_states(Emitter& e, const std::vector<State>& states) {
  std::vector<Record<StateInfo>> rows;
  for (const State& state : states) {
    rows.push_back({{.input = state.input, .output = state.output, .growing_axis = state.growing_axis}});
    rows.back().point(&StateInfo::start, e.data(state.start));
  }
  return e.table(rows);
}

Value describe_state_uses(Emitter& e, const std::vector<State>& states, const PlacedFunction& code) {
  std::vector<StateUse> rows;
  if (states.empty()) return e.data(rows);
  const std::unordered_map<Expr, int> readers = count_uses(code.function);
  for (const State& state : states) {
    const Expr& input = code.function.params.at(state.input);
    const Expr& output = code.function.results.at(state.output);
    const bool keeps = output == input || volume(output.shape()).is(0);
    rows.push_back({keeps ? StateUse::Kind::kKeeps : StateUse::Kind::kReplaces, 0, readers.contains(input) ? 1 : 0});
    const Expr& base = base_of(output, code.placements);
    for (int axis = 0; axis < base.rank(); ++axis) {
      if (mentions(base.dim(axis), room_symbol())) rows.back() = {StateUse::Kind::kAppends, axis, 1};
    }
  }
  return e.data(rows);
}

}  // namespace kiln::host
