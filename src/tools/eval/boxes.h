#pragma once

#include <algorithm>
#include <cstdint>

namespace kiln::eval {

/// As COCO has it: the top left corner and the size.
struct Box {
  double x = 0, y = 0, width = 0, height = 0;

  static Box from_corners(double left, double top, double right, double bottom) {
    return {left, top, right - left, bottom - top};
  }
  static Box from_centre(double x, double y, double width, double height) {
    return {x - width / 2, y - height / 2, width, height};
  }
  [[nodiscard]] double area() const { return width * height; }
};

/// Intersection over union; against a crowd, intersection over the area of `box`.
inline double overlap(const Box& box, const Box& other, bool other_is_crowd = false) {
  const double width = std::min(box.x + box.width, other.x + other.width) - std::max(box.x, other.x);
  const double height = std::min(box.y + box.height, other.y + other.height) - std::max(box.y, other.y);
  if (width <= 0 || height <= 0) return 0;
  const double shared = width * height;
  return shared / (other_is_crowd ? box.area() : box.area() + other.area() - shared);
}

struct Detection {
  Box box;
  int64_t category = 0;
  double score = 0;
};

/// A labelled object.
struct Truth {
  Box box;
  int64_t category = 0;
  /// COCO gives that of the mask.
  double area = 0;
  /// A region with many objects, where a detection is neither right nor wrong.
  bool is_crowd = false;
};

}  // namespace kiln::eval
