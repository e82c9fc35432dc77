#include "remote/channel.h"

#include <poll.h>
#include <sys/socket.h>

#include <charconv>
#include <chrono>
#include <cstdlib>

namespace kiln::remote {
namespace {

constexpr int kLongestTimeout = 1'000'000;
constexpr size_t kMostNoise = 1 << 20;
constexpr int kLookMilliseconds = 50;
constexpr int kExitMilliseconds = 10'000;

}  // namespace

int timeout_seconds(int otherwise) {
  const char* const setting = std::getenv("KILN_REMOTE_TIMEOUT");
  if (setting == nullptr || *setting == '\0') return otherwise;
  const std::string_view text = setting;
  int seconds = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), seconds);
  // A busy runner is heard from once a second.
  if (failure != std::errc() || end != text.end() || seconds < 2 || seconds > kLongestTimeout) {
    throw Error("KILN_REMOTE_TIMEOUT is \"" + std::string(text) + "\"")
        .help("set it to a whole number of seconds from 2 to " + std::to_string(kLongestTimeout));
  }
  return seconds;
}

Channel::Channel(std::unique_ptr<Process> process) : process_(std::move(process)), socket_(process_->take_socket()) {}

Channel::Channel(Descriptor socket, std::shared_ptr<void> keeper)
    : keeper_(std::move(keeper)), socket_(std::move(socket)) {}

Channel::~Channel() { hang_up(); }

/// Closing would not be enough while a fork of this process holds the socket too.
void Channel::hang_up() {
  if (socket_.is_open() && getpid() == owner_) shutdown(socket_.get(), SHUT_RDWR);
}

void Channel::wait(bool wants_to_send, const std::function<void()>& while_waiting) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::seconds(patience_seconds);
  for (;;) {
    pollfd wanted[] = {{socket_.get(), static_cast<short>(wants_to_send ? POLLIN | POLLOUT : POLLIN), 0},
                       {process_ ? process_->errors_descriptor() : -1, POLLIN, 0}};
    const bool is_last_look = Clock::now() > deadline;
    poll(wanted, 2, is_last_look ? 0 : kLookMilliseconds);
    if (wanted[1].revents != 0) process_->read_errors();
    if ((wanted[0].revents & ~POLLOUT) != 0) {
      char buffer[1 << 16];
      const ssize_t count = recv(socket_.get(), buffer, sizeof buffer, MSG_DONTWAIT);
      if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) throw ChannelLost{};
      if (count > 0) received_.append(buffer, count);
    }
    if (wanted[0].revents != 0) return;
    if (is_last_look) {
      was_silent_ = true;
      throw ChannelLost{patience_seconds};
    }
    if (while_waiting) while_waiting();
  }
}

void Channel::send(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::send(socket_.get(), bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (errno == EAGAIN || errno == EINTR) {
      wait(true);
    } else {
      throw ChannelLost{};
    }
  }
}

std::string Channel::receive(size_t count, const std::function<void()>& while_waiting) {
  while (received_.size() < count) wait(false, while_waiting);
  std::string bytes = std::exchange(received_, received_.substr(count));
  bytes.resize(count);
  return bytes;
}

std::string Channel::receive_line(std::string_view start) {
  for (size_t skipped = 0; skipped + received_.size() < kMostNoise;) {
    const size_t end = received_.find('\n');
    if (end == std::string::npos) {
      wait(false);
      continue;
    }
    const std::string line = receive(end + 1);
    if (line.starts_with(start)) return line.substr(start.size(), end - start.size());
    skipped += line.size();
  }
  throw ChannelLost{};
}

Error Channel::close_with(Error error) {
  hang_up();
  if (!process_) return error;
  exit_status_ = process_->finish(was_silent_ ? 0 : kExitMilliseconds);
  for (const std::string& line : process_->last_errors()) error = std::move(error).note(line);
  return error;
}

}  // namespace kiln::remote
