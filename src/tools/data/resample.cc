#include "tools/data/resample.h"

#include "runtime/resample.h"

namespace kiln {
namespace {

using runtime::Window;
using runtime::Windows;

/// `width` is the picture's.
std::vector<uint8_t> resample_levels(const std::vector<uint8_t>& levels, int64_t width, const Windows& rows,
                                     const Windows& columns) {
  const int64_t row_size = columns.count() * Image::kChannels;
  std::vector<uint8_t> narrowed(rows.read_count() * row_size), result(rows.count() * row_size);
  for (int64_t y = 0; y < rows.read_count(); ++y)
    runtime::narrow_row(columns, &levels[(rows.first_read() + y) * width * Image::kChannels], &narrowed[y * row_size]);
  for (int64_t y = 0; y < rows.count(); ++y)
    runtime::blend_rows(rows, y, narrowed.data(), row_size, &result[y * row_size]);
  return result;
}

float blend(const Window& window, const float* first, int64_t stride) {
  double sum = 0;
  for (int64_t tap = 0; const int32_t weight : window.weights) sum += double{first[tap++ * stride]} * weight;
  return static_cast<float>(std::clamp(sum / Window::kOne, 0.0, 255.0));
}

/// The same two steps, without rounding.
std::vector<float> resample_levels(const std::vector<float>& levels, int64_t width, const Windows& rows,
                                   const Windows& columns) {
  const int64_t row_size = columns.count() * Image::kChannels;
  std::vector<float> narrowed, result;
  for (int64_t y = rows.first_read(); y < rows.first_read() + rows.read_count(); ++y) {
    for (int64_t i = 0; i < row_size; ++i) {
      const Window window = columns[i / Image::kChannels];
      const int64_t first = (y * width + window.first) * Image::kChannels + i % Image::kChannels;
      narrowed.push_back(blend(window, &levels[first], Image::kChannels));
    }
  }
  for (int64_t y = 0; y < rows.count(); ++y) {
    for (int64_t i = 0; i < row_size; ++i)
      result.push_back(blend(rows[y], &narrowed[(rows[y].first - rows.first_read()) * row_size + i], row_size));
  }
  return result;
}

}  // namespace

static_assert(static_cast<int>(ResizeFilter::kBilinear) == static_cast<int>(runtime::Filter::kBilinear) &&
              static_cast<int>(ResizeFilter::kBicubic) == static_cast<int>(runtime::Filter::kBicubic));

Image resample(const Image& image, const Framing& placement, ResizeFilter interpolation) {
  const auto& [original, resized, canvas, top, left] = placement;
  const auto filter = static_cast<runtime::Filter>(interpolation);
  Windows rows(original.height, resized.height, top, canvas.height, filter);
  Windows columns(original.width, resized.width, left, canvas.width, filter);
  std::vector<int32_t> row_table(rows.table_size()), column_table(columns.table_size());
  rows.fill(row_table.data());
  columns.fill(column_table.data());

  return std::visit(
      [&](const auto& levels) {
        return Image{{rows.count(), columns.count()}, resample_levels(levels, image.size.width, rows, columns)};
      },
      image.levels);
}

}  // namespace kiln
