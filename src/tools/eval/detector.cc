#include "tools/eval/detector.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/diagnostic.h"
#include "tools/eval/table.h"

namespace kiln::eval {
namespace {

using Kind = DetectorLayout::Kind;

constexpr size_t kMostCandidates = 30'000;
constexpr size_t kMostDetections = 300;

/// Calls `visit(row, box)` with each candidate's box on the canvas.
template <typename Visit>
void for_each_box(const Table& table, Kind kind, ImageSize canvas, Visit visit) {
  if (kind == Kind::kYolox) {
    int64_t row = 0;
    for (const int64_t stride : kGridStrides) {
      const int64_t across = canvas.width / stride;
      const auto pixels = [&](double cells) { return cells * static_cast<double>(stride); };
      for (int64_t cell = 0; cell < grid_cells(canvas, stride) && row < table.rows; ++cell, ++row) {
        const auto [y, x] = std::div(cell, across);
        visit(row, Box::from_centre(pixels(table(row, 0) + static_cast<double>(x)),
                                    pixels(table(row, 1) + static_cast<double>(y)), pixels(std::exp(table(row, 2))),
                                    pixels(std::exp(table(row, 3)))));
      }
    }
    return;
  }
  const bool has_centres = kind == Kind::kYolov5 || kind == Kind::kYolov8;
  const int64_t first = kind == Kind::kRows && table.columns == 7 ? 1 : 0;
  // Nothing is found within two pixels of the corner, so numbers that small are fractions of the canvas.
  const bool has_fractions = table.all(first, first + (has_centres ? 2 : 4), [](double value) { return !(value > 2); });
  const double across = has_fractions ? static_cast<double>(canvas.width) : 1;
  const double down = has_fractions ? static_cast<double>(canvas.height) : 1;
  for (int64_t row = 0; row < table.rows; ++row) {
    visit(row, (has_centres ? Box::from_centre : Box::from_corners)(
                   table(row, first) * across, table(row, first + 1) * down, table(row, first + 2) * across,
                   table(row, first + 3) * down));
  }
}

/// The best first, and equal ones in their order.
std::vector<Detection> best_of(const std::vector<Detection>& candidates, size_t most) {
  std::vector<size_t> order(candidates.size());
  std::iota(order.begin(), order.end(), 0);
  const auto end = order.begin() + static_cast<int64_t>(std::min(order.size(), most));
  std::ranges::partial_sort(order, end, {}, [&](size_t i) { return std::pair(-candidates[i].score, i); });
  std::vector<Detection> best;
  for (auto next = order.begin(); next != end; ++next) best.push_back(candidates[*next]);
  return best;
}

/// The best first, without those that overlap a better one of their class.
std::vector<Detection> suppress(const std::vector<Detection>& candidates, double most_overlap) {
  std::vector<Detection> kept;
  for (const Detection& candidate : best_of(candidates, kMostCandidates)) {
    if (kept.size() == kMostDetections) break;
    const auto hides_it = [&](const Detection& better) {
      return better.category == candidate.category && overlap(better.box, candidate.box) > most_overlap;
    };
    if (std::ranges::none_of(kept, hides_it)) kept.push_back(candidate);
  }
  return kept;
}

std::vector<Detection> read_candidates(const Outputs& outputs, const DetectorLayout& layout, ImageSize canvas,
                                       const Suppression& suppression) {
  const bool is_separate = layout.kind == Kind::kSeparate;
  const Table boxes(outputs[layout.boxes], layout.is_transposed && !is_separate);
  const Table scores(outputs[is_separate ? layout.scores : layout.boxes], layout.is_transposed);
  const int64_t first_class = is_separate ? 0 : layout.kind == Kind::kYolov8 ? 4 : 5;
  if (scores.rows != boxes.rows || scores.columns != first_class + *layout.classes) {
    throw error("the outputs {} do not have {} classes, as the first had", to_string(outputs), *layout.classes);
  }
  std::vector<Detection> candidates;
  for_each_box(boxes, layout.kind, canvas, [&](int64_t row, const Box& box) {
    const double objectness = first_class == 5 ? scores(row, 4) : 1;
    for (int64_t category = 0; category < *layout.classes; ++category) {
      const double score = objectness * scores(row, first_class + category);
      if (score > suppression.least_score) candidates.push_back({box, category, score});
    }
  });
  return suppress(candidates, suppression.most_overlap);
}

/// A softmax, whose last class is "no object", gives each query its best class. With sigmoids, the best pairs of a
/// query and a class are taken, as many as there are queries.
std::vector<Detection> read_queries(const Outputs& outputs, const DetectorLayout& layout, ImageSize canvas) {
  const Table boxes(outputs[layout.boxes]), logits(outputs[layout.scores]);
  const bool has_softmax = layout.kind == Kind::kDetr;
  if (logits.rows != boxes.rows || logits.columns != *layout.classes + (has_softmax ? 1 : 0)) {
    throw error("the outputs {} do not have {} classes, as the first had", to_string(outputs), *layout.classes);
  }
  const auto across = static_cast<double>(canvas.width), down = static_cast<double>(canvas.height);
  std::vector<Detection> detections;
  for (int64_t row = 0; row < boxes.rows; ++row) {
    const Box box =
        Box::from_centre(boxes(row, 0) * across, boxes(row, 1) * down, boxes(row, 2) * across, boxes(row, 3) * down);
    int64_t best = 0;
    for (int64_t category = 0; category < *layout.classes; ++category) {
      if (logits(row, category) > logits(row, best)) best = category;
      if (!has_softmax) detections.push_back({box, category, 1 / (1 + std::exp(-logits(row, category)))});
    }
    if (!has_softmax) continue;
    double sum = 0;
    for (int64_t column = 0; column < logits.columns; ++column)
      sum += std::exp(logits(row, column) - logits(row, best));
    detections.push_back({box, best, 1 / sum});
  }
  std::erase_if(detections, [](const Detection& one) { return std::isnan(one.score); });
  return best_of(detections, boxes.rows);
}

std::vector<Detection> read_final(const Outputs& outputs, const DetectorLayout& layout, ImageSize canvas) {
  const Table table(outputs[layout.boxes]);
  const auto element = [&](int output, int64_t index) -> double {
    if (index < std::ssize(outputs[output].values)) return outputs[output].values[index];
    throw error("the outputs {} do not describe the same boxes", to_string(outputs));
  };
  std::vector<Detection> detections;
  for_each_box(table, layout.kind, canvas, [&](int64_t row, const Box& box) {
    if (layout.count >= 0 && static_cast<double>(row) >= element(layout.count, 0)) return;
    const double score = layout.scores >= 0 ? element(layout.scores, row) : table(row, table.columns == 7 ? 6 : 4);
    const double category = layout.labels >= 0           ? element(layout.labels, row)
                            : layout.kind == Kind::kRows ? table(row, 5)
                                                         : 0;
    // Outputs of a fixed size are filled up with zeros or with -1.
    if (score > 0 && category >= 0) detections.push_back({box, std::llround(category), score});
  });
  return detections;
}

Box on_picture(const Box& box, const Framing& placement) {
  const auto map = [](double at, int64_t offset, int64_t resized, int64_t original) {
    const auto size = static_cast<double>(original);
    return std::clamp((at - static_cast<double>(offset)) * size / static_cast<double>(resized), 0.0, size);
  };
  const auto x = [&](double at) { return map(at, placement.left, placement.resized.width, placement.original.width); };
  const auto y = [&](double at) { return map(at, placement.top, placement.resized.height, placement.original.height); };
  return Box::from_corners(x(box.x), y(box.y), x(box.x + box.width), y(box.y + box.height));
}

}  // namespace

std::vector<Detection> read_detections(const Outputs& outputs, const DetectorLayout& layout, const Framing& placement,
                                       const Suppression& suppression) {
  const Output& boxes = outputs[layout.boxes];
  const int64_t least_columns = layout.kind == Kind::kRows       ? 6
                                : layout.kind == Kind::kSeparate ? (layout.scores < 0 ? 5 : 4)
                                : layout.has_queries()           ? 4
                                                                 : 0;
  if (!Table::fits(boxes) || boxes.shape.back() < least_columns ||
      (layout.classes && layout.scores >= 0 && !Table::fits(outputs[layout.scores]))) {
    throw error("the outputs {} do not have the layout {}, as the first had", to_string(outputs), layout.name());
  }
  std::vector<Detection> detections = layout.has_queries() ? read_queries(outputs, layout, placement.canvas)
                                      : layout.classes ? read_candidates(outputs, layout, placement.canvas, suppression)
                                                       : read_final(outputs, layout, placement.canvas);
  for (Detection& detection : detections) detection.box = on_picture(detection.box, placement);
  std::erase_if(detections, [](const Detection& one) { return !std::isfinite(one.box.area() + one.score); });
  return detections;
}

}  // namespace kiln::eval
