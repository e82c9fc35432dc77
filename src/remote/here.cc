#include <sys/mman.h>

#include "loader/elf.h"
#include "remote/embedded.h"
#include "remote/launch.h"

namespace kiln::remote {

Descriptor hold_in_memory(const std::vector<std::string_view>& parts) {
  Descriptor file(memfd_create("kiln-runner", MFD_CLOEXEC));
  for (const std::string_view part : parts) {
    if (!file.is_open() || !write_all(file.get(), part)) throw system_failure("hold the runner in memory");
  }
  return file;
}

Channel start_runner(std::vector<std::string> command, const std::string& architecture) {
  const Descriptor runner = hold_in_memory({runner_program(architecture)});
  command.push_back(runner.path());
  return Channel(std::make_unique<Process>(command, runner.get()));
}

std::unique_ptr<Connection> start_here() {
  return std::make_unique<Connection>(start_runner({}, kHostArchitecture), "this machine",
                                      "check that /proc is mounted, and that vm.memfd_noexec is 0");
}

}  // namespace kiln::remote
