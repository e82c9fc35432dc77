#include <algorithm>
#include <cstring>
#include <numeric>

#include "runtime/ops/order.h"

namespace kiln::runtime {
namespace {

constexpr int kMaxRank = 12;

/// Puts the positions of the `k` least keys at the start of `order`, least first.
void rank_least(const uint64_t* keys, int64_t count, int64_t k, int32_t* order) {
  const auto before = [keys](int32_t a, int32_t b) { return keys[a] != keys[b] ? keys[a] < keys[b] : a < b; };
  std::iota(order, order + count, 0);
  // A heap of a few turns most elements away with one comparison.
  if (k * 16 < count) return std::partial_sort(order, order + k, order + count, before);
  std::nth_element(order, order + k, order + count, before);
  std::sort(order, order + k, before);
}

}  // namespace

// The integers are the axis, k, and whether the largest are wanted.
KILN_RUNTIME_OP(top_k) {
  const Tensor& x = call.inputs[0];
  const int64_t axis = call.integers[0];
  const int64_t k = call.integers[1];
  int64_t shape[kMaxRank];
  std::copy_n(x.shape, x.rank, shape);
  shape[axis] = k;
  auto* values = static_cast<char*>(call.result_storage(0, shape, x.rank));
  if (values == nullptr) return false;
  auto* positions = static_cast<int64_t*>(call.result_storage(1, shape, x.rank));
  if (positions == nullptr) return false;
  if (k == 0 || x.count() == 0) return true;

  const int64_t count = x.shape[axis];
  const int64_t inner = std::accumulate(x.shape + axis + 1, x.shape + x.rank, int64_t{1}, std::multiplies());
  const int64_t lines = x.count() / count;
  const int64_t bytes = element_bytes(to_dlpack(x.dtype));
  auto* keys = call.temporary<uint64_t>(count);
  auto* order = call.temporary<int32_t>(count);
  if (keys == nullptr || order == nullptr) return false;
  for (int64_t line = 0; line < lines; ++line) {
    const int64_t from = line / inner * count * inner + line % inner;
    const int64_t to = line / inner * k * inner + line % inner;
    load_order_keys(x, from, inner, count, keys);
    if (call.integers[2] != 0) std::transform(keys, keys + count, keys, std::bit_not());
    rank_least(keys, count, k, order);
    for (int64_t i = 0; i < k; ++i) {
      positions[to + i * inner] = order[i];
      std::memcpy(values + (to + i * inner) * bytes, x.as<char>() + (from + order[i] * inner) * bytes, bytes);
    }
  }
  return true;
}

}  // namespace kiln::runtime
