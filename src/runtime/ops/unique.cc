#include <algorithm>
#include <numeric>

#include "runtime/ops/order.h"

namespace kiln::runtime {

// The integer says whether the distinct rows come in ascending order.
KILN_RUNTIME_OP(unique) {
  const Tensor& x = call.inputs[0];
  const int64_t rows = x.shape[0];
  const int64_t width = x.shape[1];
  auto* keys = call.temporary<uint64_t>(rows * width);
  auto* order = call.temporary<int32_t>(rows);
  if (keys == nullptr || order == nullptr) return false;
  load_order_keys(x, 0, 1, rows * width, keys);
  const auto compare = [&](int64_t a, int64_t b) {
    return std::lexicographical_compare_three_way(keys + a * width, keys + (a + 1) * width, keys + b * width,
                                                  keys + (b + 1) * width);
  };
  std::iota(order, order + rows, 0);
  std::sort(order, order + rows, [&](int32_t a, int32_t b) {
    const auto relation = compare(a, b);
    return relation != 0 ? relation < 0 : a < b;
  });

  // Equal rows are now neighbours in `order`, with the earliest first.
  struct Run {
    int32_t begin, end;
  };
  auto* runs = call.temporary<Run>(rows);
  if (runs == nullptr) return false;
  int64_t distinct = 0;
  for (int32_t i = 0; i < rows; ++i) {
    if (i == 0 || compare(order[i - 1], order[i]) != 0) runs[distinct++].begin = i;
    runs[distinct - 1].end = i + 1;
  }
  if (call.integers[0] == 0) {
    std::sort(runs, runs + distinct, [&](const Run& a, const Run& b) { return order[a.begin] < order[b.begin]; });
  }

  auto* firsts = call.result<int64_t>(0, {distinct});
  auto* numbers = call.result<int64_t>(1, {rows});
  auto* counts = call.result<int64_t>(2, {distinct});
  if (firsts == nullptr || numbers == nullptr || counts == nullptr) return false;
  for (int64_t number = 0; number < distinct; ++number) {
    const Run run = runs[number];
    firsts[number] = order[run.begin];
    counts[number] = run.end - run.begin;
    for (int32_t i = run.begin; i < run.end; ++i) numbers[order[i]] = number;
  }
  return true;
}

}  // namespace kiln::runtime
