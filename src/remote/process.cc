#include "remote/process.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdlib>
#include <sstream>

namespace kiln::remote {
namespace {

constexpr size_t kKeptErrorBytes = 4096;
constexpr size_t kShownErrorLines = 12;
constexpr int kGraceMilliseconds = 2000;

/// If this process has closed one of its standard streams, a new descriptor takes its number, and dup2 would lose it.
Descriptor above_standard_streams(int number) {
  const Descriptor original(number);
  return Descriptor(fcntl(number, F_DUPFD_CLOEXEC, 3));
}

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
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) throw system_failure("make a socket");
  socket_ = above_standard_streams(ends[0]);
  const Descriptor their_socket = above_standard_streams(ends[1]);
  if (pipe2(ends, O_CLOEXEC) != 0) throw system_failure("make a pipe");
  errors_ = above_standard_streams(ends[0]);
  const Descriptor their_errors = above_standard_streams(ends[1]);
  fcntl(errors_.get(), F_SETFL, O_NONBLOCK);

  std::vector<char*> arguments;
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const std::string failure = "cannot run " + command.at(0) + "\n";
  const bool is_main_thread = gettid() == getpid();

  // posix_spawn cannot make a child ignore a signal, and in another process group ssh could not ask for a password.
  child_ = fork();
  if (child_ < 0) throw system_failure("start " + command[0]);
  if (child_ > 0) return;
  std::signal(SIGINT, SIG_IGN);
  // An ssh that is still logging in does not look at its socket. The signal comes when the starting *thread* ends.
  if (is_main_thread) prctl(PR_SET_PDEATHSIG, SIGTERM);
  dup2(their_socket.get(), STDIN_FILENO);
  dup2(their_socket.get(), STDOUT_FILENO);
  dup2(their_errors.get(), STDERR_FILENO);
  if (shared >= 0) fcntl(shared, F_SETFD, 0);
  execv(arguments[0], arguments.data());
  write_all(STDERR_FILENO, failure);
  _exit(127);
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
