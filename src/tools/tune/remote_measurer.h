#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "tools/tune/measurer.h"

namespace kiln::tune {

struct RemoteOptions {
  /// Each is "ssh://[user@]host[:port]", or "ray" or "ray://host:port" for every node of a cluster. Or the one
  /// place is a remote::Engine.
  std::vector<std::string> places;
  /// Gives the command that runs a module of the Python package. Only Ray needs it.
  std::function<std::vector<std::string>(const std::string& module)> python_command;
  /// Told of each machine that is left out or lost.
  std::function<void(const std::string&)> warn;
  /// As in CompileOptions. Ray must reserve the GPUs for one that has a GPU.
  std::vector<std::string> targets;
};

/// Connects to all the places. Where their CPUs differ, it keeps the most common kind.
std::unique_ptr<Measurer> remote_measurer(const RemoteOptions& options);

/// The one target that a user's stands for on the measurer's machine. "native" is its processor, and so is the name of
/// its platform, if that has several.
std::string target_on(const Measurer& measurer, const std::string& target);

/// Measures on this machine, in children of a runner. A GPU's driver that has started does not work after a fork, and
/// the caller may have started one.
std::unique_ptr<Measurer> runner_measurer();

}  // namespace kiln::tune
