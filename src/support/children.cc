#include "support/children.h"

#include <poll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstdio>
#include <cstring>
#include <list>
#include <optional>
#include <vector>

#include "support/child.h"

namespace kiln {
namespace {

using Clock = std::chrono::steady_clock;
using Work = std::function<std::string(size_t)>;

/// Comes before the text of a reply or a failure.
struct Header {
  uint64_t failed = 0, size = 0;
  /// So that whether a piece was in time does not depend on when the parent looks.
  Clock::time_point ended;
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

void serve(int socket, const Work& work) {
  // Not the parent's handlers, so that Ctrl-C need not wait for a long piece of work.
  for (const int signal : {SIGINT, SIGTERM}) {
    if (std::signal(signal, SIG_DFL) == SIG_IGN) std::signal(signal, SIG_IGN);
  }
  for (const int signal : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) std::signal(signal, SIG_DFL);
  const rlimit no_core{0, 0};
  setrlimit(RLIMIT_CORE, &no_core);
  discard_output();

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
    header.ended = Clock::now();
    if (!send_all(socket, &header, sizeof header) || !send_all(socket, text.data(), text.size())) break;
  }
}

class Child {
 public:
  explicit Child(const Work& work) {
    auto ends = socket_pair(SOCK_STREAM);
    process_ = start_child([&] { serve(ends.second.get(), work); });
    socket_ = std::move(ends.first);
  }
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { end(); }

  void start(size_t index) {
    index_ = index;
    started_ = Clock::now();
    received_.clear();
    send_all(socket(), &index, sizeof index);  // If the child is dead, `check` finds out.
  }

  /// The result, once there is one.
  std::optional<JobResult> check(double time_limit) {
    char block[1 << 16];
    ssize_t size = 0;
    while ((size = recv(socket(), block, sizeof block, MSG_DONTWAIT)) > 0) received_.append(block, size);
    const bool is_open = size < 0 && (errno == EAGAIN || errno == EINTR);

    if (Header header; received_.size() >= sizeof header) {
      std::memcpy(&header, received_.data(), sizeof header);
      if (received_.size() == sizeof header + header.size && seconds(header.ended) < time_limit) {
        const std::string text = received_.substr(sizeof header);
        return header.failed == 0 ? JobResult{.reply = text} : JobResult{.failure = text.empty() ? "it failed" : text};
      }
    }
    if (!is_open) {
      const int status = end();
      return JobResult{.failure = WIFSIGNALED(status) ? std::string("it crashed: ") + strsignal(WTERMSIG(status))
                                                      : "it exited with status " + std::to_string(WEXITSTATUS(status))};
    }
    if (seconds() < time_limit) return std::nullopt;
    return JobResult{.failure = passed_time_limit(time_limit)};
  }

  [[nodiscard]] int socket() const { return socket_.get(); }
  /// Since it started on its piece.
  [[nodiscard]] double seconds(Clock::time_point until = Clock::now()) const {
    return std::chrono::duration<double>(until - started_).count();
  }
  [[nodiscard]] size_t index() const { return index_; }

 private:
  int end() {
    if (process_ == 0) return 0;
    kill(process_, SIGKILL);
    return reap(std::exchange(process_, 0));
  }

  pid_t process_ = 0;
  Descriptor socket_;
  size_t index_ = 0;
  Clock::time_point started_;
  std::string received_;
};

}  // namespace

void run_in_children(size_t count, const ChildLimits& limits, const Work& work,
                     const std::function<void(size_t, const JobResult&)>& done) {
  std::list<Child> children;
  for (size_t next = 0; next < count || !children.empty();) {
    while (next < count && std::ssize(children) < limits.processes) children.emplace_back(work).start(next++);
    std::vector<pollfd> sockets;
    double wait = 1;
    for (const Child& child : children) {
      sockets.push_back({.fd = child.socket(), .events = POLLIN});
      wait = std::clamp(limits.seconds - child.seconds(), 0.0, wait);
    }
    poll(sockets.data(), sockets.size(), 1 + static_cast<int>(1e3 * wait));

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

}  // namespace kiln
