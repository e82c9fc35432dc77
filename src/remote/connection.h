#pragma once

#include <atomic>
#include <chrono>
#include <filesystem>
#include <limits>
#include <mutex>
#include <optional>
#include <string>

#include "remote/channel.h"
#include "remote/protocol.h"
#include "remote/wire.h"

namespace kiln::remote {

/// A runner that has started. Threads that share it take turns.
class Connection {
 public:
  /// Waits for the runner's greeting. `name` stands for the place in messages, and `remedy` goes with the Error if
  /// there is no greeting.
  Connection(Channel channel, std::string name, const std::string& remedy);

  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] const Machine& machine() const { return machine_; }

  /// Throws the runner's Error, or one that says that the runner is lost, as it then does for every later request.
  Reader request(Frame kind, const Writer& payload, KilnCancel cancel = {});
  [[nodiscard]] bool is_lost() const { return is_lost_; }

  /// A request that is still waiting `seconds` from now ends the runner. Infinity lifts the limit.
  void limit_time(double seconds);

  /// For a file or a context.
  uint64_t new_id() { return ++last_id_; }
  /// Copies a model's library there, and gives its id. Throws Error if it is not one that the machine could load.
  uint64_t upload(const std::filesystem::path& library);
  void release(uint64_t id) noexcept;

 private:
  void send(Frame kind, std::string_view payload);
  std::pair<Frame, std::string> receive(const std::function<void()>& while_waiting = {});
  [[noreturn]] void lose(Error error);

  Channel channel_;
  std::string name_;
  Machine machine_;
  pid_t owner_ = getpid();
  std::mutex turn_;
  std::atomic<uint64_t> last_id_ = 0;
  std::atomic<bool> is_lost_ = false;
  std::optional<Error> loss_;
  std::chrono::steady_clock::time_point limit_start_;
  std::chrono::duration<double> limit_{std::numeric_limits<double>::infinity()};
};

/// "x86-64" or "aarch64". Throws Error unless the file is a whole library that tensorkiln made.
std::string architecture_of(const std::filesystem::path& library);

}  // namespace kiln::remote
