#pragma once

#include <cstdint>
#include <iosfwd>
#include <optional>
#include <string>
#include <vector>

#include "ir/dim.h"

namespace kiln {

/// Numbered as in ONNX's TensorProto. A type narrower than a byte takes a byte, with its bits at the low end and the
/// rest zero.
enum class DType : uint8_t {
  kF32 = 1,
  kU8 = 2,
  kI8 = 3,
  kU16 = 4,
  kI16 = 5,
  kI32 = 6,
  kI64 = 7,
  kBool = 9,
  kF16 = 10,
  kF64 = 11,
  kU32 = 12,
  kU64 = 13,
  kBF16 = 16,
  kF8E4M3FN = 17,
  kF8E4M3FNUZ = 18,
  kF8E5M2 = 19,
  kF8E5M2FNUZ = 20,
  kU4 = 21,
  kI4 = 22,
  kF4E2M1 = 23,
  kF8E8M0 = 24,
  kU2 = 25,
  kI2 = 26,
};

int byte_size(DType dtype);
int bit_width(DType dtype);
bool is_float(DType dtype);
inline bool is_16_bit_float(DType dtype) { return dtype == DType::kF16 || dtype == DType::kBF16; }
bool is_signed_integer(DType dtype);
bool is_unsigned_integer(DType dtype);
inline bool is_integer(DType dtype) { return is_signed_integer(dtype) || is_unsigned_integer(dtype); }
/// Floats of under 32 bits and integers of under 8: these are moved and cast, and never computed with.
bool is_storage_only(DType dtype);
/// Empty for a code that is not in the enum, such as ONNX's strings and complex numbers.
std::optional<DType> dtype_from_code(int64_t code);
/// "f32", "i64", "bool".
std::string to_string(DType dtype);
std::ostream& operator<<(std::ostream& out, DType dtype);
std::istream& operator>>(std::istream& in, DType& dtype);

using Shape = std::vector<Dim>;
using Ints = std::vector<int64_t>;

inline constexpr int kMaxRank = 12;

Dim volume(const Shape& shape);
bool is_static(const Shape& shape);
Shape to_shape(const Ints& sizes);
/// Throws InternalError unless static.
Ints to_ints(const Shape& shape);
/// Row-major, in elements.
Shape dense_strides(const Shape& shape);

/// `result[i] = items[perm[i]]`, as a transpose moves axes.
template <typename Items>
Items permute(const Items& items, const Ints& perm) {
  Items result;
  for (const int64_t axis : perm) result.push_back(items.at(axis));
  return result;
}
Ints identity_permutation(int rank);
Ints inverse_permutation(const Ints& perm);

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  [[nodiscard]] int rank() const { return static_cast<int>(shape.size()); }
  /// A negative axis counts from the end.
  [[nodiscard]] const Dim& operator[](int64_t axis) const { return shape.at(axis < 0 ? axis + rank() : axis); }
  bool operator==(const TensorType&) const = default;
};

/// "f32[1, 3, height, 224]".
std::string to_string(const TensorType& type);

/// Where a tensor's elements lie in a buffer, counted in elements.
struct View {
  Dim offset;
  Shape strides;
  bool operator==(const View&) const = default;
};

}  // namespace kiln

KILN_FORMATTABLE(kiln::DType);
KILN_FORMATTABLE(kiln::TensorType);
