#pragma once
// The one part of loading that depends on the system. The runner for Windows has its own.

#include <memory>
#include <string>

#include "kiln/abi.h"

namespace kiln {

struct Library {
  /// Keeps it loaded.
  std::shared_ptr<void> handle;
  const KilnApi* api;
};

/// Throws Error, before any of the file's code runs, unless it is a complete library that tensorkiln made for this
/// system.
Library load_library(const std::string& path);

}  // namespace kiln
