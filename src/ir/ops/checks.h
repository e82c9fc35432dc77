#pragma once
// Checks on an operand's rank, element type and size. `role` names the operand in the message.

#include <string_view>

#include "ir/ops/operands.h"

namespace kiln {

inline void expect_rank(const TensorType& type, int rank, std::string_view role) {
  if (type.rank() != rank) {
    throw error("{} must have rank {}, but is {}", role, rank, type).help("reshape it before this node");
  }
}

inline void expect_rank_at_least(const TensorType& type, int rank, std::string_view role) {
  if (type.rank() < rank) {
    throw error("{} must have at least rank {}, but is {}", role, rank, type).help("reshape it before this node");
  }
}

inline void expect_float(const TensorType& type, std::string_view role) {
  if (!is_float(type.dtype) || is_storage_only(type.dtype)) {
    throw error("{} must hold floats, but is {}", role, type).help("cast it to float32 before this node");
  }
}

inline void expect_number(const TensorType& type, std::string_view role) {
  if (type.dtype == DType::kBool || is_storage_only(type.dtype)) {
    throw error("{} must hold floats or integers, but is {}", role, type).help("cast it before this node");
  }
}

inline void expect_dtype(const TensorType& type, DType dtype, std::string_view role) {
  if (type.dtype != dtype) {
    throw error("{} must hold {}, but is {}", role, dtype, type).help("cast it before this node");
  }
}

/// How many windows fit an axis. `checker`, a Relation or a Builder, requires that one does.
template <typename Checker>
Dim count_windows(Checker& checker, const Dim& size, const Dim& padding, const Dim& span, int64_t stride) {
  checker.require(less_equal(span, size + padding),
                  "a window that spans {} does not fit a size of {} with {} of padding", {span, size, padding},
                  "give a larger input");
  return floor_div(size + padding - span, stride) + 1;
}

}  // namespace kiln
