#pragma once
// Checks that many relations begin with.

#include <string_view>

#include "ir/op.h"

namespace kiln {

inline void require_operands(const Relation& rel, int count) {
  if (rel.arg_count() != count) throw error("expected {} operands, got {}", count, rel.arg_count());
}

inline void require_one_per_axis(const TensorType& x, size_t count, std::string_view what) {
  if (count != x.shape.size())
    throw error("{} has {} entries for {}, which has {} axes", what, count, x, x.rank()).help("give one for each axis");
}

inline void require_axis(const TensorType& x, int axis) {
  if (axis < 0 || axis >= x.rank()) throw error("{} has no axis {}", x, axis);
}

}  // namespace kiln
