#pragma once
// A state is an output that is the next step's input. One version of a model serves plain runs and steps alike, because
// two symbols that no input defines tell it which it is in. The host program asks the runtime for them.

#include <vector>

#include "ir/type.h"
#include "runtime/state_tables.h"

namespace kiln {

struct State {
  /// Among the parameters and the results.
  int input = 0, output = 0;
  /// -1 if a step makes it no longer.
  int growing_axis = -1;
  std::vector<runtime::StartSize> start;
};

/// What generation needs to know of a model.
struct Decoder {
  /// One for each parameter.
  std::vector<runtime::InputRole> roles;
  /// Among the results; -1 if there are none.
  int logits = -1;
};

/// In a step, how long the growing axis of a state may become in the memory where it lies. 0 in a plain run.
Dim room_symbol();
/// How many of the last rows of logits are wanted. Unlimited, except in generation.
Dim wanted_rows_symbol();

/// With those two symbols as a plain run has them.
Dim in_plain_run(const Dim& size);
TensorType in_plain_run(TensorType type);

bool mentions(const Dim& size, const Dim& symbol);

}  // namespace kiln
