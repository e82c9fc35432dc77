#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/ops/order.h"

namespace kiln::runtime {
namespace {

template <typename Number>
struct BoxOf {
  Number low[2], high[2];
  Number area;
};
using Box = BoxOf<float>;

using Quad = float __attribute__((vector_size(16)));
using FourBoxes = BoxOf<Quad>;

/// It overlaps nothing, and leaves a bounding box as it is.
constexpr FourBoxes kNoBoxes = {{Quad{} + INFINITY, Quad{} + INFINITY}, {Quad{} - INFINITY, Quad{} - INFINITY}, {}};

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

Quad shared_extent(const FourBoxes& four, const Box& box, int axis) {
  const Quad low = Quad{} + box.low[axis], high = Quad{} + box.high[axis];
  return (high < four.high[axis] ? high : four.high[axis]) - (four.low[axis] < low ? low : four.low[axis]);
}

bool overlaps_any(const FourBoxes* boxes, int64_t count, const Box& box, float threshold) {
  for (const FourBoxes* four = boxes; four < boxes + (count + 3) / 4; ++four) {
    const Quad height = shared_extent(*four, box, 0), width = shared_extent(*four, box, 1);
    const Quad intersection = height * width;
    const auto exceeds =
        (height > 0) & (width > 0) & (intersection / (four->area + box.area - intersection) > threshold);
    if (__builtin_reduce_or(exceeds) != 0) return true;
  }
  return false;
}

/// The boxes kept so far. Where there can be many, they lie in *bands* of neighbours along one axis, and a candidate is
/// compared only with the bands whose bounding box it meets.
class KeptBoxes {
 public:
  /// Up to so many, sorting the candidates into bands would cost more than it saves.
  static constexpr int64_t kMostInOneBand = 512, kBandSize = 128;

  static int64_t count_bands(int64_t candidates) { return (candidates + kBandSize - 1) / kBandSize; }

  /// There must be room for whole bands, and for whole fours of them.
  KeptBoxes(FourBoxes* boxes, FourBoxes* bounds, int32_t* counts, int64_t bands)
      : boxes_(boxes), bounds_(bounds), counts_(counts), bands_(bands) {
    std::fill_n(counts, bands, 0);
    std::fill_n(bounds, (bands + 3) / 4, kNoBoxes);
  }

  [[nodiscard]] bool suppress(const Box& box, float threshold) const {
    for (int64_t first = 0; first < bands_; first += 4) {
      const FourBoxes& bounds = bounds_[first / 4];
      const auto meets = (shared_extent(bounds, box, 0) > 0) & (shared_extent(bounds, box, 1) > 0);
      if (__builtin_reduce_or(meets) == 0) continue;
      for (int64_t band = first; band < first + 4; ++band) {
        if (meets[band % 4] != 0 && overlaps_any(boxes_ + band * kBandSize / 4, counts_[band], box, threshold))
          return true;
      }
    }
    return false;
  }

  void add(const Box& box, int64_t band) {
    const int64_t place = band * kBandSize + counts_[band]++;
    FourBoxes& four = boxes_[place / 4];
    FourBoxes& bounds = bounds_[band / 4];
    if (place % 4 == 0) four = kNoBoxes;
    four.area[place % 4] = box.area;
    for (int axis = 0; axis < 2; ++axis) {
      four.low[axis][place % 4] = box.low[axis];
      four.high[axis][place % 4] = box.high[axis];
      if (box.low[axis] < bounds.low[axis][band % 4]) bounds.low[axis][band % 4] = box.low[axis];
      if (box.high[axis] > bounds.high[axis][band % 4]) bounds.high[axis][band % 4] = box.high[axis];
    }
  }

 private:
  FourBoxes *boxes_, *bounds_;
  int32_t* counts_;
  int64_t bands_;
};

struct Criteria {
  int64_t box_count, limit;
  bool centered;
  float iou_threshold;
  /// Null if every score counts.
  const float* score_threshold;
};

/// Chooses among the boxes of one class of one image.
class Selector {
 public:
  bool reserve(OpCall& call, const Criteria& criteria) {
    criteria_ = criteria;
    const int64_t count = criteria.box_count, bands = KeptBoxes::count_bands(count) + 4;
    keys_ = call.temporary<uint64_t>(count);
    candidates_ = call.temporary<int32_t>(4 * count + bands);
    kept_ = call.temporary<FourBoxes>(bands * KeptBoxes::kBandSize / 4);
    bounds_ = call.temporary<FourBoxes>(bands / 4 + 1);
    if (keys_ == nullptr || candidates_ == nullptr || kept_ == nullptr || bounds_ == nullptr) return false;
    order_ = candidates_ + count;
    spare_ = order_ + count;
    bands_ = spare_ + count;
    band_counts_ = bands_ + count;
    return true;
  }

