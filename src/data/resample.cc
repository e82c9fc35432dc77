#include "data/resample.h"

#include "runtime/resample.h"

namespace kiln {

static_assert(static_cast<int>(ResizeFilter::kBilinear) == static_cast<int>(runtime::Filter::kBilinear) &&
              static_cast<int>(ResizeFilter::kBicubic) == static_cast<int>(runtime::Filter::kBicubic));

Image resample(const Image& image, const Framing& placement, ResizeFilter interpolation) {
  const auto& [original, resized, canvas, top, left] = placement;
  const auto filter = static_cast<runtime::Filter>(interpolation);
  runtime::Windows rows(original.height, resized.height, top, canvas.height, filter);
  runtime::Windows columns(original.width, resized.width, left, canvas.width, filter);
  std::vector<int32_t> row_table(rows.table_size()), column_table(columns.table_size());
  rows.fill(row_table.data());
  columns.fill(column_table.data());

  const int64_t row_size = columns.count() * Image::kChannels;
  std::vector<uint8_t> narrowed(rows.read_count() * row_size);
  for (int64_t y = 0; y < rows.read_count(); ++y) {
    runtime::narrow_row(columns, &image.pixels[(rows.first_read() + y) * original.width * Image::kChannels],
                        &narrowed[y * row_size]);
  }
  Image result{{rows.count(), columns.count()}, std::vector<uint8_t>(rows.count() * row_size)};
  for (int64_t y = 0; y < rows.count(); ++y) {
    runtime::blend_rows(rows, y, narrowed.data(), row_size, &result.pixels[y * row_size]);
  }
  return result;
}

}  // namespace kiln
