#include "runtime/derivation.h"

#include <algorithm>
#include <cstddef>

namespace kiln::runtime {
namespace {

constexpr int kMostTaps = WeightTransform::kMostTaps, kMostLanes = WeightTransform::kMostLanes;

/// One vector of stored columns.
class StoredVector {
 public:
  StoredVector(const Derivation& derivation, int64_t vector, const std::byte* stored)
      : encoding_(derivation.encoding), lanes_(derivation.stored.lanes), codes_(stored + derivation.codes) {
    const Panels& panels = derivation.stored;
    vector = std::min(vector, panels.vector_count() - 1);
    first_ = panels.offset(vector, 0);
    stride_ = panels.vectors * lanes_;
    shifts_ = reinterpret_cast<const float*>(stored + derivation.factors) + vector * lanes_;
    scales_ = shifts_ + panels.vector_count() * lanes_;
  }

  void read(int64_t step, float* __restrict to) const {
    const int64_t at = first_ + step * stride_;
    switch (encoding_) {
      case Encoding::kFloat32:
        std::copy_n(reinterpret_cast<const float*>(codes_) + at, lanes_, to);
        return;
      case Encoding::kBytes:
        return read_codes<Encoding::kBytes, uint8_t>(at, to);
      case Encoding::kFloat16:
        return read_codes<Encoding::kFloat16, uint16_t>(at, to);
      case Encoding::kBfloat16:
        return read_codes<Encoding::kBfloat16, uint16_t>(at, to);
    }
  }

 private:
  template <Encoding kEncoding, typename Code>
  void read_codes(int64_t at, float* __restrict to) const {
    const Code* codes = reinterpret_cast<const Code*>(codes_) + at;
    for (int64_t lane = 0; lane < lanes_; ++lane)
      to[lane] = decode(kEncoding, codes[lane], shifts_[lane], scales_[lane]);
  }

  Encoding encoding_;
  int64_t lanes_, first_ = 0, stride_ = 0;
  const std::byte* codes_;
  const float *shifts_ = nullptr, *scales_ = nullptr;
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
  const int64_t channels = derivation.stored.steps / (transform.taps * transform.taps);
  const int64_t depth = transform.stride * transform.stride * channels;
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

void spread_group(const Derivation& derivation, int64_t vector, const std::byte* stored, std::byte* to) {
  const Panels& panels = derivation.derived;
  const int64_t vectors = panels.vector_count() / derivation.stored.panels, columns = derivation.stored.lanes;
  const StoredVector source(derivation, vector / vectors, stored);
  const int64_t first = column_in_group(vector % vectors * panels.lanes, panels.lanes, columns);
  float row[kMostLanes];
  for (int64_t step = 0; step < panels.steps; ++step) {
    source.read(step, row);
    float* const lanes = reinterpret_cast<float*>(to) + panels.offset(vector, step);
    for (int64_t lane = 0; lane < panels.lanes; ++lane) lanes[lane] = row[std::min(first + lane, columns - 1)];
  }
}

}  // namespace

void derive_vector(const Derivation& derivation, int64_t vector, const void* stored, void* derived) {
  std::byte* const to = static_cast<std::byte*>(derived) + derivation.destination;
  if (derivation.stored.lanes != derivation.derived.lanes)
    return spread_group(derivation, vector, static_cast<const std::byte*>(stored), to);
  const StoredVector source(derivation, vector, static_cast<const std::byte*>(stored));
  const WeightTransform& transform = derivation.transform;
  if (transform.points == 0) {
    const Panels& panels = derivation.derived;
    float* const first = reinterpret_cast<float*>(to) + panels.offset(vector, 0);
    for (int64_t step = 0; step < panels.steps; ++step) source.read(step, first + step * panels.vectors * panels.lanes);
    return;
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
