#include <fcntl.h>

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>

#include "remote/launch.h"

namespace kiln::remote {
namespace {

constexpr std::string_view kScheme = "ssh://";
/// As long as sshd waits for a password.
constexpr int kSecondsToType = 120;
/// The status with which ssh reports a failure of its own, as opposed to the command's.
constexpr int kSshFailed = 255;

/// ssh pastes the user and the host into shell commands such as ProxyCommand.
bool is_plain_word(std::string_view word, std::string_view punctuation) {
  const auto is_allowed = [&](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || punctuation.find(c) != std::string_view::npos;
  };
  return !word.empty() && word.front() != '-' && std::ranges::all_of(word, is_allowed);
}

bool is_port(std::string_view text) {
  int port = 0;
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), port);
  return failure == std::errc() && end == text.end() && port >= 1 && port <= 65535;
}

std::vector<std::string> ssh_program() {
  // As with GIT_SSH_COMMAND, the shell reads the setting. Our own arguments stay words.
  if (const char* const custom = std::getenv("KILN_SSH"); custom != nullptr && *custom != '\0')
    return {"/bin/sh", "-c", "exec " + std::string(custom) + " \"$@\"", "KILN_SSH"};
  const std::string program = find_program("ssh");
  if (program.empty()) throw Error("there is no ssh on the PATH").help("install it: apt install openssh-client");
  return {program};
}

bool may_ask_for_password() { return Descriptor(open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK)).is_open(); }

}  // namespace

SshAddress SshAddress::parse(std::string_view url) {
  const auto malformed = [&](const std::string& reason) {
    return Error("\"" + std::string(url) + "\" is not an ssh address: " + reason)
        .help("write ssh://[user@]host[:port], as in ssh://pi@raspberrypi");
  };
  if (!url.starts_with(kScheme)) throw malformed("it does not start with ssh://");
  std::string_view rest = url.substr(kScheme.size());
  if (rest.ends_with('/')) rest.remove_suffix(1);

  SshAddress address{.url = std::string(url)};
  if (const size_t at = rest.rfind('@'); at != std::string_view::npos) {
    address.user = rest.substr(0, at);
    if (!is_plain_word(address.user, "._-@")) throw malformed("the user is not a plain name");
    rest.remove_prefix(at + 1);
  }
  if (const size_t colon = rest.rfind(':'); colon != std::string_view::npos && !rest.ends_with(']')) {
    address.port = rest.substr(colon + 1);
    if (!is_port(address.port)) throw malformed("the port is not a number from 1 to 65535");
    rest = rest.substr(0, colon);
  }
  const bool is_ipv6 = rest.starts_with('[') && rest.ends_with(']');
  address.host = is_ipv6 ? rest.substr(1, rest.size() - 2) : rest;
  if (!is_plain_word(address.host, is_ipv6 ? ":.%" : "._-"))
    throw malformed("the host is not a name, an IPv4 address or an IPv6 address in brackets");
  return address;
}

std::unique_ptr<Connection> connect_by_ssh(const SshAddress& address) {
  std::vector<std::string> command = ssh_program();
  // All that is overridden of the user's configuration: a terminal would alter the bytes, and forwarding opens ports.
  command.insert(command.end(), {"-T", "-x", "-oClearAllForwardings=yes", "-oRemoteCommand=none"});
  if (!address.user.empty()) command.insert(command.end(), {"-l", address.user});
  if (!address.port.empty()) command.insert(command.end(), {"-p", address.port});
  command.insert(command.end(), {"--", address.host, "exec sh -c '" + std::string(kBootstrapScript) + "'"});

  const int patience = timeout_seconds(may_ask_for_password() ? kSecondsToType : kPatienceSeconds);
  Channel channel(std::make_unique<Process>(command));
  channel.patience_seconds = patience;
  try {
    return bootstrap(channel, address.url);
  } catch (const ChannelLost& lost) {
    const std::string by_hand = "`ssh " + address.url + " true`";
    if (lost.seconds > 0) {
      throw channel.close_with(
          Error("cannot connect to " + address.url + ": there was no answer in " + std::to_string(lost.seconds) + " s")
              .help("check that " + by_hand + " works; if it is only slow, set KILN_REMOTE_TIMEOUT to more seconds"));
    }
    Error error = channel.close_with(Error("cannot log in to " + address.url));
    if (channel.exit_status() != kSshFailed)
      throw std::move(error).help("check that ssh can be run here, and that the account may run `sh` there");
    throw std::move(error).help("check that " + by_hand +
                                " works; options go in ~/.ssh/config, or in KILN_SSH=\"ssh -i KEY\"");
  }
}

}  // namespace kiln::remote
