#pragma once
// Reading a tensor at indices that may lie outside it.

#include "topi/compute.h"

namespace kiln::topi {

/// The nearest index of an axis, or 0 if the axis is empty.
inline Value clamp_index(const Value& index, const Value& size) { return Halide::max(Halide::min(index, size - 1), 0); }

inline Value is_within(const Value& index, const Value& size) { return index >= 0 && index < size; }

/// Collects the indices of one read: each is safe to read at, and `inside` says whether all are the ones asked for.
struct GuardedIndices {
  Indices at;
  Value inside = Halide::cast<bool>(1);

  void add_safe(const Value& index) { at.push_back(index); }
  void add(const Value& index, const Value& size) {
    at.push_back(clamp_index(index, size));
    inside = inside && is_within(index, size);
  }
};

inline Value zero_of(DType dtype) { return Halide::cast(halide_type(dtype), 0); }

}  // namespace kiln::topi
