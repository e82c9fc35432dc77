// Lets every command take a .pt2 file, which a Python that has PyTorch turns into a graph.
#include <sys/wait.h>

#include "cli/python.h"
#include "entry/graph_source.h"
#include "support/child.h"
#include "support/diagnostic.h"
#include "support/read_file.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

void convert_in_python(const fs::path& program, const fs::path& graph) {
  const fs::path refusal = graph.parent_path() / "refusal";
  std::vector<std::string> command = python_command("tensorkiln._torch");
  command.insert(command.end(), {fs::absolute(program), graph, refusal});
  const int status = reap(start_program(command, [] {}));
  if (fs::exists(refusal)) throw Error(read_file(refusal));
  if (!WIFEXITED(status) || WEXITSTATUS(status) != 0 || !fs::exists(graph))
    throw error("Python failed while it converted {}", quote(program.string()));
}

[[maybe_unused]] const bool kRegistered = static_cast<bool>(program_converter() = convert_in_python);

}  // namespace
}  // namespace kiln::cli
