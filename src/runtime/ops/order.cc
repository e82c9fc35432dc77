#include "runtime/ops/order.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace kiln::runtime {
namespace {

/// Deals the positions into buckets by the leading bits in which their keys differ, and goes on in those buckets that
/// hold the `k` least. That is stable, and unlike comparisons leaves the CPU few branches to guess.
void sort_by_buckets(const uint64_t* keys, int32_t* order, int32_t* spare, int64_t count, int64_t k) {
  constexpr int kFewestToDeal = 16, kMostBits = 10;
  if (count < kFewestToDeal) {
    for (int64_t next = 1; next < count; ++next) {
      const int32_t position = order[next];
      int64_t place = next;
      for (; place > 0 && keys[position] < keys[order[place - 1]]; --place) order[place] = order[place - 1];
      order[place] = position;
    }
    return;
  }
  uint64_t least = UINT64_MAX, most = 0;
  for (int64_t i = 0; i < count; ++i) {
    least = std::min(least, keys[order[i]]);
    most = std::max(most, keys[order[i]]);
  }
  if (least == most) return;
  const int bits = std::min<int>(std::bit_width<uint64_t>(count), kMostBits);
  const int shift = std::max<int>(std::bit_width(most - least) - bits, 0);
  const auto bucket_of = [&](int32_t position) { return (keys[position] - least) >> shift; };

  int32_t ends[1 << kMostBits];
  std::fill_n(ends, 1 << bits, 0);
  for (int64_t i = 0; i < count; ++i) ++ends[bucket_of(order[i])];
  uint64_t buckets = 0;
  int32_t taken = 0;
  for (; taken < k; ++buckets) taken += std::exchange(ends[buckets], taken);
  int64_t wanted = 0;
  for (int64_t i = 0; i < count; ++i) {
    spare[wanted] = order[i];
    wanted += bucket_of(order[i]) < buckets ? 1 : 0;
  }
  for (int64_t i = 0; i < wanted; ++i) order[ends[bucket_of(spare[i])]++] = spare[i];
  for (int32_t start = 0, bucket = 0; start < k; start = ends[bucket++]) {
    const int32_t size = ends[bucket] - start;
    if (size > 1) sort_by_buckets(keys, order + start, spare, size, std::min<int64_t>(size, k - start));
  }
}

}  // namespace

void rank_least(const uint64_t* keys, int64_t count, int64_t k, int32_t* order, int32_t* spare) {
  std::iota(order, order + count, 0);
  sort_by_buckets(keys, order, spare, count, k);
}

void load_order_keys(const Tensor& x, int64_t first, int64_t stride, int64_t count, uint64_t* keys) {
  const auto load = [&]<typename T>() {
    const T* elements = x.as<T>() + first;
    if (stride == 1) {  // This loop vectorizes.
      std::transform(elements, elements + count, keys, order_key<T>);
      return;
    }
    for (int64_t i = 0; i < count; ++i) keys[i] = order_key(elements[i * stride]);
  };
  const DLDataType type = to_dlpack(x.dtype);
  const auto load_integers = [&]<typename Signed>() {
    return type.code == KILN_INT ? load.operator()<Signed>() : load.operator()<std::make_unsigned_t<Signed>>();
  };
  if (type.code == KILN_FLOAT) return type.bits == 32 ? load.operator()<float>() : load.operator()<double>();
  switch (element_bytes(type)) {
    case 1:
      return load_integers.operator()<int8_t>();
    case 2:
      return load_integers.operator()<int16_t>();
    case 4:
      return load_integers.operator()<int32_t>();
    default:
      return load_integers.operator()<int64_t>();
  }
}

}  // namespace kiln::runtime
