#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "remote/process.h"

namespace kiln::remote {

/// The other side has gone, or has said nothing for too long.
struct ChannelLost {
  /// How long it was silent; 0 if it closed the channel.
  int seconds = 0;
};

inline constexpr int kPatienceSeconds = 30;

/// $KILN_REMOTE_TIMEOUT, or else `otherwise`.
int timeout_seconds(int otherwise);

/// A stream of bytes to and from a socket, on which nothing waits for ever: each function may throw ChannelLost.
class Channel {
 public:
  /// To the standard input and output of a child.
  explicit Channel(std::unique_ptr<Process> process);
  /// To something that `keeper` stands for.
  Channel(Descriptor socket, std::shared_ptr<void> keeper);
  Channel(Channel&&) = default;
  ~Channel();

  void send(std::string_view bytes);
  /// Calls `while_waiting` many times a second for as long as nothing comes.
  std::string receive(size_t count, const std::function<void()>& while_waiting = {});
  /// Skips to the next line that starts with `start`, and gives the rest of that line.
  std::string receive_line(std::string_view start);

  /// Ends the child, if there is one, and adds its last words to `error`.
  Error close_with(Error error);
  /// After close_with.
  [[nodiscard]] int exit_status() const { return exit_status_; }

  /// How long the other side may be silent.
  int patience_seconds = timeout_seconds(kPatienceSeconds);

 private:
  /// Until the socket takes more bytes, if `wants_to_send`, or has given some.
  void wait(bool wants_to_send, const std::function<void()>& while_waiting = {});
  void hang_up();

  std::shared_ptr<void> keeper_;
  std::unique_ptr<Process> process_;
  Descriptor socket_;
  pid_t owner_ = getpid();
  std::string received_;
  bool was_silent_ = false;
  int exit_status_ = 0;
};

}  // namespace kiln::remote
