#pragma once
// Reads boxes from the outputs that detectors usually have. docs/guide/evaluation.md describes the layouts.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/data/preprocess.h"
#include "tools/eval/boxes.h"
#include "tools/eval/outputs.h"

namespace kiln::eval {

struct DetectorLayout {
  enum class Kind : uint8_t { kYolov5, kYolov8, kYolox, kRows, kSeparate, kDetr, kDetrSigmoid };
  /// In the order of Kind.
  static constexpr std::string_view kNames[] = {"yolov5",   "yolov8", "yolox",       "rows",
                                                "separate", "detr",   "detr-sigmoid"};

  Kind kind = Kind::kYolov5;
  /// Positions among the outputs; -1 for one that is not there.
  int boxes = 0, scores = -1, labels = -1, count = -1;
  /// The candidates run along the last axis of the table that has their classes' scores.
  bool is_transposed = false;
  /// Unset if the model has chosen each box's class itself, and done the NMS.
  std::optional<int64_t> classes;

  /// DETR and its kin give logits and a box for each of a few queries, and need no NMS.
  [[nodiscard]] bool has_queries() const { return kind == Kind::kDetr || kind == Kind::kDetrSigmoid; }
  [[nodiscard]] std::string_view name() const { return kNames[static_cast<int>(kind)]; }
};

/// The layout that one picture's outputs have, if any. `name`, if not empty, is the only one to consider, and
/// `classes`, the number that the labels have or else 0, settles what shapes leave open.
std::optional<DetectorLayout> find_layout(const Outputs& outputs, ImageSize canvas, std::string_view name,
                                          int64_t classes);

/// For a model without NMS of its own.
struct Suppression {
  double least_score = 0.001;
  double most_overlap = 0.65;
};

/// In the pixels of the original picture, and cut to it. A category is the model's number for the class.
std::vector<Detection> read_detections(const Outputs& outputs, const DetectorLayout& layout, const Framing& placement,
                                       const Suppression& suppression);

}  // namespace kiln::eval
