// The runner: the program that tensorkiln sends to wherever a model is to run. It needs only libc, keeps libraries in
// memory, and ends when its input does.
#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <atomic>
#include <csignal>
#include <mutex>
#include <thread>

#include "loader/cpu_name.h"
#include "loader/elf.h"
#include "loader/ticker.h"
#include "remote/runner/linux_system.h"
#include "runtime/cpu.h"
#include "runtime/os/os.h"
#include "support/descriptor.h"

namespace kiln::remote {
namespace {

constexpr int kHeartbeatMilliseconds = 1000;
constexpr int kLookMilliseconds = 50;

class Link {
 public:
  /// Whatever a model prints goes to the standard error, and not among the frames.
  Link() : output_(fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 3)) { dup2(STDERR_FILENO, STDOUT_FILENO); }

  void greet() { send_bytes("\n" + std::string(kGreeting) + "\n"); }

  void send(Frame kind, std::string_view payload) {
    const std::lock_guard lock(sending_);
    const FrameHeader header{kind, payload.size()};
    send_bytes({reinterpret_cast<const char*>(&header), sizeof header});
    send_bytes(payload);
  }

  static void receive(void* data, size_t size) {
    for (auto* at = static_cast<char*>(data); size > 0;) {
      const ssize_t count = read(STDIN_FILENO, at, size);
      if (count < 0 && errno == EINTR) continue;
      if (count <= 0) _exit(0);
      at += count;
      size -= count;
    }
  }

  /// For KilnCancel. While the client waits for a reply, all that it may send is kCancel.
  static int has_input(void* link) {
    pollfd input{STDIN_FILENO, POLLIN, 0};
    return static_cast<Link*>(link)->look_.is_due() && poll(&input, 1, 0) > 0 ? 1 : 0;
  }

  /// Also ends the process, even in the middle of a run, once the client has gone.
  [[noreturn]] void beat() {
    for (;;) {
      pollfd input{STDIN_FILENO, POLLRDHUP, 0};
      if (poll(&input, 1, kHeartbeatMilliseconds) > 0) _exit(0);
      if (is_busy) send(Frame::kHeartbeat, {});
    }
  }

  std::atomic<bool> is_busy = false;

 private:
  void send_bytes(std::string_view bytes) const {
    if (!write_all(output_.get(), bytes)) _exit(0);
  }

  Descriptor output_;
  std::mutex sending_;
  Ticker look_{kLookMilliseconds};
};

/// ssh would only say that the connection closed.
void report_crashes() {
  for (const int number : {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT}) {
    std::signal(number, [](int received) {
      write_all(STDERR_FILENO, "the model crashed: ");
      write_all(STDERR_FILENO, strsignal(received));
      write_all(STDERR_FILENO, "\n");
      _exit(128 + received);
    });
  }
}

Writer introduction() {
  runtime::Message target;
  runtime::write_best_target(target);
  Writer writer;
  writer.put(kProtocolVersion)
      .text(kHostArchitecture)
      .text(cpu_name())
      .text(target.c_str())
      .put<int32_t>(runtime::os::available_cpus());
  writer.put<int64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return writer;
}

[[noreturn]] void serve() {
  Link link;
  link.greet();
  link.send(Frame::kReply, introduction().bytes());
  std::thread([&link] { link.beat(); }).detach();

  LinuxSystem system;
  for (Server server(system, {Link::has_input, &link});;) {
    FrameHeader header{};
    Link::receive(&header, sizeof header);
    if (header.kind == Frame::kCancel) continue;
    link.is_busy = true;
    std::string payload(header.size, '\0');
    Link::receive(payload.data(), payload.size());
    server.serve(header.kind, std::move(payload), [&](Frame kind, std::string_view reply) { link.send(kind, reply); });
    link.is_busy = false;
  }
}

}  // namespace
}  // namespace kiln::remote

int main() {
  prctl(PR_SET_NAME, "kiln-runner");
  const rlimit no_core_files{};
  setrlimit(RLIMIT_CORE, &no_core_files);
  kiln::remote::report_crashes();
  kiln::remote::serve();
}
