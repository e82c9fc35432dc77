#pragma once
// Finds samples that dwarf the rest, as one does that holds -9999 for "missing".

#include <map>
#include <optional>
#include <string>

#include "kiln/error.h"
#include "tools/data/samples.h"
#include "tools/quantize/histogram.h"
#include "tools/quantize/quantize.h"

namespace kiln::quantize {

/// Some of the runs, with a wide gap between their largest magnitudes in a tensor and those of all others.
struct Outliers {
  int64_t count = 0, runs = 0;
  /// The largest magnitude of the others, and the most extreme value of all.
  float usual = 0, extreme = 0;
  /// The run that has that value.
  std::string place;

  [[nodiscard]] bool are_few() const { return 2 * count <= runs; }
  /// Whether a range of this width is far more than the others need.
  [[nodiscard]] bool stretch(float width) const;
};

/// The largest magnitude that a tensor has in each run, counted by octave.
class Peaks {
 public:
  void add(Range extremes, const Batch& batch);
  /// Those above the first gap past the median, or failing that above the last one before it.
  [[nodiscard]] std::optional<Outliers> outliers() const;

 private:
  struct Octave {
    int64_t count = 0;
    float least = 0, most = 0;
  };

  std::map<int, Octave> octaves_;
  /// Without those in which the tensor is all zeros, which any range holds.
  int64_t runs_ = 0;
  float extreme_ = 0;
  std::string place_;
};

Error outlier_error(const Outliers& outliers, const std::string& tensor, const Cost& cost);

}  // namespace kiln::quantize
