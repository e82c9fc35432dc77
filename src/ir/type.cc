#include "ir/type.h"

#include <algorithm>
#include <array>
#include <istream>
#include <numeric>
#include <ostream>

namespace kiln {
namespace {

enum class Family : uint8_t { kNone, kBool, kSigned, kUnsigned, kFloat };

struct Traits {
  std::string_view name;
  Family family = Family::kNone;
  int bits = 0;
};

/// Indexed by the type's code.
constexpr auto kTraits = [] {
  std::array<Traits, static_cast<size_t>(DType::kI2) + 1> table;
  const auto set = [&](DType dtype, Traits traits) { table[static_cast<size_t>(dtype)] = traits; };
  set(DType::kBool, {"bool", Family::kBool, 8});
  set(DType::kI2, {"i2", Family::kSigned, 2});
  set(DType::kI4, {"i4", Family::kSigned, 4});
  set(DType::kI8, {"i8", Family::kSigned, 8});
  set(DType::kI16, {"i16", Family::kSigned, 16});
  set(DType::kI32, {"i32", Family::kSigned, 32});
  set(DType::kI64, {"i64", Family::kSigned, 64});
  set(DType::kU2, {"u2", Family::kUnsigned, 2});
  set(DType::kU4, {"u4", Family::kUnsigned, 4});
  set(DType::kU8, {"u8", Family::kUnsigned, 8});
  set(DType::kU16, {"u16", Family::kUnsigned, 16});
  set(DType::kU32, {"u32", Family::kUnsigned, 32});
  set(DType::kU64, {"u64", Family::kUnsigned, 64});
  set(DType::kF4E2M1, {"f4e2m1", Family::kFloat, 4});
  set(DType::kF8E4M3FN, {"f8e4m3fn", Family::kFloat, 8});
  set(DType::kF8E4M3FNUZ, {"f8e4m3fnuz", Family::kFloat, 8});
  set(DType::kF8E5M2, {"f8e5m2", Family::kFloat, 8});
  set(DType::kF8E5M2FNUZ, {"f8e5m2fnuz", Family::kFloat, 8});
  set(DType::kF8E8M0, {"f8e8m0", Family::kFloat, 8});
  set(DType::kF16, {"f16", Family::kFloat, 16});
  set(DType::kBF16, {"bf16", Family::kFloat, 16});
  set(DType::kF32, {"f32", Family::kFloat, 32});
  set(DType::kF64, {"f64", Family::kFloat, 64});
  return table;
}();

const Traits& traits(DType dtype) { return kTraits.at(static_cast<size_t>(dtype)); }

}  // namespace

int byte_size(DType dtype) { return (bit_width(dtype) + 7) / 8; }
int bit_width(DType dtype) { return traits(dtype).bits; }
bool is_float(DType dtype) { return traits(dtype).family == Family::kFloat; }
bool is_signed_integer(DType dtype) { return traits(dtype).family == Family::kSigned; }
bool is_unsigned_integer(DType dtype) { return traits(dtype).family == Family::kUnsigned; }
bool is_storage_only(DType dtype) { return bit_width(dtype) < (is_float(dtype) ? 32 : 8); }

std::optional<DType> dtype_from_code(int64_t code) {
  if (code < 0 || code >= std::ssize(kTraits) || kTraits[code].family == Family::kNone) return std::nullopt;
  return static_cast<DType>(code);
}

std::string to_string(DType dtype) { return std::string(traits(dtype).name); }
std::ostream& operator<<(std::ostream& out, DType dtype) { return out << traits(dtype).name; }

std::istream& operator>>(std::istream& in, DType& dtype) {
  std::string word;
  if (!(in >> word)) return in;
  const auto* const found = std::ranges::find(kTraits, word, &Traits::name);
  if (found == kTraits.end()) {
    in.setstate(std::ios::failbit);
  } else {
    dtype = static_cast<DType>(found - kTraits.begin());
  }
  return in;
}

Dim volume(const Shape& shape) {
  // Looked for first, because the other sizes of an empty tensor may overflow.
  if (std::ranges::find(shape, Dim(0)) != shape.end()) return 0;
  return std::accumulate(shape.begin(), shape.end(), Dim(1), std::multiplies<>());
}

bool is_static(const Shape& shape) { return std::ranges::all_of(shape, &Dim::is_static); }
Shape to_shape(const Ints& sizes) { return {sizes.begin(), sizes.end()}; }

Ints to_ints(const Shape& shape) {
  Ints sizes(shape.size());
  std::ranges::transform(shape, sizes.begin(), &Dim::value);
  return sizes;
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  return strides;
}

Ints identity_permutation(int rank) {
  Ints perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  return perm;
}

Ints inverse_permutation(const Ints& perm) {
  Ints inverse(perm.size());
  for (int64_t axis = 0; axis < std::ssize(perm); ++axis) inverse.at(perm[axis]) = axis;
  return inverse;
}

std::string to_string(const TensorType& type) { return fmt::format("{}[{}]", type.dtype, fmt::join(type.shape, ", ")); }

}  // namespace kiln
