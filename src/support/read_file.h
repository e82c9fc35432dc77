#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>

namespace kiln {

struct ReadOptions {
  /// What an Error calls the file; empty for its quoted path.
  std::string description;
  std::string remedy = "check the path and its permissions";
  size_t most_bytes = SIZE_MAX;
};

/// All of a file, which may be a pipe. Throws an Error if it cannot be read to its end.
std::string read_file(const std::filesystem::path& path, const ReadOptions& options = {});

}  // namespace kiln
