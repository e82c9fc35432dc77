#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "kiln/model.h"

namespace kiln::remote {

class Connection;
struct Engine;

/// Operations and bytes a second, as remote/contest/peak.h measures them.
struct Peaks {
  double flops = 0, bytes = 0;
};

/// `target` with what `ask_native` gives in place of "native", which a GPU named without a CPU implies too.
std::string resolve_native(const std::string& target, const std::function<std::string()>& ask_native);

/// Where models run. It connects when it first needs to.
class Host {
 public:
  /// `on` is an Engine's name, "ssh://[user@]host[:port]", or "" for this process. Anything else is an Error.
  explicit Host(std::string on);

  /// If so, times mean nothing.
  [[nodiscard]] bool is_emulator() const;

  /// What the user's `target` means there.
  std::string resolve(const std::string& target);

  /// The model runs there, and may outlive this.
  Model load(const std::filesystem::path& library);

  /// The threads that a model runs on by default.
  int cpus();
  Peaks measure_peaks(int threads);

 private:
  const std::shared_ptr<Connection>& connection();

  std::string on_;
  const Engine* engine_;
  /// That of the last library, which decides the runner that an engine starts.
  std::string architecture_ = "aarch64";
  std::shared_ptr<Connection> connection_;
};

}  // namespace kiln::remote
