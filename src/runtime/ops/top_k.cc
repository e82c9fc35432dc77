#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "runtime/ops/order.h"

namespace kiln::runtime {
namespace {

constexpr int kMaxRank = 12;
constexpr int64_t kChunk = 1024;

/// Finds the `k` first elements of a line. It goes through the line in chunks, and keeps only what beats the kth so
/// far, which turns most elements away with one comparison.
struct Ranker {
  int64_t k, capacity;
  /// 0 to put the least first, and all ones for the largest.
  uint64_t flip;
  /// Each has room for `capacity`, and `keys` for `k` more.
  uint64_t* keys;
  int32_t *positions, *order, *spare;

  static int64_t capacity_for(int64_t k, int64_t count) { return std::min(count, 4 * k + kChunk); }

  /// Leaves them, in order, at the start of `positions`.
  void rank(const Tensor& x, int64_t first, int64_t stride, int64_t count) const {
    int64_t kept = 0;
    bool has_bar = false;
    uint64_t bar = 0;
    for (int64_t start = 0; start < count; start += kChunk) {
      const int64_t size = std::min(kChunk, count - start);
      if (kept + size > capacity) {
        keep_best(std::exchange(kept, k));
        has_bar = true;
        bar = keys[k - 1];
      }
      const uint64_t* chunk = keys + kept;
      load_order_keys(x, first + start * stride, stride, size, keys + kept);
      for (int64_t i = 0; i < size; ++i) {
        const uint64_t key = chunk[i] ^ flip;
        if (has_bar && key >= bar) continue;
        keys[kept] = key;
        positions[kept++] = static_cast<int32_t>(start + i);
      }
    }
    keep_best(kept);
  }

 private:
  void keep_best(int64_t kept) const {
    rank_least(keys, kept, k, order, spare);
    for (int64_t i = 0; i < k; ++i) {
      keys[capacity + i] = keys[order[i]];
      spare[i] = positions[order[i]];
    }
    std::copy_n(keys + capacity, k, keys);
    std::copy_n(spare, k, positions);
  }
};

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
  const int parts = call.parts_for(lines, 8 * x.count());
  const int64_t capacity = Ranker::capacity_for(k, count);
  auto* keys = call.temporary<uint64_t>(parts * (capacity + k));
  auto* numbers = call.temporary<int32_t>(parts * capacity * 3);
  if (keys == nullptr || numbers == nullptr) return false;
  call.in_parts(parts, lines, [&](int part, int64_t line) {
    int32_t* const order = numbers + part * capacity * 3;
    const uint64_t flip = call.integers[2] != 0 ? UINT64_MAX : 0;
    const Ranker ranker{k, capacity, flip, keys + part * (capacity + k), order, order + capacity, order + 2 * capacity};
    const int64_t from = line / inner * count * inner + line % inner;
    const int64_t to = line / inner * k * inner + line % inner;
    ranker.rank(x, from, inner, count);
    for (int64_t i = 0; i < k; ++i) {
      positions[to + i * inner] = order[i];
      std::memcpy(values + (to + i * inner) * bytes, x.as<char>() + (from + order[i] * inner) * bytes, bytes);
    }
  });
  return true;
}

}  // namespace kiln::runtime
