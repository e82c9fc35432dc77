#include "remote/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <sstream>

#include "support/child.h"

namespace kiln::remote {
namespace {

constexpr size_t kKeptErrorBytes = 4096;
constexpr size_t kShownErrorLines = 12;
constexpr int kGraceMilliseconds = 2000;

}  // namespace

std::string find_program(const std::string& name) {
  const char* const path = std::getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "/usr/bin:/bin");
  for (std::string folder; std::getline(folders, folder, ':');) {
    const std::string file = (folder.empty() ? "." : folder) + "/" + name;
    struct stat status{};
    if (stat(file.c_str(), &status) == 0 && S_ISREG(status.st_mode) && access(file.c_str(), X_OK) == 0) return file;
  }
  return {};
}

Process::Process(const std::vector<std::string>& command, int shared) {
  auto sockets = socket_pair(SOCK_STREAM);
  socket_ = std::move(sockets.first);
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw system_failure("make a pipe");
  errors_ = above_standard_streams(ends[0]);
  const Descriptor their_errors = above_standard_streams(ends[1]);
  fcntl(errors_.get(), F_SETFL, O_NONBLOCK);

  const auto prepare = [&] {
    std::signal(SIGINT, SIG_IGN);  // In a process group of its own, ssh could not ask for a password.
    dup2(dup2(sockets.second.get(), STDIN_FILENO), STDOUT_FILENO);
    dup2(their_errors.get(), STDERR_FILENO);
    if (shared >= 0) fcntl(shared, F_SETFD, 0);
  };
  // An ssh that is still logging in does not look at its socket. Only the main thread lasts as long as the process.
  child_ = start_program(command, prepare, gettid() == getpid() ? SIGTERM : 0);
}

Process::~Process() {
  socket_ = Descriptor();
  if (getpid() == owner_) finish(kGraceMilliseconds);
}

void Process::read_errors() {
  char buffer[kKeptErrorBytes];
  // A pipe holds sixteen of these, and a child that never stops writing must not keep us here.
  for (int part = 0; part < 16 && errors_.is_open(); ++part) {
    const ssize_t count = read(errors_.get(), buffer, sizeof buffer);
    if (count < 0) break;
    if (count == 0) errors_ = Descriptor();
    error_text_.append(buffer, count);
  }
  if (error_text_.size() > kKeptErrorBytes) error_text_.erase(0, error_text_.size() - kKeptErrorBytes);
}

/// Not by the end of its standard error, which ssh's connection sharing leaves open.
bool Process::wait(int milliseconds) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
  while (child_ > 0) {
    const pid_t ended = waitpid(child_, &status_, WNOHANG);
    if (ended > 0 || (ended < 0 && errno == ECHILD)) {
      child_ = -1;
    } else if (std::chrono::steady_clock::now() > deadline) {
      return false;
    } else {
      poll(nullptr, 0, 2);
    }
    read_errors();
  }
  return true;
}

int Process::finish(int milliseconds) {
  if (!wait(milliseconds)) kill(child_, SIGTERM);
  while (!wait(kGraceMilliseconds)) kill(child_, SIGKILL);
  return WIFSIGNALED(status_) ? 128 + WTERMSIG(status_) : WEXITSTATUS(status_);
}

std::vector<std::string> Process::last_errors() const {
  std::vector<std::string> lines;
  std::istringstream text(error_text_);
  for (std::string line; std::getline(text, line);) {
    std::erase_if(line, [](unsigned char c) { return c < ' ' || c == 0x7f; });
    if (!line.empty()) lines.push_back(line);
  }
  if (lines.size() > kShownErrorLines) lines.erase(lines.begin(), lines.end() - kShownErrorLines);
  return lines;
}

}  // namespace kiln::remote
