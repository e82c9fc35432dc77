#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <utility>

#include "codegen/kernel.h"

namespace kiln {

/// Compiled kernels on disk, one file for each symbol. Processes may share a folder. A damaged or foreign entry is a
/// miss, and a folder that cannot be written keeps nothing.
class ObjectCache {
 public:
  /// An empty path keeps nothing.
  explicit ObjectCache(std::filesystem::path folder) : folder_(std::move(folder)) {}

  [[nodiscard]] std::optional<KernelObject> find(const std::string& symbol) const;
  void store(const std::string& symbol, const KernelObject& object) const;

 private:
  [[nodiscard]] std::filesystem::path path_of(const std::string& symbol) const;

  std::filesystem::path folder_;
};

}  // namespace kiln
