#pragma once
// COCO's mean average precision for boxes, as pycocotools defines it.

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "tools/eval/boxes.h"

namespace kiln::eval {

/// From 0 to 1, and unset where there is no object to find.
struct PrecisionSummary {
  /// The mean over overlaps of 0.5 to 0.95, and the figures for two of them.
  std::optional<double> mean, at_50, at_75;
  /// The mean for objects under 32 x 32 pixels, up to 96 x 96, and larger.
  std::optional<double> small, medium, large;
};

/// Those of an image's detections that count: the best 100 of each category, the best first.
std::vector<Detection> counted_detections(const std::vector<Detection>& detections);

/// Keeps a few bytes for each detection, and no boxes.
class AveragePrecision {
 public:
  /// Among equal scores, the image with the lower id counts first.
  void add_image(int64_t id, const std::vector<Truth>& truths, const std::vector<Detection>& detections);
  [[nodiscard]] PrecisionSummary summarize();

 private:
  static constexpr int kOverlaps = 10;
  /// All, small, medium and large.
  static constexpr int kSizes = 4;

  struct Outcome {
    double score;
    int64_t image;
    int rank;
    /// For each size, a bit for each overlap.
    std::array<uint16_t, kSizes> is_right{}, is_ignored{};
  };
  struct Category {
    std::vector<Outcome> outcomes;
    std::array<int64_t, kSizes> objects{};
  };

  static void match(Category& category, int64_t image, const std::vector<Truth>& truths,
                    const std::vector<Detection>& detections);
  static double area_under_curve(const Category& category, int size, int overlap_index);
  [[nodiscard]] std::optional<double> mean_over(int size, int first_overlap, int end_overlap) const;

  std::map<int64_t, Category> categories_;
};

}  // namespace kiln::eval
