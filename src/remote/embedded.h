#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "kiln/error.h"

namespace kiln::remote {

/// As CMakeLists.txt has embedded them.
std::vector<std::string_view> runner_files(std::string_view architecture);

/// The runner for libraries of that architecture.
inline std::string_view runner_program(std::string_view architecture) {
  if (const std::vector<std::string_view> files = runner_files(architecture); !files.empty()) return files.front();
  throw Error("this build of tensorkiln has no runner for " + std::string(architecture))
      .help("run scripts/setup, and then scripts/build");
}

}  // namespace kiln::remote
