#pragma once

#include <cstdint>
#include <string>

#include "support/descriptor.h"

namespace kiln {

#ifdef __aarch64__
inline constexpr const char* kHostArchitecture = "aarch64";
#else
inline constexpr const char* kHostArchitecture = "x86-64";
#endif

/// For reading. Throws Error.
Descriptor open_library(const std::string& path);

/// "x86-64" or "aarch64". Throws Error, about `path`, if the open file is a library for neither.
std::string library_architecture(int file, const std::string& path);

/// The name under which the open file exports its KilnApi. Throws Error, about `path`, if it has none or is incomplete.
///
/// This comes before dlopen, which would run a foreign library's constructors and die of SIGBUS on a truncated one.
std::string find_api_symbol(int file, const std::string& path);

/// Where a library's weights lie: at this offset both in its file and from the address at which it is loaded.
struct WeightSegment {
  uint64_t start = 0, size = 0;
};

/// Follows find_api_symbol. Empty if the file has no such segment.
WeightSegment find_weights(int file, const std::string& path);

}  // namespace kiln
