#include "tools/tune/children.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <list>
#include <optional>
#include <system_error>
#include <vector>

#include "support/diagnostic.h"

namespace kiln::tune {
namespace {

using Clock = std::chrono::steady_clock;
using Work = std::function<std::string(size_t)>;

/// Comes before the text of a reply or a failure.
struct Header {
  uint64_t failed = 0, size = 0;
};

bool send_all(int socket, const void* data, size_t size) {
  for (const char* at = static_cast<const char*>(data); size > 0;) {
    const ssize_t sent = send(socket, at, size, MSG_NOSIGNAL);
    if (sent < 0 && errno == EINTR) continue;
    if (sent <= 0) return false;
    at += sent;
    size -= sent;
  }
  return true;
}

[[noreturn]] void serve(int socket, pid_t parent, const Work& work) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(0);
  // Not the parent's handlers, so that Ctrl-C need not wait for a long piece of work.
  for (const int signal : {SIGINT, SIGTERM}) {
    if (std::signal(signal, SIG_DFL) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  const int nowhere = open("/dev/null", O_WRONLY);
  dup2(nowhere, STDOUT_FILENO);
  dup2(nowhere, STDERR_FILENO);

  for (size_t index = 0; recv(socket, &index, sizeof index, MSG_WAITALL) == sizeof index;) {
    Header header{.failed = 1};
    std::string text = "an unknown exception";
    try {
      text = work(index);
      header.failed = 0;
    } catch (const std::exception& failure) {
      text = failure.what();
    } catch (...) {  // NOLINT(bugprone-empty-catch): reported below.
    }
    header.size = text.size();
    if (!send_all(socket, &header, sizeof header) || !send_all(socket, text.data(), text.size())) break;
  }
  _exit(0);
}

class Child {
 public:
  explicit Child(const Work& work) {
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) fail(errno);
    const pid_t parent = getpid();
    process_ = fork();
    const int code = errno;
    if (process_ == 0) serve(ends[1], parent, work);
    close(ends[1]);
    socket_ = ends[0];
    if (process_ < 0) {
      close(socket_);
      fail(code);
    }
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() {
    end();
    close(socket_);
  }

  void start(size_t index) {
    index_ = index;
    started_ = Clock::now();
    received_.clear();
    send_all(socket_, &index, sizeof index);  // If the child is dead, `check` finds out.
  }

  /// The result, once there is one.
  std::optional<JobResult> check(double time_limit) {
    char block[1 << 16];
    ssize_t size = 0;
    while ((size = recv(socket_, block, sizeof block, MSG_DONTWAIT)) > 0) received_.append(block, size);
    const bool is_open = size < 0 && (errno == EAGAIN || errno == EINTR);

    if (Header header; received_.size() >= sizeof header) {
      std::memcpy(&header, received_.data(), sizeof header);
      if (received_.size() == sizeof header + header.size) {
        const std::string text = received_.substr(sizeof header);
        return header.failed == 0 ? JobResult{.reply = text} : JobResult{.failure = text.empty() ? "it failed" : text};
      }
    }
    if (!is_open) {
      const int status = end();
      return JobResult{.failure = WIFSIGNALED(status) ? fmt::format("it crashed: {}", strsignal(WTERMSIG(status)))
                                                      : fmt::format("it exited with status {}", WEXITSTATUS(status))};
    }
    if (std::chrono::duration<double>(Clock::now() - started_).count() < time_limit) return std::nullopt;
    return JobResult{.failure = fmt::format("it passed the time limit of {:.3g} s", time_limit)};
  }

  [[nodiscard]] int socket() const { return socket_; }
  [[nodiscard]] size_t index() const { return index_; }

 private:
  [[noreturn]] static void fail(int code) {
    throw error("cannot start a process: {}", std::generic_category().message(code));
  }

  int end() {
    int status = 0;
    if (process_ <= 0) return status;
    kill(process_, SIGKILL);
    while (waitpid(process_, &status, 0) < 0 && errno == EINTR) continue;
    process_ = 0;
    return status;
  }

  pid_t process_ = 0;
  int socket_ = -1;
  size_t index_ = 0;
  Clock::time_point started_;
  std::string received_;
};

}  // namespace

void run_in_children(size_t count, const ChildLimits& limits, const Work& work, const Measurer::Done& done) {
  constexpr int kPollMilliseconds = 200;
  std::list<Child> children;
  for (size_t next = 0; next < count || !children.empty();) {
    while (next < count && std::ssize(children) < limits.processes) children.emplace_back(work).start(next++);
    std::vector<pollfd> sockets;
    for (const Child& child : children) sockets.push_back({.fd = child.socket(), .events = POLLIN});
    poll(sockets.data(), sockets.size(), kPollMilliseconds);

    for (auto child = children.begin(); child != children.end();) {
      const std::optional<JobResult> result = child->check(limits.seconds);
      const size_t index = child->index();
      if (!result) {
        ++child;
        continue;
      }
      if (result->failure.empty() && next < count)
        (child++)->start(next++);
      else
        child = children.erase(child);
      done(index, *result);
    }
  }
}

}  // namespace kiln::tune
