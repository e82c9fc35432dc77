#pragma once
// The first step of resizing: one of a region's rows, at the new width.

#include <algorithm>

#include "runtime/frame/row_reader.h"
#include "runtime/frame/windows.h"

namespace kiln::runtime {

/// From a sum with 22 bits of fraction.
template <typename Ints>
KILN_LANES_INLINE inline Ints to_level(Ints sum) {
  return clamp_lanes((sum + (1 << 21)) >> 22, 0, 255);
}

class Narrower {
 public:
  Narrower(const Frame& frame, const Framing& framing, Filter filter)
      : frame_(frame),
        rounds_(!has_fixed_window(filter)),
        is_two_tap_(has_fixed_window(filter) && filter != Filter::kOpenCvBicubic),
        columns_(framing.original.width, framing.resized.width, framing.left, framing.canvas.width, filter),
        stride_(padded_for_lanes(columns_.count())) {}

  /// The columns that land on the canvas.
  [[nodiscard]] int32_t count() const { return static_cast<int32_t>(columns_.count()); }
  /// Whether it is OpenCV's bilinear arithmetic, for which 16 bits do.
  [[nodiscard]] bool is_two_tap() const { return is_two_tap_; }

  // These count elements of int32_t.
  [[nodiscard]] int64_t table_size() const { return stride_ * (columns_.most_taps() + 4) + columns_.table_size(); }
  [[nodiscard]] int64_t row_size() const { return kRgb * stride_; }
  /// Every window reads as many pixels as the widest, with weights of 0 for those that it has no use for.
  [[nodiscard]] int64_t line_size() const {
    return padded_for_lanes(kMargin + frame_.region.size.width + columns_.most_taps() + 3 * int64_t{kMostLanes});
  }

  void prepare(int32_t* table) {
    offsets_ = table;
    picks_ = offsets_ + stride_;
    weights_ = picks_ + 2 * stride_;
    int32_t* const windows = weights_ + stride_ * (columns_.most_taps() + 1);
    std::fill(weights_, windows, 0);
    columns_.fill(windows);
    for (int32_t x = 0; x < count(); ++x) {
      const Window window = columns_[x];
      const auto taps = static_cast<int32_t>(window.weights.size());
      for (int32_t tap = 0; tap < taps; ++tap) weights_[tap * stride_ + x] = window.weights[tap];
      if (is_two_tap_) weights_[x] |= weights_[stride_ + x] << 16;
      first_read_ = std::min(first_read_, window.first);
      end_read_ = std::max(end_read_, window.first + taps);
      taps_ = std::max(taps_, taps);
    }

    const RowReader reader = row_reader();
    std::fill_n(is_first_half_, kMostLanes / 2, -1);
    can_pick_ = reader.pixel_bytes() == 4;
    for (int64_t x = 0; x < stride_; ++x) {
      offsets_[x] = offset_in_line(reader, columns_[std::min<int64_t>(x, count() - 1)].first);
      const int32_t pick = (offsets_[x] - offsets_[x & -(kMostLanes / 4)]) / 4;
      picks_[2 * x] = pick;
      picks_[2 * x + 1] = pick + 1;
      can_pick_ &= pick >= 0 && pick + 1 < kMostLanes;
    }
  }

  [[nodiscard]] RowReader row_reader() const {
    const Rect& region = frame_.region;
    const int64_t first = std::clamp<int64_t>(first_read_, 0, region.size.width - 1);
    return {frame_, region.left + first, region.left + std::clamp<int64_t>(end_read_, first + 1, region.size.width)};
  }

  /// `line` is scratch memory, and `y` may overhang the region.
  template <int N>
  KILN_LANES_INLINE void narrow(const RowReader& reader, int64_t y, uint8_t* line, int32_t* target) const {
    const auto [height, width] = frame_.region.size;
    reader.read<N>(frame_.region.top + std::clamp<int64_t>(y, 0, height - 1), line + kMargin * reader.pixel_bytes());
    const auto repeat = [&](int64_t from, int64_t to) {
      __builtin_memcpy(line + offset_in_line(reader, to), line + offset_in_line(reader, from), kRgb);
    };
    for (int64_t x = first_read_; x < 0; ++x) repeat(0, x);
    for (int64_t x = width; x < end_read_; ++x) repeat(width - 1, x);
    if (is_two_tap_) return narrow_two_taps<N>(line, reader.pixel_bytes(), target);
    narrow_any<N>(line, reader.pixel_bytes(), target);
  }

 private:
  /// The pixels before the first that is read into a line: room for the overhang that keeps vectors aligned.
  static constexpr int kMargin = kMostLanes;

  /// For N columns, the pixel that each one's window starts with, and the next.
  template <int N>
  struct Neighbours {
    Lanes<int32_t, N> first, second;
  };

  /// In bytes, for a column of the region.
  [[nodiscard]] int32_t offset_in_line(const RowReader& reader, int64_t x) const {
    return static_cast<int32_t>((kMargin + frame_.region.left + x - reader.first()) * reader.pixel_bytes());
  }

