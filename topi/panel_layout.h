#pragma once

#include <string>

#include "runtime/derivation.h"

namespace kiln::topi {

/// Float32 weights in panels. A library stores those of one `order` once, whatever the tile.
struct PanelLayout {
  std::string order;
  runtime::Panels stored;
  /// If it has points, the kernel reads `transformed` in place of what is stored.
  runtime::WeightTransform transform;
  runtime::Panels transformed;
  /// The stored panels are so many groups', each of so many columns.
  int64_t groups = 1, group_columns = 0;
};

}  // namespace kiln::topi
