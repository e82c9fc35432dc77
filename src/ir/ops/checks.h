#pragma once
// Checks on operands that several type relations make.

#include <string_view>

#include "ir/op.h"

namespace kiln {

inline void expect_operands(const Relation& rel, int count) {
  if (rel.arg_count() != count) throw error("the operator takes {} operands, but has {}", count, rel.arg_count());
}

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

}  // namespace kiln
