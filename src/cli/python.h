#pragma once
// What needs ONNX Runtime or the onnx package is done by the Python package, in python/tensorkiln/_explain.

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cli/report.h"
#include "support/temporary_folder.h"
#include "tools/eval/evaluate.h"

namespace kiln::cli {

/// Runs the module `name` of that package on `request`, and gives its exit status. It writes only in `scratch`, and
/// does not outlive this process. Throws an Error if no Python has the package.
[[nodiscard]] int run_in_python(const std::string& name, Json request, const TemporaryFolder& scratch);

/// Thrown while the command line is read, for a flag that names a .py file.
struct NeedsPython {};

/// Replaces this process by a Python that carries out the same command line.
[[noreturn]] void become_python(const std::vector<std::string>& words);

/// The Python that the commands run inside. It is all empty in the program `kiln`.
struct HostPython {
  /// Which is then the one that they start too.
  std::string executable;
  std::function<std::shared_ptr<eval::OwnMetric>(const std::string& flag, size_t models)> read_metric;
};
HostPython& host_python();

/// The words that run a module of the package as a program.
std::vector<std::string> python_command(const std::string& module);

}  // namespace kiln::cli
