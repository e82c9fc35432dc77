#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ir/expr.h"

namespace kiln {

/// Where a value lives, if not densely in storage of its own.
struct Placement {
  /// A parameter, a constant or a result that has no placement itself. It may be the result of a later binding (a
  /// concatenation that its operands' producers fill), so its storage lives from the first use of any value in it.
  Expr base;
  View view;
};

using Placements = std::unordered_map<Expr, Placement>;

/// A function that is ready for code generation. Its bindings are `kernel` calls, Fusion::kHost operators, and others
/// (views, and concatenations made in place) that take no work because the placements already say what they do.
/// Operands of host operators, and the results of a function, are dense, though perhaps at an offset in a base.
struct PlacedFunction {
  Function function;
  /// Covers the bodies of `if` and `loop` too.
  Placements placements;
  /// The values in a GPU's memory, those of bodies too. A constant is wherever its reader runs.
  std::unordered_set<Expr> on_gpu;
};

}  // namespace kiln
