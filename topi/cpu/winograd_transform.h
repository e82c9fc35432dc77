#pragma once

#include <cstdint>
#include <vector>

#include "schedule/pipeline.h"

namespace kiln::topi {

/// Winograd's F(outputs, taps) in one dimension: outputs = A^T ((G taps) * (B^T inputs)), built by Toom-Cook
/// interpolation at 0, pairs of points +p and -p, and infinity.
class WinogradTransform {
 public:
  /// outputs + taps - 1 must be 4, 5 or 6.
  WinogradTransform(int64_t outputs, int64_t taps);

  [[nodiscard]] int64_t outputs() const { return std::ssize(output_); }
  [[nodiscard]] int64_t points() const { return std::ssize(input_); }
  /// G, as [point][tap].
  [[nodiscard]] const std::vector<std::vector<double>>& weight_matrix() const { return weight_; }
  /// For floats only.
  [[nodiscard]] std::vector<Value> transform_weights(const std::vector<Value>& taps) const;
  [[nodiscard]] std::vector<Value> transform_input(const std::vector<Value>& inputs) const;
  [[nodiscard]] std::vector<Value> transform_output(const std::vector<Value>& products) const;

 private:
  /// Whether points `index` and `index + 1` are +p and -p, whose rows differ only in the sign of their odd terms.
  [[nodiscard]] bool starts_pair(int64_t index) const { return index % 2 == 1 && index + 2 < points(); }

  std::vector<std::vector<double>> input_, weight_, output_;
};

}  // namespace kiln::topi
