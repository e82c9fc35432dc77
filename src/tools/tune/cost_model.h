#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace kiln::tune {

/// A name that a row lacks counts as missing, which trees can tell from any value.
using Features = std::map<std::string, double>;

struct Example {
  Features features;
  double label = 0, weight = 1;
};

/// Gradient-boosted trees. XGBoost is loaded at the first `fit`, so that a plain compile neither needs it nor pays for
/// its OpenMP.
class CostModel {
 public:
  /// Why XGBoost cannot be loaded, or "".
  static std::string why_unavailable();

  void fit(std::span<const Example> examples);
  /// Zeros before the first `fit`.
  [[nodiscard]] std::vector<double> predict(std::span<const Features> rows) const;

 private:
  std::map<std::string, size_t> columns_;
  std::shared_ptr<void> booster_;
};

}  // namespace kiln::tune
