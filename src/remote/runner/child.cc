#include "remote/runner/child.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>

#include "support/descriptor.h"

namespace kiln::remote {
namespace {

constexpr int kThrew = 1;

[[noreturn]] void be_the_child(const std::function<std::string()>& work, int output, pid_t parent) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(kThrew);
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) std::signal(number, SIG_DFL);
  try {
    _exit(write_all(output, work()) ? 0 : kThrew);
  } catch (const std::exception& fault) {
    write_all(output, fault.what());
  }
  _exit(kThrew);
}

/// Whether the end came in time.
bool read_to_end(int input, double time_limit, std::string& text) {
  const auto start = std::chrono::steady_clock::now();
  for (;;) {
    const double left = time_limit - std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    if (left <= 0) return false;
    pollfd wanted{input, POLLIN, 0};
    if (poll(&wanted, 1, 1 + static_cast<int>(1e3 * std::min(left, 60.0))) <= 0) continue;
    char buffer[1 << 14];
    const ssize_t count = read(input, buffer, sizeof buffer);
    if (count == 0) return true;
    if (count > 0) text.append(buffer, count);
  }
}

}  // namespace

Outcome run_in_child(const std::function<std::string()>& work, double time_limit) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw system_failure("make a pipe");
  const Descriptor input(ends[0]);
  Descriptor output(ends[1]);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) throw system_failure("start a process");
  if (child == 0) be_the_child(work, output.get(), parent);
  output = Descriptor();

  std::string text;
  const bool is_in_time = read_to_end(input.get(), time_limit, text);
  if (!is_in_time) kill(child, SIGKILL);
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (!is_in_time) return {false, "it ran out of time"};
  if (WIFSIGNALED(status)) return {false, std::string("it crashed: ") + strsignal(WTERMSIG(status))};
  return {WEXITSTATUS(status) == 0, std::move(text)};
}

}  // namespace kiln::remote
