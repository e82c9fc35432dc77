#pragma once
// Finds the values that a loop carries and only lengthens, such as a sequence that each trip appends to. They grow
// where they lie, so n trips move O(n) bytes.

#include <vector>

#include "codegen/host/plan.h"

namespace kiln::host {

struct Append {
  /// Among the carried values.
  size_t index;
  /// The body's parameter, and the block that is to start with its elements.
  Expr past, base;
  /// The kernel that would copy them there.
  const Binding* copy;
};

std::vector<Append> find_appends(const FunctionPlan& body, size_t carried, const Placements& placements);

}  // namespace kiln::host
