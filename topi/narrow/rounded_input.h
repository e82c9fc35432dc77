#pragma once

#include "topi/narrow/panels.h"

namespace kiln::topi::narrow {

/// The rows of a product's input as int8, with a step for each block.
struct RoundedInput {
  /// Defines and schedules the stages. `input` is read at a row and a position of `layout`.
  RoundedInput(FusedCall& call, const Layout& layout, const Dim& rows,
               const std::function<Value(const Value& row, const Value& position)>& input);

  /// [row, group, word]: see Layout::place_of.
  Tensor words;
  /// [row, group, 2]: what 1 stands for, and the sum of the group's integers.
  Tensor summaries;
};

}  // namespace kiln::topi::narrow
