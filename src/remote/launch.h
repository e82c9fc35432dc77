#pragma once
// The ways to start a runner. Each throws an Error that says what stood in the way.

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "remote/connection.h"

namespace kiln::remote {

struct SshAddress {
  /// Reads "ssh://[user@]host[:port]". No part that it accepts can be taken for an option, or mean anything to a shell.
  static SshAddress parse(std::string_view url);

  std::string url, host;
  /// Empty for whatever ssh's configuration says.
  std::string user, port;
};

std::unique_ptr<Connection> connect_by_ssh(const SshAddress& address);

std::unique_ptr<Connection> start_under_node(const std::string& architecture);
std::unique_ptr<Connection> start_under_wine(const std::string& architecture);
std::unique_ptr<Connection> start_under_qemu(const std::string& architecture);

/// On this machine, in a process that has none of this one's state.
std::unique_ptr<Connection> start_here();

/// A file with no name that holds a runner's parts, one after the other.
Descriptor hold_in_memory(const std::vector<std::string_view>& parts);

/// Runs `command`, which may be empty, with the path of a runner as its last word.
Channel start_runner(std::vector<std::string> command, const std::string& architecture);

/// For `sh -c` on any Linux machine. It says what the machine is, takes a runner from its input, and becomes it.
extern const char kBootstrapScript[];

/// Talks to that script. A ChannelLost means that the script never spoke.
std::unique_ptr<Connection> bootstrap(Channel& channel, const std::string& name);

}  // namespace kiln::remote
