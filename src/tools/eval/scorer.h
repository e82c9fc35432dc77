#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tools/eval/box_labels.h"
#include "tools/eval/class_labels.h"
#include "tools/eval/evaluate.h"
#include "tools/eval/mask_labels.h"

namespace kiln::eval {

/// Gathers some of the metrics, a sample at a time. The first model is the one that the others should agree with.
class Scorer {
 public:
  virtual ~Scorer() = default;
  /// `outputs` has each model's, for this sample alone.
  virtual void add(const Batch::Sample& sample, const std::vector<Outputs>& outputs) = 0;
  virtual void finish(Report& report) = 0;
};

/// The first output that is one row of scores, or null.
const Output* find_class_scores(const Outputs& outputs);

/// Top-1 and top-5 if there are labels, and how often the models choose the same class.
std::unique_ptr<Scorer> class_scorer(size_t models, std::optional<ClassLabels> labels);

/// Mean average precision against the labels if there are any, else against the first model's confident detections.
/// `layouts` has each model's. The labels must outlive it.
std::unique_ptr<Scorer> box_scorer(std::vector<DetectorLayout> layouts, const BoxLabels* labels,
                                   const Options& options);

/// Mean intersection over union, and the share of pixels that get the right class.
std::unique_ptr<Scorer> mask_scorer(size_t models, MaskLabels labels);

/// The cosine similarity and the largest difference of each output.
std::unique_ptr<Scorer> tensor_scorer(size_t models);

}  // namespace kiln::eval
