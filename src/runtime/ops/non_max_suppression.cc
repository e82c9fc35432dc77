#include <algorithm>

#include "runtime/ops/order.h"

namespace kiln::runtime {
namespace {

struct Box {
  float low[2], high[2];
  float area;
};

Box read_box(const float* numbers, bool centered) {
  Box box = {};
  for (int axis = 0; axis < 2; ++axis) {
    const float a = numbers[axis];
    const float b = numbers[axis + 2];
    box.low[axis] = centered ? a - b / 2 : std::min(a, b);
    box.high[axis] = centered ? a + b / 2 : std::max(a, b);
  }
  box.area = (box.high[0] - box.low[0]) * (box.high[1] - box.low[1]);
  return box;
}

bool overlap_exceeds(const Box& a, const Box& b, float threshold) {
  const float height = std::min(a.high[0], b.high[0]) - std::max(a.low[0], b.low[0]);
  const float width = std::min(a.high[1], b.high[1]) - std::max(a.low[1], b.low[1]);
  if (std::min(height, width) <= 0) return false;
  const float intersection = height * width;
  return intersection / (a.area + b.area - intersection) > threshold;
}

/// Orders by score, and of equal scores makes the earlier box the greater.
uint64_t candidate(float score, int64_t box) { return uint64_t{order_key(score)} << 32 | ~static_cast<uint32_t>(box); }
uint32_t box_of(uint64_t candidate) { return ~static_cast<uint32_t>(candidate); }

/// Chooses among the boxes of one class of one image.
struct Selector {
  int64_t box_count, limit;
  bool centered;
  float iou_threshold;
  /// Null if every score counts.
  const float* score_threshold;
  uint64_t* candidates;
  Box* kept;

  /// Writes the chosen boxes' numbers, best first, and gives how many there are.
  int64_t select(const float* boxes, const float* scores, uint32_t* chosen) const {
    uint64_t* end = candidates;
    for (int64_t box = 0; box < box_count; ++box) {
      if (score_threshold == nullptr || scores[box] > *score_threshold) *end++ = candidate(scores[box], box);
    }
    // A heap orders only as many candidates as it takes to reach the limit.
    std::make_heap(candidates, end);
    int64_t count = 0;
    while (end != candidates && count < limit) {
      std::pop_heap(candidates, end--);
      const Box box = read_box(boxes + int64_t{4} * box_of(*end), centered);
      const auto suppresses = [&](const Box& better) { return overlap_exceeds(better, box, iou_threshold); };
      if (std::any_of(kept, kept + count, suppresses)) continue;
      kept[count] = box;
      chosen[count++] = box_of(*end);
    }
    return count;
  }
};

}  // namespace

// The integer says whether a box is a centre and a size.
KILN_RUNTIME_OP(non_max_suppression) {
  const Tensor& scores = call.inputs[1];
  const int64_t classes = scores.shape[1];
  const int64_t box_count = scores.shape[2];
  const int64_t limit = std::clamp<int64_t>(*call.inputs[2].as<int64_t>(), 0, box_count);
  const int64_t lists = limit == 0 ? 0 : scores.shape[0] * classes;
  const Selector selector = {box_count,
                             limit,
                             call.integers[0] != 0,
                             *call.inputs[3].as<float>(),
                             call.input_count > 4 ? call.inputs[4].as<float>() : nullptr,
                             call.temporary<uint64_t>(box_count),
                             call.temporary<Box>(limit)};
  auto* chosen = call.temporary<uint32_t>(lists * limit);
  auto* ends = call.temporary<int64_t>(lists);
  if (selector.candidates == nullptr || selector.kept == nullptr || chosen == nullptr || ends == nullptr) return false;
  const bool is_fraction = selector.iou_threshold >= 0 && selector.iou_threshold <= 1;
  if (!is_fraction) return call.fail("iou_threshold must be from 0 to 1: give it as a fraction, such as 0.45");

  int64_t total = 0;
  for (int64_t list = 0; list < lists; ++list) {
    const float* boxes = call.inputs[0].as<float>() + list / classes * box_count * 4;
    total += selector.select(boxes, scores.as<float>() + list * box_count, chosen + total);
    ends[list] = total;
  }

  auto* rows = call.result<int64_t>(0, {total, 3});
  if (rows == nullptr) return false;
  for (int64_t list = 0, row = 0; list < lists; ++list) {
    for (; row < ends[list]; ++row) {
      rows[3 * row] = list / classes;
      rows[3 * row + 1] = list % classes;
      rows[3 * row + 2] = chosen[row];
    }
  }
  return true;
}

}  // namespace kiln::runtime
