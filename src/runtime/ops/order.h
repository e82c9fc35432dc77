#pragma once
// Elements of any type as unsigned keys that sort as they do, so that each sorting operator is compiled once.

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "runtime/dtype.h"
#include "runtime/host_interface.h"

namespace kiln::runtime {

/// Both zeros have one key, and every NaN has the greatest.
template <typename T>
auto order_key(T value) {
  if constexpr (std::is_floating_point_v<T>) {
    using Bits = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;
    constexpr Bits kSign = Bits{1} << (8 * sizeof(T) - 1);
    const auto bits = std::bit_cast<Bits>(value);
    const Bits magnitude = bits & ~kSign;
    if (magnitude > std::bit_cast<Bits>(std::numeric_limits<T>::infinity())) return ~Bits{0};
    return bits == magnitude ? kSign + magnitude : kSign - magnitude;
  } else if constexpr (std::is_signed_v<T>) {
    return static_cast<uint64_t>(static_cast<int64_t>(value)) ^ (uint64_t{1} << 63);
  } else {
    return static_cast<uint64_t>(value);
  }
}

/// Writes the keys of `count` elements of `x`, which lie `stride` apart from element `first` on.
void load_order_keys(const Tensor& x, int64_t first, int64_t stride, int64_t count, uint64_t* keys);

/// Puts the positions of the `k` least keys at the start of `order`: least first, and of equal ones the earlier. Both
/// `order` and `spare` have room for `count`.
void rank_least(const uint64_t* keys, int64_t count, int64_t k, int32_t* order, int32_t* spare);

}  // namespace kiln::runtime
