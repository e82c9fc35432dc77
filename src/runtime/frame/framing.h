#pragma once
// The size that a picture is given, and where it lands in a model's input.

#include <algorithm>
#include <cmath>

#include "runtime/frame/frame.h"

namespace kiln::runtime {

/// A picture is resized, and its corner is put at (top, left) of the canvas. So
/// x_picture = (x_canvas - left) * original.width / resized.width. An offset is negative where the picture is cropped.
struct Framing {
  ImageSize original, resized, canvas;
  int64_t top = 0, left = 0;

  /// The top and left get the smaller half of what is cut or padded.
  static Framing centred(ImageSize original, ImageSize resized, ImageSize canvas) {
    return {original, resized, canvas, (canvas.height - resized.height) / 2, (canvas.width - resized.width) / 2};
  }
};

enum class Resize : uint8_t {
  kNone,
  /// To `size`.
  kStretch,
  /// The shorter side becomes size.height, and the longer is scaled alike and rounded down.
  kShorterSide,
  /// The same, unless the longer side would pass size.width: DETR's rule.
  kBothSides,
  /// One side becomes that of `size`, and the other is scaled alike, rounded half up, and at least 1.
  kLetterbox,
};

struct Geometry {
  Resize resize = Resize::kNone;
  ImageSize size;
  /// The resized picture is cut or padded to this. Without it, each side is padded to the next `multiple`.
  ImageSize canvas;
  int64_t multiple = 1;

  [[nodiscard]] bool has_canvas() const { return canvas.height > 0; }
  /// The size of every result, or -1 for each side if it follows the picture's.
  [[nodiscard]] ImageSize fixed_size() const {
    return has_canvas() || resize == Resize::kStretch ? canvas_for(size) : ImageSize{-1, -1};
  }

  [[nodiscard]] Framing place(ImageSize original) const {
    const ImageSize picture = resized(original);
    return Framing::centred(original, picture, canvas_for(picture));
  }

 private:
  [[nodiscard]] ImageSize canvas_for(ImageSize picture) const {
    const auto padded = [&](int64_t side) { return (side + multiple - 1) / multiple * multiple; };
    return has_canvas() ? canvas : ImageSize{padded(picture.height), padded(picture.width)};
  }

  [[nodiscard]] ImageSize resized(ImageSize original) const {
    const auto [height, width] = original;
    if (resize == Resize::kNone) return original;
    if (resize == Resize::kStretch) return size;
    if (resize == Resize::kLetterbox) {
      const auto scaled = [](int64_t side, int64_t to, int64_t from) {
        return std::max<int64_t>((2 * side * to + from) / (2 * from), 1);
      };
      if (size.height * width <= size.width * height) return {size.height, scaled(width, size.height, height)};
      return {scaled(height, size.width, width), size.width};
    }
    const int64_t shorter = std::min(height, width), longer = std::max(height, width);
    if (resize == Resize::kBothSides && longer * size.height > size.width * shorter) return limited(original);
    return {height * size.height / shorter, width * size.height / shorter};
  }

  /// In floating point, as transformers has it, which now and then leaves the longer side a pixel short.
  [[nodiscard]] ImageSize limited(ImageSize original) const {
    const auto shorter = static_cast<double>(std::min(original.height, original.width));
    const auto longer = static_cast<double>(std::max(original.height, original.width));
    const double exact = static_cast<double>(size.width) * shorter / longer, rounded = std::nearbyint(exact);
    if (rounded == shorter) return original;
    const int64_t low = std::max<int64_t>(static_cast<int64_t>(rounded), 1);
    const int64_t high = std::max<int64_t>(static_cast<int64_t>(exact * longer / shorter), 1);
    return original.width < original.height ? ImageSize{high, low} : ImageSize{low, high};
  }
};

}  // namespace kiln::runtime
