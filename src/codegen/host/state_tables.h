#pragma once
// Writes the tables of runtime/state_tables.h.

#include <vector>

#include "codegen/host/emitter.h"
#include "ir/placement.h"
#include "ir/state.h"

namespace kiln::host {

/// A StateInfo for each.
Value describe_states(Emitter& e, const std::vector<State>& states);
/// A StateUse for each.
Value describe_state_uses(Emitter& e, const std::vector<State>& states, const PlacedFunction& code);

}  // namespace kiln::host
