#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "ir/expr.h"

namespace kiln {

/// Calls `visit` with a zero of the C++ type that holds an element. For bool that is uint8_t, and for a storage-only
/// type the unsigned integer of its size.
template <typename Visitor>
auto with_element_type(DType dtype, Visitor&& visit) {
  if (dtype == DType::kF32) return visit(float{});
  if (dtype == DType::kF64) return visit(double{});
  const bool is_signed = is_signed_integer(dtype) && !is_storage_only(dtype);
  switch (byte_size(dtype)) {
    case 1:
      return is_signed ? visit(int8_t{}) : visit(uint8_t{});
    case 2:
      return is_signed ? visit(int16_t{}) : visit(uint16_t{});
    case 4:
      return is_signed ? visit(int32_t{}) : visit(uint32_t{});
    default:
      return is_signed ? visit(int64_t{}) : visit(uint64_t{});
  }
}

/// Whether Dims can stand for the elements.
inline bool holds_dims(DType dtype) { return !is_float(dtype) && !is_storage_only(dtype); }

/// The elements of a constant of any size. Empty if one is not an int64.
std::optional<std::vector<Dim>> constant_dims(const Expr& constant);

/// The number of elements of a tensor of static shape.
inline int64_t element_count(const Expr& value) { return volume(value.shape()).value(); }

/// Whether `value` is a constant whose every element equals `number`.
bool is_filled_with(const Expr& value, double number);

}  // namespace kiln
