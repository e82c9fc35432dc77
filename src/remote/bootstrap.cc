#include "remote/embedded.h"
#include "remote/launch.h"

namespace kiln::remote {
namespace {

/// Empty if there is no runner for it. A Raspberry Pi often has a 64-bit kernel under 32-bit programs.
std::string_view architecture_of_system(std::string_view system) {
  if (system.starts_with("Linux x86_64")) return system.ends_with(" 32") ? "" : "x86-64";
  if (system.starts_with("Linux aarch64")) return system.ends_with(" 32") ? "armv7" : "aarch64";
  return system.starts_with("Linux armv7") || system.starts_with("Linux armv8") ? "armv7" : "";
}

}  // namespace

// It passes through the user's login shell in single quotes, so it has none of those, no "!" and no line breaks.
// The runner's file loses its name before it gets any contents. `test -x` fails where a folder is mounted noexec.
// `head` may read ahead, but nothing follows the program until the runner has spoken.
const char kBootstrapScript[] =
    "echo; echo tensorkiln-machine $(uname -s -m) $(getconf LONG_BIT 2>/dev/null); read size || exit; "
    "for d in \"${TMPDIR:-/tmp}\" /dev/shm /var/tmp \"$HOME\"; do "
    "f=$(mktemp \"$d/.kiln-XXXXXX\" 2>/dev/null) || continue; "
    "if chmod 700 \"$f\" && test -x \"$f\"; then "
    "exec 3>\"$f\" 4<\"$f\"; rm -f \"$f\"; head -c \"$size\" >&3 || exit; exec 3>&-; exec /proc/self/fd/4; fi; "
    "rm -f \"$f\"; done; "
    "echo none of /tmp, /dev/shm, /var/tmp and the home folder may be written to and hold programs >&2";

std::unique_ptr<Connection> bootstrap(Channel& channel, const std::string& name) {
  std::string system = channel.receive_line("tensorkiln-machine ");
  std::erase_if(system, [](unsigned char c) { return c < ' '; });
  const std::string_view architecture = architecture_of_system(system);
  if (architecture.empty()) {
    throw Error("cannot run on " + name + ", which is " + system)
        .help("--on ssh:// needs Linux on x86-64, aarch64 or armv7");
  }
  channel.patience_seconds = timeout_seconds(kPatienceSeconds);
  const std::string_view program = runner_program(architecture);
  try {
    channel.send(std::to_string(program.size()) + "\n");
    channel.send(program);
  } catch (const ChannelLost&) {
    // Waiting for the greeting fails in the same way, and reports it.
  }
  return std::make_unique<Connection>(std::move(channel), name, "it needs glibc 2.28 or later, and /proc mounted");
}

}  // namespace kiln::remote
