#pragma once
// What the passes do for a model with states.

#include <span>

#include "ir/placement.h"
#include "ir/state.h"
#include "target/target.h"

namespace kiln {

/// Makes result `logits`, of shape [batch, tokens, vocabulary], give only the rows that `wanted_rows_symbol` asks for.
void ask_for_last_rows(Function& function, int logits);
/// The pass that then spares the work of the other rows.
Function hoist_last_rows(const Function& function, const Target& target);

/// For each state that is `concat(its input, ...)`, a place in a base whose growing axis is as long as the room.
Placements placements_with_room(const Function& function, std::span<const State> states);
/// As the other `place`, but starts from those.
PlacedFunction place(const Function& function, bool use_views, const Target& target, std::span<const State> states);

}  // namespace kiln
