#pragma once

#include <cstddef>
#include <cstdlib>
#include <memory>
#include <vector>

#include "kiln/abi.h"

namespace kiln {

/// Memory for a model's inputs or outputs, on huge pages like the arena that they would lie in inside a larger model.
/// A tensor whose size is not fixed gets none.
class ContestTensors {
 public:
  using Shapes = std::vector<std::vector<int64_t>>;
  /// `shapes` are empty, or stand in for the signature's.
  explicit ContestTensors(const KilnSignature& signature, Shapes shapes = {});

  /// Seeded values. Unless `varied`, floats lie between 0 and 1 and integers are 1: a valid token, mask and divisor.
  void make_up(bool varied);
  /// Sets every bit, which makes floats NaN, so that an element that is not written shows.
  void poison();
  /// The largest difference from `expected`, where 1 is the most that another order of summing explains.
  [[nodiscard]] double error_from(const ContestTensors& expected) const;

  [[nodiscard]] const std::vector<DLTensor>& tensors() const { return tensors_; }

 private:
  Shapes shapes_;
  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, std::free};
  size_t size_ = 0;
  std::vector<DLTensor> tensors_;
};

}  // namespace kiln
