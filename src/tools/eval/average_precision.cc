#include "tools/eval/average_precision.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace kiln::eval {
namespace {

/// For each image and category.
constexpr size_t kMostDetections = 100;
constexpr int kRecallSteps = 100;

struct AreaRange {
  double least, most;
  [[nodiscard]] bool holds(double area) const { return least <= area && area <= most; }
};
constexpr AreaRange kAreaRanges[] = {{0, 1e10}, {0, 32 * 32}, {32 * 32, 96 * 96}, {96 * 96, 1e10}};

/// Rounded as numpy.linspace rounds, which decides a value that lies on a threshold.
double spaced(double first, double last, int steps, int index) {
  return index == steps ? last : index * ((last - first) / steps) + first;
}

/// The object that a detection stands for, or -1: the free one that it overlaps most, and an ignored one only if there
/// is no other.
int best_match(const std::vector<double>& overlaps, double least, const std::vector<bool>& is_taken,
               const std::vector<bool>& is_ignored) {
  int best = -1;
  for (const bool ignored : {false, true}) {
    for (int i = 0; i < std::ssize(overlaps); ++i) {
      if (is_ignored[i] != ignored || is_taken[i] || !(overlaps[i] >= least)) continue;
      least = overlaps[i];
      best = i;
    }
    if (best >= 0) break;
  }
  return best;
}

}  // namespace

std::vector<Detection> counted_detections(const std::vector<Detection>& detections) {
  std::vector<size_t> order(detections.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-detections[i].score, i); });
  std::map<int64_t, size_t> counts;
  std::vector<Detection> counted;
  for (const size_t i : order) {
    if (++counts[detections[i].category] <= kMostDetections) counted.push_back(detections[i]);
  }
  return counted;
}

void AveragePrecision::add_image(int64_t id, const std::vector<Truth>& truths,
                                 const std::vector<Detection>& detections) {
  std::map<int64_t, std::pair<std::vector<Truth>, std::vector<Detection>>> by_category;
  for (const Truth& truth : truths) by_category[truth.category].first.push_back(truth);
  for (const Detection& found : counted_detections(detections)) by_category[found.category].second.push_back(found);
  for (const auto& [category, boxes] : by_category) match(categories_[category], id, boxes.first, boxes.second);
}

void AveragePrecision::match(Category& category, int64_t image, const std::vector<Truth>& truths,
                             const std::vector<Detection>& detections) {
  const size_t first = category.outcomes.size();
  std::vector<std::vector<double>> overlaps(detections.size());
  for (int rank = 0; rank < std::ssize(detections); ++rank) {
    category.outcomes.push_back({detections[rank].score, image, rank});
    for (const Truth& truth : truths)
      overlaps[rank].push_back(overlap(detections[rank].box, truth.box, truth.is_crowd));
  }
  for (int size = 0; size < kSizes; ++size) {
    std::vector<bool> is_ignored;
    for (const Truth& truth : truths) is_ignored.push_back(truth.is_crowd || !kAreaRanges[size].holds(truth.area));
    category.objects[size] += std::ranges::count(is_ignored, false);
    for (int level = 0; level < kOverlaps; ++level) {
      std::vector<bool> is_taken(truths.size());
      for (size_t rank = 0; rank < detections.size(); ++rank) {
        const int found = best_match(overlaps[rank], spaced(0.5, 0.95, kOverlaps - 1, level), is_taken, is_ignored);
        Outcome& outcome = category.outcomes[first + rank];
        if (found >= 0) {
          is_taken[found] = !truths[found].is_crowd;
          outcome.is_right[size] |= 1 << level;
        }
        if (found >= 0 ? is_ignored[found] : !kAreaRanges[size].holds(detections[rank].box.area())) {
          outcome.is_ignored[size] |= 1 << level;
        }
      }
    }
  }
}

double AveragePrecision::area_under_curve(const Category& category, int size, int overlap_index) {
  // Only the precision just after a right detection can be the best for some recall.
  std::vector<double> precisions, recalls;
  double right = 0, counted = 0;
  for (const Outcome& outcome : category.outcomes) {
    if ((outcome.is_ignored[size] >> overlap_index & 1) != 0) continue;
    ++counted;
    if ((outcome.is_right[size] >> overlap_index & 1) == 0) continue;
    precisions.push_back(++right / counted);
    recalls.push_back(right / static_cast<double>(category.objects[size]));
  }
  for (size_t i = precisions.size(); i > 1; --i) precisions[i - 2] = std::max(precisions[i - 2], precisions[i - 1]);
  double sum = 0;
  for (int step = 0; step <= kRecallSteps; ++step) {
    const auto reached = std::ranges::lower_bound(recalls, spaced(0, 1, kRecallSteps, step));
    if (reached != recalls.end()) sum += precisions[reached - recalls.begin()];
  }
  return sum / (kRecallSteps + 1);
}

std::optional<double> AveragePrecision::mean_over(int size, int first_overlap, int end_overlap) const {
  double sum = 0, count = 0;
  for (const auto& [id, category] : categories_) {
    if (category.objects[size] == 0) continue;
    for (int level = first_overlap; level < end_overlap; ++level, ++count)
      sum += area_under_curve(category, size, level);
  }
  return count > 0 ? std::optional(sum / count) : std::nullopt;
}

PrecisionSummary AveragePrecision::summarize() {
  for (auto& [id, category] : categories_) {
    std::ranges::sort(category.outcomes, {},
                      [](const Outcome& one) { return std::tuple(-one.score, one.image, one.rank); });
  }
  return {.mean = mean_over(0, 0, kOverlaps),
          .at_50 = mean_over(0, 0, 1),
          .at_75 = mean_over(0, 5, 6),
          .small = mean_over(1, 0, kOverlaps),
          .medium = mean_over(2, 0, kOverlaps),
          .large = mean_over(3, 0, kOverlaps)};
}

}  // namespace kiln::eval