  /// Writes the chosen boxes' numbers, best first, and gives how many there are.
  int64_t select(const float* boxes, const float* scores, int32_t* chosen) const {
    const auto& [box_count, limit, centered, iou_threshold, score_threshold] = criteria_;
    int64_t count = 0;
    for (int32_t box = 0; box < box_count; ++box) {
      if (score_threshold == nullptr || scores[box] > *score_threshold) candidates_[count++] = box;
    }
    const auto box_of = [&](int64_t candidate) {
      return read_box(boxes + int64_t{4} * candidates_[candidate], centered);
    };

    const bool has_bands = std::min(count, limit) > KeptBoxes::kMostInOneBand;
    if (has_bands) {
      for (int64_t i = 0; i < count; ++i) keys_[i] = order_key(box_of(i).low[0]);
      rank_least(keys_, count, count, order_, spare_);
      for (int32_t rank = 0; rank < count; ++rank) bands_[order_[rank]] = rank / KeptBoxes::kBandSize;
    }
    KeptBoxes kept(kept_, bounds_, band_counts_, has_bands ? KeptBoxes::count_bands(count) : 1);

    for (int64_t i = 0; i < count; ++i) keys_[i] = ~order_key(scores[candidates_[i]]);
    int64_t found = 0;
    for (int64_t next = 0, ranked = 0; next < count && found < limit; ++next) {
      // Only as many are ordered as it may take to reach the limit.
      if (next == ranked) {
        ranked = std::min(count, ranked == 0 ? 3 * limit : 8 * ranked);
        rank_least(keys_, count, ranked, order_, spare_);
      }
      const int32_t candidate = order_[next];
      const Box box = box_of(candidate);
      if (kept.suppress(box, iou_threshold)) continue;
      kept.add(box, has_bands ? bands_[candidate] : 0);
      chosen[found++] = candidates_[candidate];
    }
    return found;
  }

 private:
  Criteria criteria_;
  uint64_t* keys_;
  int32_t *candidates_, *order_, *spare_, *bands_, *band_counts_;
  FourBoxes *kept_, *bounds_;
};

}  // namespace

// The integer says whether a box is a centre and a size.
KILN_RUNTIME_OP(non_max_suppression) {
  const Tensor& scores = call.inputs[1];
  const int64_t classes = scores.shape[1];
  const int64_t box_count = scores.shape[2];
  const int64_t limit = std::clamp<int64_t>(*call.inputs[2].as<int64_t>(), 0, box_count);
  const int64_t lists = limit == 0 ? 0 : scores.shape[0] * classes;
  const Criteria criteria = {box_count, limit, call.integers[0] != 0, *call.inputs[3].as<float>(),
                             call.input_count > 4 ? call.inputs[4].as<float>() : nullptr};
  const bool is_fraction = criteria.iou_threshold >= 0 && criteria.iou_threshold <= 1;
  if (!is_fraction) return call.fail("iou_threshold must be from 0 to 1: give it as a fraction, such as 0.45");

  const int parts = call.parts_for(lists, scores.count());
  auto* selectors = call.temporary<Selector>(parts);
  auto* chosen = call.temporary<int32_t>(lists * limit);
  auto* counts = call.temporary<int64_t>(lists);
  if (selectors == nullptr || chosen == nullptr || counts == nullptr) return false;
  for (int part = 0; part < parts; ++part) {
    if (!selectors[part].reserve(call, criteria)) return false;
  }
  call.in_parts(parts, lists, [&](int part, int64_t list) {
    const float* boxes = call.inputs[0].as<float>() + list / classes * box_count * 4;
    counts[list] = selectors[part].select(boxes, scores.as<float>() + list * box_count, chosen + list * limit);
  });

  auto* row = call.result<int64_t>(0, {std::accumulate(counts, counts + lists, int64_t{0}), 3});
  if (row == nullptr) return false;
  for (int64_t list = 0; list < lists; ++list) {
    for (int64_t i = 0; i < counts[list]; ++i, row += 3) {
      row[0] = list / classes;
      row[1] = list % classes;
      row[2] = chosen[list * limit + i];
    }
  }
  return true;
}

}  // namespace kiln::runtime
