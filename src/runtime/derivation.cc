#include "runtime/derivation.h"

#include <algorithm>
#include <cstddef>
#include <span>
#include <type_traits>

namespace kiln::runtime {
namespace {

constexpr int kMostTaps = WeightTransform::kMostTaps, kMostLanes = WeightTransform::kMostLanes;

/// The stored columns that one derived vector has.
class StoredVector {
 public:
  StoredVector(const Derivation& derivation, int64_t vector, const std::byte* stored)
      : encoding_(derivation.encoding),
        panels_(derivation.stored),
        codes_(stored + derivation.codes),
        step_sources_(reinterpret_cast<const int32_t*>(stored + derivation.step_sources)),
        shifts_(reinterpret_cast<const float*>(stored + derivation.factors)),
        scales_(shifts_ + derivation.stored.vector_count() * derivation.stored.lanes) {
    const Panels &from = derivation.stored, &to = derivation.derived;
    const int64_t vectors = to.vector_count() / derivation.groups, columns = derivation.columns;
    const int64_t first_of_group = vector / vectors * (from.vector_count() / derivation.groups);
    for (int64_t lane = 0; lane < to.lanes; lane += runs_[run_count_++].count) {
      const int64_t column = column_in_group(vector % vectors * to.lanes + lane, to.lanes, columns);
      const int64_t holder = column / from.lanes, start = column_in_group(holder * from.lanes, from.lanes, columns);
      const int64_t source = first_of_group + holder, source_lane = column - start;
      runs_[run_count_] = {from.offset(source, 0) + source_lane * from.members, source * from.lanes + source_lane,
                           std::min({to.lanes - lane, from.lanes - source_lane, columns - column})};
    }
  }

  template <typename Integer, typename Result>
  void read_integers(int64_t step, Result* __restrict to, int64_t to_stride) const {
    const int32_t source = step_sources_[step];
    const Integer* const codes = reinterpret_cast<const Integer*>(codes_) + panels_.distance_to(std::max(source, 0));
    for (const Run& run : std::span(runs_, run_count_)) {
#pragma clang loop unroll(disable) vectorize(disable)  // Every library has this code, and few run it.
      for (int64_t lane = 0; lane < run.count; ++lane, to += to_stride)
        *to = static_cast<Result>(source < 0 ? 0 : codes[run.first + lane * panels_.members]);
    }
  }

  void read(int64_t step, float* __restrict to) const {
    if (encoding_ == Encoding::kInt8) return read_integers<int8_t>(step, to, 1);
    if (encoding_ == Encoding::kInt16) return read_integers<int16_t>(step, to, 1);
    for (const Run& run : std::span(runs_, run_count_)) {
      const int64_t at = run.first + panels_.distance_to(step);
      switch (encoding_) {
        case Encoding::kFloat32:
          std::copy_n(reinterpret_cast<const float*>(codes_) + at, run.count, to);
          break;
        case Encoding::kBytes:
          read_codes<Encoding::kBytes, uint8_t>(run, at, to);
          break;
        case Encoding::kFloat16:
          read_codes<Encoding::kFloat16, uint16_t>(run, at, to);
          break;
        default:
          read_codes<Encoding::kBfloat16, uint16_t>(run, at, to);
          break;
      }
      to += run.count;
    }
  }

 private:
  /// Lanes that lie side by side in one stored vector.
  struct Run {
    /// Among the codes of the first step, and among the shifts and the scales.
    int64_t first, factor;
    int64_t count;
  };

  template <Encoding kEncoding, typename Code>
  void read_codes(const Run& run, int64_t at, float* __restrict to) const {
    const Code* codes = reinterpret_cast<const Code*>(codes_) + at;
    for (int64_t lane = 0; lane < run.count; ++lane)
      to[lane] = decode(kEncoding, codes[lane], shifts_[run.factor + lane], scales_[run.factor + lane]);
  }

