#pragma once
// What a cache of whole libraries, which Python's sessions keep, shares with the cache of kernels.

#include <cstdint>
#include <filesystem>
#include <string>

namespace kiln {

struct CacheSettings {
  /// Empty if nothing is to be kept.
  std::filesystem::path folder;
  uint64_t most_bytes;
  /// Differs between any two builds of the compiler.
  std::string build;
};

/// From the environment. Throws Error for a setting that is malformed.
CacheSettings cache_settings();

/// Differs between any two machines for which the target of this name gives other code.
std::string target_identity(const std::string& name);

}  // namespace kiln
