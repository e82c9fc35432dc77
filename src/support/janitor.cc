#include "support/janitor.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <csignal>
#include <set>
#include <string>

#include "support/child.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

constexpr std::array kStopSignals{SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM};
constexpr char kWatch = '+', kForget = '-';

int channel = -1;
pid_t employer = 0, janitor = 0;
std::atomic<pid_t> worker = 0;

void tell(char verb, const fs::path& path) {
  if (channel < 0) return;
  std::error_code ignored;
  const std::string message = verb + fs::absolute(path, ignored).string();
  while (send(channel, message.data(), message.size(), MSG_NOSIGNAL) < 0 && errno == EINTR) continue;
}

void serve(int socket) {
  // Out of reach of what is sent to the process group, and without the pipes whose end a caller may be waiting for.
  setsid();
  for (const int signal : kStopSignals) std::signal(signal, SIG_IGN);
  prctl(PR_SET_NAME, "kiln-janitor");
  dup2(socket, 0);
  closefrom(1);

  std::set<std::string> paths;
  std::array<char, PATH_MAX + 1> message{};
  for (ssize_t size = 0; (size = recv(0, message.data(), message.size(), 0)) > 0;) {
    const std::string path(message.data() + 1, size - 1);
    if (message[0] == kWatch) paths.insert(path);
    if (message[0] == kForget) paths.erase(path);
  }
  // A thread or a child that has not died yet may still be adding files.
  constexpr int kAttempts = 20;
  for (const std::string& path : paths) {
    std::error_code failure;
    for (int attempt = 0; attempt == 0 || (failure && attempt < kAttempts); ++attempt) fs::remove_all(path, failure);
  }
}

/// Safe in a signal handler.
void finish() {
  if (getpid() != employer) return;
  if (const pid_t child = worker.exchange(0); child != 0 && kill(child, SIGKILL) == 0) reap(child);
  shutdown(channel, SHUT_WR);  // Unlike close, it also ends the copies that forked children hold.
  reap(janitor);
}

void finish_and_die(int signal) {
  finish();
  std::signal(signal, SIG_DFL);
  std::raise(signal);
}

}  // namespace

Janitor::Janitor() {
  try {
    const auto ends = socket_pair(SOCK_SEQPACKET);
    janitor = start_child([&] { serve(ends.second.get()); }, 0);
    channel = fcntl(ends.first.get(), F_DUPFD_CLOEXEC, 3);  // Never closed, since a signal may come at any time.
  } catch (const Error&) {
    return;  // The work can go on without one.
  }
  employer = getpid();
  for (const int signal : kStopSignals) {
    // One that the caller ignores, as nohup does, stays so.
    if (std::signal(signal, finish_and_die) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
}

Janitor::~Janitor() { finish(); }

void Janitor::watch(const fs::path& temporary) { tell(kWatch, temporary); }
void Janitor::forget(const fs::path& temporary) { tell(kForget, temporary); }
void Janitor::kill_first(pid_t child) { worker = child; }

}  // namespace kiln
