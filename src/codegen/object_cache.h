#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "codegen/build_id.h"
#include "codegen/kernel.h"

namespace kiln {

/// Compiled kernels on disk, one file for each symbol and build of the compiler. Processes may share a folder. A
/// damaged or foreign entry is a miss, and a folder that cannot be written keeps nothing.
class ObjectCache {
 public:
  /// An empty path keeps nothing, and so does an empty `build`.
  explicit ObjectCache(std::filesystem::path folder, const std::string& build = compiler_build_id());

  [[nodiscard]] std::optional<KernelObject> find(const std::string& symbol) const;
  void store(const std::string& symbol, const KernelObject& object) const;
  /// Removes entries of any build, from the one that was used longest ago, until the rest take at most so many bytes.
  void trim(uint64_t limit) const;

 private:
  [[nodiscard]] std::string name_of(const std::string& symbol) const;

  std::filesystem::path folder_;
  uint64_t build_;
};

/// In bytes, from $KILN_CACHE_MB. Throws Error if that is not a number.
uint64_t cache_limit();

}  // namespace kiln
