#include <algorithm>
#include <cmath>

#include "runtime/context.h"
#include "runtime/resample.h"

namespace kiln::runtime {
namespace {

/// Shares the rows among the context's threads.
template <typename Body>
void for_each_row(OpCall& call, int64_t count, Body body) {
  const Pool::Task task = [](void* /*worker*/, int row, uint8_t* closure) {
    (*reinterpret_cast<Body*>(closure))(row);
    return 0;
  };
  call.context->pool.run(task, 0, static_cast<int>(count), reinterpret_cast<uint8_t*>(&body));
}

bool fill(OpCall& call, Windows& windows) {
  auto* const table = call.temporary<int32_t>(windows.table_size());
  if (table != nullptr) windows.fill(table);
  return table != nullptr;
}

/// What the model gets in one channel for each level, and for padding.
struct Channel {
  float values[256];
  float padding;

  Channel(const double* reals, bool rounds) {
    const auto value = [&](float level) {
      const float scaled = (level - static_cast<float>(reals[1])) * static_cast<float>(reals[2]);
      return rounds ? std::nearbyint(scaled) : scaled;
    };
    for (int level = 0; level < 256; ++level) values[level] = value(static_cast<float>(level));
    padding = value(static_cast<float>(reals[0]));
  }
};

void paint_padding(std::span<const Channel> channels, int64_t pixels, float*& target) {
  for (int64_t x = 0; x < pixels; ++x)
    for (const Channel& channel : channels) *target++ = channel.padding;
}

void paint_pixels(std::span<const Channel> channels, bool is_bgr, const uint8_t* rgb, int64_t pixels, float*& target) {
  const int first = is_bgr ? 2 : 0;
  for (int64_t x = 0; x < pixels; ++x, rgb += kRgb) {
    if (channels.size() == 1) {
      *target++ = channels[0].values[grey_level(rgb)];
      continue;
    }
    *target++ = channels[0].values[rgb[first]];
    *target++ = channels[1].values[rgb[1]];
    *target++ = channels[2].values[rgb[2 - first]];
  }
}

}  // namespace

// The integers are the resized size, the canvas's size, the channels, the filter, and whether to swap red and blue and
// to round. The reals are the padding, mean and scale of each of three channels.
KILN_RUNTIME_OP(prepare_frame) {
  const Tensor& frame = call.inputs[0];
  const int64_t* const resized = call.integers;
  const int64_t height = call.integers[2], width = call.integers[3], channel_count = call.integers[4];
  const auto filter = static_cast<Filter>(call.integers[5]);
  const bool is_bgr = call.integers[6] != 0, rounds = call.integers[7] != 0;
  auto* const canvas = call.result<float>(0, {height, width, channel_count});
  const int64_t top = (height - resized[0]) / 2, left = (width - resized[1]) / 2;
  Windows rows(frame.shape[0], resized[0], top, height, filter);
  Windows columns(frame.shape[1], resized[1], left, width, filter);
  if (canvas == nullptr || !fill(call, rows) || !fill(call, columns)) return false;

  const int64_t row_size = columns.count() * kRgb;
  auto* const narrowed = call.temporary<uint8_t>((rows.read_count() + rows.count()) * row_size);
  if (narrowed == nullptr) return false;
  uint8_t* const visible = narrowed + rows.read_count() * row_size;
  for_each_row(call, rows.read_count(), [&](int64_t y) {
    narrow_row(columns, frame.as<uint8_t>() + (rows.first_read() + y) * frame.shape[1] * kRgb, narrowed + y * row_size);
  });

  const Channel tables[] = {{call.reals, rounds}, {call.reals + 3, rounds}, {call.reals + 6, rounds}};
  const std::span channels(tables, channel_count);
  const int64_t margin = std::max<int64_t>(left, 0);
  for_each_row(call, height, [&](int64_t canvas_row) {
    float* target = canvas + canvas_row * width * channel_count;
    const int64_t y = canvas_row - std::max<int64_t>(top, 0);
    if (y < 0 || y >= rows.count()) return paint_padding(channels, width, target);
    blend_rows(rows, y, narrowed, row_size, visible + y * row_size);
    paint_padding(channels, margin, target);
    paint_pixels(channels, is_bgr, visible + y * row_size, columns.count(), target);
    paint_padding(channels, width - margin - columns.count(), target);
  });
  return true;
}

}  // namespace kiln::runtime