  /// One load of 8 bytes holds the pixels of a column.
  template <int N>
  KILN_LANES_INLINE static Neighbours<N> fetch(const uint8_t* line, const int32_t* offsets, int pixel_bytes) {
    using Ints = Lanes<int32_t, N>;
    using Pairs = Lanes<uint64_t, N / 2>;
    // In an order that lets the shuffle stay within each 128 bits.
    Pairs low, high;
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      low[i] = load<uint64_t>(line + offsets[i / 2 * 4 + i % 2]);
      high[i] = load<uint64_t>(line + offsets[i / 2 * 4 + i % 2 + 2]);
    }
    const auto low_halves = [](Pairs a, Pairs b) KILN_LANES_INLINE {
      return shuffle<N, [](int i) { return i / 4 * 4 + i % 2 * 2 + i / 2 % 2 * N; }>(__builtin_bit_cast(Ints, a),
                                                                                     __builtin_bit_cast(Ints, b));
    };
    return {low_halves(low, high), low_halves(low >> 8 * pixel_bytes, high >> 8 * pixel_bytes)};
  }

  /// One vector of the line holds the pixels of a quarter of the columns. That pays only for the widest vectors.
  template <int N>
  KILN_LANES_INLINE Neighbours<N> pick(const uint8_t* line, int32_t x) const {
    using Ints = Lanes<int32_t, N>;
    const auto is_first_half = load<Ints>(is_first_half_);
    const auto pairs = [&](int32_t first) KILN_LANES_INLINE {
      const auto indices = load<Ints>(picks_ + 2 * first);
      return (permute<N>(load<Ints>(line + offsets_[first]), indices) & is_first_half) |
             (permute<N>(load<Ints>(line + offsets_[first + N / 4]), indices) & ~is_first_half);
    };
    const Ints low = pairs(x), high = pairs(x + N / 2);
    return {shuffle<N, [](int i) { return 2 * i; }>(low, high), shuffle<N, [](int i) { return 2 * i + 1; }>(low, high)};
  }

  /// Writes N levels of each channel in turn.
  template <int N>
  KILN_LANES_INLINE void narrow_any(const uint8_t* line, int pixel_bytes, int32_t* __restrict target) const {
    using Ints = Lanes<int32_t, N>;
    const int32_t end = count(), stride = static_cast<int32_t>(stride_);
    for (int32_t x = 0; x < end; x += N) {
      Ints sums[kRgb] = {};
      const int32_t* weights = weights_ + x;
      const uint8_t* pixels = line;
      for (int32_t tap = 0; tap < taps_; tap += 2, weights += 2 * stride, pixels += 2 * pixel_bytes) {
        const auto [first, second] = fetch<N>(pixels, offsets_ + x, pixel_bytes);
#pragma unroll
        for (int c = 0; c < kRgb; ++c)
          sums[c] +=
              (first >> 8 * c & 255) * load<Ints>(weights) + (second >> 8 * c & 255) * load<Ints>(weights + stride);
      }
#pragma unroll
      for (const Ints sum : sums) {
        store(target, rounds_ ? to_level(sum) : sum);
        target += N;
      }
    }
  }

  /// Writes N pairs of red and green, and then N of blue. As in OpenCV, they keep 7 bits of fraction.
  template <int N>
  KILN_LANES_INLINE void narrow_two_taps(const uint8_t* line, int pixel_bytes, int32_t* __restrict target) const {
    using Halves = Lanes<int16_t, 2 * N>;
    const int32_t end = count();
    for (int32_t x = 0; x < end; x += N, target += 2 * N) {
      const auto [first, second] =
          N == kMostLanes && can_pick_ ? pick<N>(line, x) : fetch<N>(line, offsets_ + x, pixel_bytes);
      const Halves front = join_halves<N>(first, second << 16), back = join_halves<N>(first >> 16, second);
      const auto weights = load<Halves>(weights_ + x);
      store(target,
            join_halves<N>(dot_pairs<N>(front & 255, weights) >> 4, dot_pairs<N>(front >> 8 & 255, weights) << 12));
      store(target + N, dot_pairs<N>(back & 255, weights) >> 4);
    }
  }

  Frame frame_;
  /// Whether sums are rounded to levels, as in Pillow. Otherwise they keep their fraction.
  bool rounds_;
  bool is_two_tap_;
  Windows columns_;
  /// The columns, and padding.
  int64_t stride_;
  /// For each of those, where its window starts in a line, and then for each tap its weight. Two taps of 16 bits share
  /// one element.
  int32_t *offsets_ = nullptr, *weights_ = nullptr;
  /// For each column, the lanes that `pick` finds its two pixels in, and whether all are within a vector.
  int32_t* picks_ = nullptr;
  bool can_pick_ = false;
  /// A mask of lanes. Were it a constant, LLVM would make each half of a `permute` from scalars.
  int32_t is_first_half_[kMostLanes] = {};
  /// The region's columns that the windows cover, and the most weights that one has.
  int32_t first_read_ = INT32_MAX, end_read_ = 0, taps_ = 0;
};

}  // namespace kiln::runtime
