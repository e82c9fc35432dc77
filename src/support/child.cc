#include "support/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

namespace kiln {

pid_t start_child(const std::function<void()>& body, int orphan_signal) {
  const pid_t parent = getpid(), child = fork();
  if (child < 0) throw system_failure("start a process");
  if (child > 0) return child;
  prctl(PR_SET_PDEATHSIG, orphan_signal);
  if (orphan_signal != 0 && getppid() != parent) _exit(kNotStarted);
  [&]() noexcept { body(); }();  // An exception must not unwind into the child's copy of the caller.
  _exit(0);
}

pid_t start_program(const std::vector<std::string>& command, const std::function<void()>& prepare, int orphan_signal) {
  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const std::string failure = "cannot run " + command.at(0) + "\n";
  const auto become_it = [&] {
    prepare();
    execv(arguments[0], arguments.data());
    write_all(STDERR_FILENO, failure);
    _exit(kNotStarted);
  };
  return start_child(become_it, orphan_signal);
}

int reap(pid_t child) {
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  return status;
}

void discard_output() { dup2(dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO), STDERR_FILENO); }

Descriptor above_standard_streams(int number) {
  const Descriptor original(number);
  return Descriptor(fcntl(number, F_DUPFD_CLOEXEC, 3));
}

std::pair<Descriptor, Descriptor> socket_pair(int type) {
  int ends[2];
  if (socketpair(AF_UNIX, type | SOCK_CLOEXEC, 0, ends) != 0) throw system_failure("make a socket");
  return {above_standard_streams(ends[0]), above_standard_streams(ends[1])};
}

}  // namespace kiln
