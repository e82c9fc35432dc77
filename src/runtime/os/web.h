#pragma once

#include <cstddef>

namespace kiln::runtime::os {

/// Of every thread in WebAssembly. The caller's stack is the start of the memory, and the weights follow it.
inline constexpr size_t kWebStackBytes = size_t{1} << 20;

}  // namespace kiln::runtime::os
