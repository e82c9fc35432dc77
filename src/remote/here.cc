#include <sys/mman.h>

#include "loader/elf.h"
#include "remote/embedded.h"
#include "remote/launch.h"

namespace kiln::remote {

Channel start_runner(std::vector<std::string> command, const std::string& architecture) {
  const Descriptor runner(memfd_create("kiln-runner", MFD_CLOEXEC));
  if (!runner.is_open() || !write_all(runner.get(), runner_program(architecture)))
    throw system_failure("hold the runner in memory");
  command.push_back(runner.path());
  return Channel(std::make_unique<Process>(command, runner.get()));
}

std::unique_ptr<Connection> start_here() {
  return std::make_unique<Connection>(start_runner({}, kHostArchitecture), "this machine",
                                      "check that /proc is mounted, and that vm.memfd_noexec is 0");
}

}  // namespace kiln::remote
