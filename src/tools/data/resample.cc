#include "tools/data/resample.h"

#include "runtime/frame/resampler.h"

namespace kiln {
namespace {

using runtime::Filter;
using runtime::Framing;
using runtime::Window;
using runtime::Windows;

/// The two steps of runtime::Resampler, without rounding.
Image resample_fractions(const std::vector<float>& levels, const Framing& placement, Filter filter) {
  const auto& [original, resized, canvas, top, left] = placement;
  Windows rows(original.height, resized.height, top, canvas.height, filter);
  Windows columns(original.width, resized.width, left, canvas.width, filter);
  std::vector<int32_t> row_table(rows.table_size()), column_table(columns.table_size());
  rows.fill(row_table.data());
  columns.fill(column_table.data());

  const auto blend = [&](const Window& window, int64_t length, const auto& level_at) {
    double sum = 0;
    for (int64_t at = window.first; const int32_t weight : window.weights)
      sum += double{level_at(std::clamp<int64_t>(at++, 0, length - 1))} * weight;
    return static_cast<float>(std::ldexp(sum, -runtime::fraction_bits(filter)));
  };
  const int64_t row_size = columns.count() * Image::kChannels;
  std::vector<std::vector<float>> narrowed(original.height);
  const auto narrowed_row = [&](int64_t y) -> const std::vector<float>& {
    for (int64_t i = std::ssize(narrowed[y]); i < row_size; ++i) {
      const float level = blend(columns[i / Image::kChannels], original.width, [&](int64_t x) {
        return levels[(y * original.width + x) * Image::kChannels + i % Image::kChannels];
      });
      narrowed[y].push_back(runtime::has_fixed_window(filter) ? level : std::clamp(level, 0.0F, 255.0F));
    }
    return narrowed[y];
  };
  std::vector<float> result;
  for (int64_t y = 0; y < rows.count(); ++y) {
    for (int64_t i = 0; i < row_size; ++i) {
      const float level = blend(rows[y], original.height, [&](int64_t row) { return narrowed_row(row)[i]; });
      result.push_back(std::clamp(level, 0.0F, 255.0F));
    }
  }
  return {{rows.count(), columns.count()}, std::move(result)};
}

}  // namespace

Image resample(const Image& image, const Framing& placement, Filter filter) {
  if (const auto* fractions = std::get_if<std::vector<float>>(&image.levels))
    return resample_fractions(*fractions, placement, runtime::filter_for(filter, placement));
  const uint8_t* const bytes = std::get<std::vector<uint8_t>>(image.levels).data();
  return resample({{}, bytes, image.size.height, image.size.width * Image::kChannels, {0, 0, image.size}}, placement,
                  filter);
}

Image resample(const runtime::Frame& frame, const Framing& placement, Filter filter) {
  Framing unpadded = placement;
  unpadded.canvas = runtime::Resampler(frame, placement, filter).visible();
  unpadded.top = std::min<int64_t>(placement.top, 0);
  unpadded.left = std::min<int64_t>(placement.left, 0);
  runtime::Resampler resampler(frame, unpadded, filter);
  std::vector<int32_t> table(resampler.table_size()), scratch(resampler.scratch_size());
  std::vector<uint8_t> levels(unpadded.canvas.height * unpadded.canvas.width * Image::kChannels);
  resampler.prepare(table.data());
  resampler.run<4>({levels.data(), unpadded.canvas}, 0, 1, scratch.data());
  return {unpadded.canvas, std::move(levels)};
}

}  // namespace kiln
