#include "loader/cpu_name.h"
#include "remote/embedded.h"
#include "remote/launch.h"
#include "runtime/os/os.h"

namespace kiln::remote {

std::unique_ptr<Connection> start_under_node(const std::string& /*architecture*/) {
  const std::string node = find_program("node");
  if (node.empty()) throw Error("there is no node on the PATH").help("install version 18 or later: apt install nodejs");
  const Descriptor script = hold_in_memory(runner_files("wasm32"));
  // node cannot start from a file that has no name.
  const std::string start = "eval(require('fs').readFileSync('" + script.path() + "', 'utf8'))";
  // Without the baseline compiler, the first run is as fast as the later ones that a page would see.
  const std::vector<std::string> command{node,  "--no-liftoff", "--expose-gc",
                                         "-e",  start,          "--",
                                         start, cpu_name(),     std::to_string(runtime::os::available_cpus())};
  return std::make_unique<Connection>(Channel(std::make_unique<Process>(command, script.get())), "node",
                                      "it must be version 18 or later; check NODE_OPTIONS too");
}

}  // namespace kiln::remote
