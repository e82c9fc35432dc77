#include "fold/strided_copy.h"

#include <algorithm>
#include <cstdlib>

#include "ir/elements.h"

namespace kiln {
namespace {

/// One loop of the copy, with its strides in elements.
struct Loop {
  int64_t extent = 1;
  int64_t from = 0;
  int64_t to = 0;
};

/// Outermost first, without axes of size 1, and with neighbours merged where the source allows it.
std::vector<Loop> loops_of(const Ints& sizes, const Ints& strides) {
  std::vector<Loop> loops;
  int64_t dense_stride = 1;
  for (size_t axis = sizes.size(); axis-- > 0;) {
    if (sizes[axis] == 1) continue;
    if (!loops.empty() && strides[axis] == loops.back().from * loops.back().extent) {
      loops.back().extent *= sizes[axis];
    } else {
      loops.push_back({sizes[axis], strides[axis], dense_stride});
    }
    dense_stride *= sizes[axis];
  }
  std::ranges::reverse(loops);
  return loops;
}

/// Goes tile by tile, so that a transpose uses each cache line of both sides in full.
template <typename T>
void copy_plane(const T* from, T* to, Loop rows, Loop columns) {
  constexpr int64_t kTile = 32;
  for (int64_t top = 0; top < rows.extent; top += kTile) {
    for (int64_t left = 0; left < columns.extent; left += kTile) {
      const int64_t bottom = std::min(top + kTile, rows.extent);
      const int64_t right = std::min(left + kTile, columns.extent);
      for (int64_t row = top; row < bottom; ++row) {
        for (int64_t i = left; i < right; ++i) to[row * rows.to + i] = from[row * rows.from + i * columns.from];
      }
    }
  }
}

template <typename T>
void copy_loops(const T* from, T* to, std::span<const Loop> loops) {
  const Loop& outer = loops.front();
  if (loops.size() == 1 && outer.from == 1) {
    std::copy_n(from, outer.extent, to);
  } else if (loops.size() == 1) {
    copy_plane(from, to, {}, outer);
  } else if (loops.size() == 2 && loops.back().from != 1) {
    copy_plane(from, to, outer, loops.back());
  } else {
    for (int64_t i = 0; i < outer.extent; ++i) copy_loops(from + i * outer.from, to + i * outer.to, loops.subspan(1));
  }
}

}  // namespace

Bytes read_view(const Bytes& source, const TensorType& type, const View& view) {
  const size_t size = volume(type.shape).value() * byte_size(type.dtype);
  const std::byte* first = source.view.data() + view.offset.value() * byte_size(type.dtype);
  std::vector<Loop> loops = loops_of(to_ints(type.shape), to_ints(view.strides));
  if (loops.empty() || (loops.size() == 1 && loops[0].from == 1)) return {{first, size}, source.owner};

  if (loops.size() > 2 && loops.back().from != 1) {
    // The plane is the result's innermost axis and the source's.
    const auto rows = std::min_element(loops.begin(), loops.end() - 1, [](const Loop& a, const Loop& b) {
      return std::abs(a.from) < std::abs(b.from);
    });
    std::rotate(rows, rows + 1, loops.end() - 1);
  }
  return Bytes::make(size, [&](std::byte* out) {
    with_element_type(type.dtype, [&]<typename T>(T) {
      copy_loops(reinterpret_cast<const T*>(first), reinterpret_cast<T*>(out), loops);
    });
  });
}

}  // namespace kiln
