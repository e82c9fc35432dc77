#pragma once

#include <cstdint>
#include <unordered_set>

#include "ir/expr.h"

namespace kiln {

/// The memory that a value lies in.
enum class Space : uint8_t { kHost, kGpu };
inline constexpr Space kSpaces[] = {Space::kHost, Space::kGpu};

template <typename T>
struct PerSpace {
  T host{}, gpu{};

  T& operator[](Space space) { return space == Space::kGpu ? gpu : host; }
  const T& operator[](Space space) const { return space == Space::kGpu ? gpu : host; }
};

/// A set of spaces.
using Spaces = PerSpace<bool>;

inline Spaces& operator|=(Spaces& set, const Spaces& more) {
  set.host |= more.host;
  set.gpu |= more.gpu;
  return set;
}

inline Spaces only(Space space) { return {.host = space == Space::kHost, .gpu = space == Space::kGpu}; }

/// See PlacedFunction::on_gpu.
inline Space space_of(const Expr& value, const std::unordered_set<Expr>& on_gpu) {
  return on_gpu.contains(value) ? Space::kGpu : Space::kHost;
}

}  // namespace kiln
