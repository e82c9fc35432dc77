#pragma once
// Resizes a frame onto a canvas in one pass. Each row that is needed is read as RGB and narrowed into a ring of rows,
// and each row of the result is blended from the ring. So the frame is read once, and nothing else leaves the cache.

#include <algorithm>

#include "runtime/frame/canvas.h"
#include "runtime/frame/narrower.h"

namespace kiln::runtime {

class Resampler {
 public:
  /// The framing's original is the frame's region.
  Resampler(const Frame& frame, const Framing& framing, Filter filter)
      : top_(std::max<int64_t>(framing.top, 0)),
        left_(std::max<int64_t>(framing.left, 0)),
        is_blue_first_(frame.format.is_blue_first()),
        rows_(framing.original.height, framing.resized.height, framing.top, framing.canvas.height,
              filter_for(filter, framing)),
        narrower_(frame, framing, filter_for(filter, framing)) {}

  /// The part of the resized picture that lies on the canvas.
  [[nodiscard]] ImageSize visible() const { return {rows_.count(), narrower_.count()}; }

  [[nodiscard]] int64_t table_size() const { return narrower_.table_size() + rows_.table_size(); }
  /// For each part.
  [[nodiscard]] int64_t scratch_size() const {
    return ring_size() + narrower_.line_size() + padded_for_lanes(rows_.most_taps());
  }

  /// Comes before `run`. `table` has table_size() elements, and must last as long.
  void prepare(int32_t* table) {
    narrower_.prepare(table);
    rows_.fill(table + narrower_.table_size());
  }

  /// Paints one of `parts` equal shares of the picture and of the padding, with vectors of N lanes.
  template <int N>
  KILN_LANES_INLINE void run(const Canvas& target, int part, int parts, int32_t* scratch) const {
    const Canvas canvas = target;  // A copy cannot be changed by what is painted, so it can stay in registers.
    const auto [height, width] = canvas.size;
    const int64_t bottom = top_ + rows_.count(), right = left_ + narrower_.count();
    const auto share = [&](int64_t count, int index) { return count * index / parts; };
    for (const auto [first, end] : {Gap{0, top_}, Gap{bottom, height}})
      canvas.pad<N>((first + share(end - first, part)) * width, (first + share(end - first, part + 1)) * width);

    int32_t* const ring = scratch;
    auto* const line = reinterpret_cast<uint8_t*>(ring + ring_size());
    int32_t* const row_in_slot = ring + ring_size() + narrower_.line_size();
    std::fill_n(row_in_slot, rows_.most_taps(), INT32_MIN);
    const RowReader reader = narrower_.row_reader();
    for (int64_t y = share(rows_.count(), part), last = share(rows_.count(), part + 1); y < last; ++y) {
      const Window window = rows_[y];
      for (int32_t row = window.first; row < window.first + std::ssize(window.weights); ++row) {
        const int64_t slot = slot_of(row);
        if (std::exchange(row_in_slot[slot], row) != row)
          narrower_.narrow<N>(reader, row, line, ring + slot * narrower_.row_size());
      }
      const int64_t start = (top_ + y) * width;
      if (narrower_.is_two_tap()) {
        blend_two_taps<N>(window, ring, canvas, start + left_);
      } else {
        blend<N>(window, ring, canvas, start + left_);
      }
      if (narrower_.count() == width) continue;
      for (const auto [first, end] : {Gap{0, left_}, Gap{right, width}}) canvas.pad<N>(start + first, start + end);
    }
  }

 private:
  struct Gap {
    int64_t first, end;
  };

  [[nodiscard]] int64_t ring_size() const { return rows_.most_taps() * narrower_.row_size(); }
  [[nodiscard]] int64_t slot_of(int32_t row) const {
    return (row + Window::kOverhang) % static_cast<int32_t>(rows_.most_taps());
  }

  template <int N>
  KILN_LANES_INLINE void blend(const Window& window, const int32_t* ring, const Canvas& canvas, int64_t start) const {
    using Ints = Lanes<int32_t, N>;
    const int32_t count = narrower_.count();
    const int64_t row_size = narrower_.row_size(), size = ring_size();
    const int64_t first = slot_of(window.first) * row_size;
    const int red = is_blue_first_ ? 2 * N : 0, blue = 2 * N - red;
    for (int32_t x = 0; x < count; x += N, ring += kRgb * N) {
      Ints sums[kRgb] = {};
      int64_t row = first;
#pragma nounroll
      for (const int32_t weight : window.weights) {
        sums[0] += load<Ints>(ring + row + red) * weight;
        sums[1] += load<Ints>(ring + row + N) * weight;
        sums[2] += load<Ints>(ring + row + blue) * weight;
        row = row + row_size == size ? 0 : row + row_size;
      }
      canvas.paint<N>(start + x, std::min(count - x, N), to_level(sums[0]), to_level(sums[1]), to_level(sums[2]));
    }
  }

  /// Each product is cut to 2 bits of fraction before they are added, as in OpenCV.
  template <int N>
  KILN_LANES_INLINE void blend_two_taps(const Window& window, const int32_t* ring, const Canvas& canvas,
                                        int64_t start) const {
    using Ints = Lanes<int32_t, N>;
    using Halves = Lanes<int16_t, 2 * N>;
    const bool has_two = window.weights.size() == 2, is_blue_first = is_blue_first_;
    const int32_t* const upper = ring + slot_of(window.first) * narrower_.row_size();
    const int32_t* const lower = ring + slot_of(window.first + (has_two ? 1 : 0)) * narrower_.row_size();
    const Halves upper_weight = static_cast<int16_t>(window.weights[0]);
    const Halves lower_weight = static_cast<int16_t>(has_two ? window.weights[1] : 0);
    const auto levels = [&](int32_t at) KILN_LANES_INLINE {
      const Halves sum = multiply_high<2 * N>(load<Halves>(upper + at), upper_weight) +
                         multiply_high<2 * N>(load<Halves>(lower + at), lower_weight);
      return __builtin_bit_cast(Ints, (sum + 2) >> 2);
    };
    const int32_t count = narrower_.count();
    for (int32_t x = 0; x < count; x += N) {
      const Ints front = levels(2 * x), first = front & 255, third = levels(2 * x + N);
      canvas.paint<N>(start + x, std::min(count - x, N), is_blue_first ? third : first, front >> 16,
                      is_blue_first ? first : third);
    }
  }

  int64_t top_, left_;
  bool is_blue_first_;
  Windows rows_;
  Narrower narrower_;
};

}  // namespace kiln::runtime
