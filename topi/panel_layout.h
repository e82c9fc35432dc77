#pragma once

#include <fmt/format.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "ir/type.h"
#include "runtime/derivation.h"

namespace kiln::topi {

inline constexpr int64_t kNoWeight = -1;

inline std::string order_of(const std::string& matrix, const Ints& weight_of_step) {
  const std::string_view bytes(reinterpret_cast<const char*>(weight_of_step.data()),
                               weight_of_step.size() * sizeof(int64_t));
  return fmt::format("{}, order {:x}", matrix, std::hash<std::string_view>()(bytes));
}

/// Weights in panels. A library stores those of one `matrix` once, whatever the tile.
struct PanelLayout {
  /// Tells apart the ways to read a constant as columns.
  std::string matrix;
  /// For each step, which of a column's weights it has, or kNoWeight for zeros.
  Ints weight_of_step;
  DType dtype = DType::kF32;
  runtime::Panels stored;
  /// If it has points, the kernel reads `transformed` in place of what is stored.
  runtime::WeightTransform transform;
  runtime::Panels transformed;
  /// The stored panels are so many groups', each of so many columns.
  int64_t groups = 1, group_columns = 0;
};

}  // namespace kiln::topi
