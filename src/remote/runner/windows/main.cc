// The runner for DLLs. It works in a folder of its own, which its caller removes, and ends when its input does.
//
// Its arguments are the CPU's name and the number of CPUs, since Wine does not see the quotas of Linux.
#include <windows.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#include "remote/runner/server.h"
#include "runtime/cpu.h"
#include "runtime/os/os.h"

// In place of MinGW's, which reads the time of day in whole microseconds.
std::chrono::steady_clock::time_point std::chrono::steady_clock::now() noexcept {
  return time_point(nanoseconds(kiln::runtime::os::nanoseconds()));
}

namespace kiln::remote {
namespace {

constexpr DWORD kHeartbeatMilliseconds = 1000;
constexpr size_t kLargestTransfer = 1 << 30;

/// Without waiting for a model's threads.
[[noreturn]] void quit(UINT status) {
  TerminateProcess(GetCurrentProcess(), status);
  __builtin_unreachable();
}

/// Wine cannot look at its input without waiting for it. So a thread is always reading, and hears at once of a
/// kCancel or of the client's end.
class Link {
 public:
  Link() {
    start<&Link::listen>();
    start<&Link::beat>();
  }

  static void greet() { send_bytes("\n" + std::string(kGreeting) + "\n"); }

  void send(Frame kind, std::string_view payload) {
    AcquireSRWLockExclusive(&sending_);
    if (kind != Frame::kHeartbeat) state_ = kIdle;
    const FrameHeader header{kind, payload.size()};
    send_bytes({reinterpret_cast<const char*>(&header), sizeof header});
    send_bytes(payload);
    ReleaseSRWLockExclusive(&sending_);
  }

  /// The client sends no other until this one is answered.
  std::pair<Frame, std::string> next_request() {
    for (State idle = kIdle; state_ == kIdle;) WaitOnAddress(&state_, &idle, sizeof idle, INFINITE);
    return std::move(request_);
  }

  static int is_cancelled(void* link) { return static_cast<Link*>(link)->is_cancelled_ ? 1 : 0; }

 private:
  enum State : uint8_t { kIdle, kBusy };

  template <void (Link::*kMain)()>
  void start() {
    const auto main = [](void* link) -> DWORD { return (static_cast<Link*>(link)->*kMain)(), 0; };
    if (CreateThread(nullptr, 0, main, this, 0, nullptr) == nullptr) quit(1);
  }

  template <typename Byte, typename Call>
  static void transfer(Call call, DWORD stream, Byte* bytes, size_t size) {
    for (DWORD count = 0; size > 0; bytes += count, size -= count) {
      if (!call(GetStdHandle(stream), bytes, std::min(size, kLargestTransfer), &count, nullptr) || count == 0) quit(0);
    }
  }

  static void send_bytes(std::string_view bytes) { transfer(WriteFile, STD_OUTPUT_HANDLE, bytes.data(), bytes.size()); }

  void listen() {
    for (;;) {
      FrameHeader header{};
      transfer(ReadFile, STD_INPUT_HANDLE, reinterpret_cast<char*>(&header), sizeof header);
      is_cancelled_ = header.kind == Frame::kCancel;
      if (is_cancelled_) continue;
      request_ = {header.kind, std::string(header.size, '\0')};
      transfer(ReadFile, STD_INPUT_HANDLE, request_.second.data(), header.size);
      state_ = kBusy;
      WakeByAddressAll(&state_);
    }
  }

  void beat() {
    for (;;) {
      Sleep(kHeartbeatMilliseconds);
      if (state_ == kBusy) send(Frame::kHeartbeat, {});
    }
  }

  SRWLOCK sending_ = SRWLOCK_INIT;
  std::atomic<State> state_ = kIdle;
  std::atomic<bool> is_cancelled_ = false;
  std::pair<Frame, std::string> request_;
};

/// Windows loads a library only from a file with a name.
class WindowsSystem final : public System {
 public:
  void append(uint64_t file, std::string_view bytes) override {
    std::ofstream stream(path(file), std::ios::binary | std::ios::app);
    if (stream.write(bytes.data(), std::ssize(bytes)).flush()) return;
    throw Error("cannot write a copy of the library for wine").help("set TMPDIR to a folder that has room for it");
  }

  [[nodiscard]] std::string path(uint64_t file) const override { return ".\\model" + std::to_string(file) + ".dll"; }

  // Wine cannot remove a library that a context still uses, which then goes with the folder.
  void remove(uint64_t file) override { DeleteFileA(path(file).c_str()); }

  Writer measure(Frame /*kind*/, Reader& /*request*/) const override {
    throw InternalError("the runner for Windows leaves measuring to its client");
  }
};

LONG report_crash(EXCEPTION_POINTERS* crash) {
  std::fprintf(stderr, "the model crashed: exception 0x%lX\n", crash->ExceptionRecord->ExceptionCode);
  std::fflush(stderr);
  quit(1);
}

Writer introduction(std::string_view cpu, int32_t cpus) {
  const std::string platform = "x86_64-windows";
  runtime::Message target;
  runtime::write_best_target(target);
  MEMORYSTATUSEX memory{.dwLength = sizeof memory};
  GlobalMemoryStatusEx(&memory);
  Writer writer;
  writer.put(kProtocolVersion).text(platform).text(cpu).text(platform + "+" + target.c_str());
  writer.put(cpus).put(static_cast<int64_t>(memory.ullTotalPhys));
  return writer;
}

[[noreturn]] void serve(std::string_view cpu, int32_t cpus) {
  Link link;
  Link::greet();
  link.send(Frame::kReply, introduction(cpu, cpus).bytes());
  WindowsSystem system;
  for (Server server(system, {Link::is_cancelled, &link}, cpus);;) {
    auto [kind, payload] = link.next_request();
    server.serve(kind, std::move(payload), [&](Frame answer, std::string_view reply) { link.send(answer, reply); });
  }
}

}  // namespace
}  // namespace kiln::remote

int main(int count, char** arguments) {
  if (count != 3) return 2;
  SetConsoleCtrlHandler(nullptr, TRUE);  // Ctrl-C is for the client to act on.
  SetErrorMode(SEM_FAILCRITICALERRORS);
  SetUnhandledExceptionFilter(kiln::remote::report_crash);
  kiln::remote::serve(arguments[1], std::atoi(arguments[2]));
}
