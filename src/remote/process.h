#pragma once

#include <sys/types.h>

#include <string>
#include <vector>

#include "support/descriptor.h"

namespace kiln::remote {

/// The file that the shell would run for `name`, or "".
std::string find_program(const std::string& name);

/// A child whose standard input and output are a socket, and whose standard error is kept for messages.
///
/// It ignores Ctrl-C, which is for this process to act on, and is expected to end when its socket closes.
class Process {
 public:
  /// `command[0]` is a path. The child also inherits `shared`, under the same number.
  explicit Process(const std::vector<std::string>& command, int shared = -1);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  /// Gives the child a moment to end by itself.
  ~Process();

  Descriptor take_socket() { return std::move(socket_); }

  /// Becomes readable when `read_errors` has work; -1 once there can be no more.
  [[nodiscard]] int errors_descriptor() const { return errors_.get(); }
  void read_errors();

  /// Waits for up to `milliseconds` and then ends the child. Gives its exit status, or 128 plus the signal.
  int finish(int milliseconds);
  /// The last lines of its standard error, without control characters.
  [[nodiscard]] std::vector<std::string> last_errors() const;

 private:
  bool wait(int milliseconds);

  pid_t owner_ = getpid();
  pid_t child_ = -1;
  int status_ = 0;
  Descriptor socket_, errors_;
  std::string error_text_;
};

}  // namespace kiln::remote