  Encoding encoding_;
  Panels panels_;
  const std::byte* codes_;
  const int32_t* step_sources_;
  const float *shifts_, *scales_;
  Run runs_[kMostLanes];
  size_t run_count_ = 0;
};

/// Every target's vectors are a multiple of this, which the baseline of each architecture has in a register.
using Quad = float __attribute__((vector_size(16)));
constexpr int kQuadLanes = 4;

/// One phase of one channel's window.
struct Window {
  Quad taps[kMostTaps][kMostTaps][kMostLanes / kQuadLanes];
};

/// Calls `store(point, quad, values)` for each point of the transform.
template <int kTaps, typename Store>
void transform_window(const WeightTransform& transform, const Window& window, int64_t quads, const Store& store) {
  Quad half[kTaps][kMostLanes / kQuadLanes];
  for (int64_t a = 0; a < transform.points; ++a) {
    for (int64_t quad = 0; quad < quads; ++quad) {
      for (int x = 0; x < kTaps; ++x) {
        half[x][quad] = window.taps[0][x][quad] * transform.matrix[a][0];
        for (int y = 1; y < kTaps; ++y) half[x][quad] += window.taps[y][x][quad] * transform.matrix[a][y];
      }
    }
    for (int64_t b = 0; b < transform.points; ++b) {
      for (int64_t quad = 0; quad < quads; ++quad) {
        Quad sum = half[0][quad] * transform.matrix[b][0];
        for (int x = 1; x < kTaps; ++x) sum += half[x][quad] * transform.matrix[b][x];
        store(a * transform.points + b, quad, sum);
      }
    }
  }
}

template <int kTaps>
void transform_vector(const Derivation& derivation, const StoredVector& source, int64_t vector, std::byte* to) {
  const WeightTransform transform = derivation.transform;
  const Panels panels = derivation.derived;
  const int64_t depth = panels.steps / (transform.points * transform.points);
  const int64_t channels = depth / (transform.stride * transform.stride);
  const int64_t width = panels.vectors * panels.lanes, quads = panels.lanes / kQuadLanes;
  const int64_t panel_start = vector / panels.vectors * panels.steps * width;
  const int64_t position = vector % panels.vectors * panels.lanes;
  const auto least = static_cast<float>(transform.least);
  Window window;
  for (int64_t k = 0; k < depth; ++k) {
    const int64_t phase = k / channels;
    for (int row = 0; row < kTaps; ++row) {
      for (int column = 0; column < kTaps; ++column) {
        const int64_t y = row * transform.stride + phase / transform.stride;
        const int64_t x = column * transform.stride + phase % transform.stride;
        auto* const taps = reinterpret_cast<float*>(window.taps[row][column]);
        if (y < transform.taps && x < transform.taps)
          source.read((y * transform.taps + x) * channels + k % channels, taps);
        else
          std::fill_n(taps, panels.lanes, 0.0F);
      }
    }
    if (transform.members == 0) {
      float* const first = reinterpret_cast<float*>(to) + panel_start + k * width + position;
      transform_window<kTaps>(transform, window, quads, [&](int64_t point, int64_t quad, Quad values) {
        reinterpret_cast<Quad*>(first + point * depth * width)[quad] =
            __builtin_elementwise_abs(values) < least ? Quad{} : values;
      });
      continue;
    }
    const int64_t member = k % transform.members;
    int16_t* const first =
        reinterpret_cast<int16_t*>(to) + panel_start + (k - member) * width + position * transform.members + member;
    transform_window<kTaps>(transform, window, quads, [&](int64_t point, int64_t quad, Quad values) {
      int16_t* const words = first + point * depth * width + quad * kQuadLanes * transform.members;
      for (int lane = 0; lane < kQuadLanes; ++lane)
        words[lane * transform.members] = static_cast<int16_t>(values[lane]);
    });
  }
}

template <typename Element>
void move_vector(const Panels& panels, const StoredVector& source, int64_t vector, std::byte* to) {
  Element* const first = reinterpret_cast<Element*>(to) + panels.offset(vector, 0);
  for (int64_t step = 0; step < panels.steps; ++step) {
    if constexpr (std::is_integral_v<Element>)
      source.read_integers<Element>(step, first + panels.distance_to(step), panels.members);
    else
      source.read(step, first + panels.distance_to(step));
  }
}

}  // namespace

void derive_vector(const Derivation& derivation, int64_t vector, const void* stored, void* derived) {
  std::byte* const to = static_cast<std::byte*>(derived) + derivation.destination;
  const StoredVector source(derivation, vector, static_cast<const std::byte*>(stored));
  const WeightTransform& transform = derivation.transform;
  if (transform.points == 0) {
    switch (derivation.encoding) {
      case Encoding::kInt8:
        return move_vector<int8_t>(derivation.derived, source, vector, to);
      case Encoding::kInt16:
        return move_vector<int16_t>(derivation.derived, source, vector, to);
      case Encoding::kInt32:
        return move_vector<int32_t>(derivation.derived, source, vector, to);
      default:
        return move_vector<float>(derivation.derived, source, vector, to);
    }
  }
  switch ((transform.taps + transform.stride - 1) / transform.stride) {
    case 2:
      return transform_vector<2>(derivation, source, vector, to);
    case 3:
      return transform_vector<3>(derivation, source, vector, to);
    case 4:
      return transform_vector<4>(derivation, source, vector, to);
    default:
      return transform_vector<kMostTaps>(derivation, source, vector, to);
  }
}

}  // namespace kiln::runtime
