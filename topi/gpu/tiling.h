#pragma once
// How a matrix product is shared among blocks and threads.

#include "topi/gpu/indices.h"

namespace kiln::topi::gpu {

/// What the choice of a tiling depends on. A size that is not known is a guess.
struct ProductProfile {
  int64_t groups = 1, rows = 1, columns = 1, depth = 1;
  bool has_open_size = false;
  /// Instructions that it takes to address and load a quad of each operand.
  int left_cost = 4, right_cost = 4;
  /// Whether neighbours in memory are neighbouring rows of the left operand, or steps of the right one's sum.
  bool left_is_transposed = false, right_is_transposed = false;
};

struct Tiling {
  /// A thread's sums: rows, and quads of columns.
  int64_t rows = 4, vectors = 1;
  int64_t row_threads = 16, column_threads = 16;
  /// Groups of threads in a block, and then blocks, that each take a part of the same sums.
  int64_t slices = 1, splits = 1;
  /// The terms that a thread adds to each sum in one step. A multiple of kQuad.
  int64_t depth = 16;

  [[nodiscard]] int64_t threads() const { return slices * row_threads * column_threads; }
  [[nodiscard]] int64_t height() const { return rows * row_threads; }
  [[nodiscard]] int64_t width() const { return vectors * column_threads * kQuad; }
  [[nodiscard]] int64_t step_depth() const { return slices * depth; }
  /// With one row of threads, no two would read the same element of the right operand.
  [[nodiscard]] bool uses_shared_tiles(const ProductProfile& product) const {
    return row_threads > 1 || product.left_is_transposed || product.right_is_transposed;
  }
  /// Quads from one row of a shared tile to the next. An odd number puts eight rows in different banks.
  [[nodiscard]] int64_t left_pitch() const { return step_depth() / kQuad | 1; }
  [[nodiscard]] int64_t right_pitch(const ProductProfile& product) const {
    return width() / kQuad | (product.right_is_transposed ? 1 : 0);
  }
  [[nodiscard]] int64_t shared_bytes(const ProductProfile& product) const;
};

/// Makes a knob of each member. The usual values are those that a cost model favours, and the range of each knob is
/// what fits a block beside the knobs before it.
Tiling tiling_knobs(Schedule& schedule, const Target& target, const ProductProfile& product);

}  // namespace kiln::topi::gpu
