#pragma once

#include <algorithm>
#include <cstdint>

#include "tools/data/image.h"
#include "tools/eval/outputs.h"

namespace kiln::eval {

/// The last two axes of an output, with a row for each candidate box.
class Table {
 public:
  static bool fits(const Output& output) {
    return output.shape.size() >= 2 &&
           std::all_of(output.shape.begin(), output.shape.end() - 2, [](int64_t size) { return size == 1; });
  }

  explicit Table(const Output& output, bool is_transposed = false)
      : rows(output.shape.end()[is_transposed ? -1 : -2]),
        columns(output.shape.end()[is_transposed ? -2 : -1]),
        values_(output.values.data()),
        is_transposed_(is_transposed) {}

  double operator()(int64_t row, int64_t column) const {
    return values_[is_transposed_ ? column * rows + row : row * columns + column];
  }

  /// Whether `test` holds for every element of the columns from `first` up to `end`.
  template <typename Test>
  [[nodiscard]] bool all(int64_t first, int64_t end, Test test) const {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = first; column < end; ++column) {
        if (!test((*this)(row, column))) return false;
      }
    }
    return true;
  }

  const int64_t rows, columns;

 private:
  const float* values_;
  bool is_transposed_;
};

/// YOLOX has a candidate for each cell of a grid with each of these strides.
inline constexpr int64_t kGridStrides[] = {8, 16, 32};

inline int64_t grid_cells(ImageSize canvas, int64_t stride) {
  return (canvas.height / stride) * (canvas.width / stride);
}

}  // namespace kiln::eval
