#pragma once
// What needs ONNX Runtime or the onnx package is done by the Python package, in python/tensorkiln/_explain.

#include <string>
#include <vector>

#include "cli/report.h"
#include "support/temporary_folder.h"

namespace kiln::cli {

/// Runs the module `name` of that package on `request`, and gives its exit status. It writes only in `scratch`, and
/// does not outlive this process. Throws an Error if no Python has the package.
[[nodiscard]] int run_in_python(const std::string& name, Json request, const TemporaryFolder& scratch);

/// The words that run a module of the package as a program.
std::vector<std::string> python_command(const std::string& module);

}  // namespace kiln::cli
