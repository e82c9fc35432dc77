#pragma once

#include <cstdint>

namespace kiln {

/// The most elements in one tensor. Kernels count in 32 bits, and round a loop's extent up to whole tiles and tasks, so
/// this leaves room below 2^31.
inline constexpr int64_t kMaxElements = 2'147'000'000;

}  // namespace kiln
