#include "remote/embedded.h"
#include "remote/launch.h"

namespace kiln::remote {

// It passes through the user's login shell in single quotes, so it has none of those, no "!" and no line breaks.
// The runner's file loses its name before it gets any contents. `test -x` fails where a folder is mounted noexec.
// `head` may read ahead, but nothing follows the program until the runner has spoken.
const char kBootstrapScript[] =
    "echo; echo tensorkiln-machine $(uname -s -m); read size || exit; "
    "for d in \"${TMPDIR:-/tmp}\" /dev/shm /var/tmp \"$HOME\"; do "
    "f=$(mktemp \"$d/.kiln-XXXXXX\" 2>/dev/null) || continue; "
    "if chmod 700 \"$f\" && test -x \"$f\"; then "
    "exec 3>\"$f\" 4<\"$f\"; rm -f \"$f\"; head -c \"$size\" >&3 || exit; exec 3>&-; exec /proc/self/fd/4; fi; "
    "rm -f \"$f\"; done; "
    "echo none of /tmp, /dev/shm, /var/tmp and the home folder may be written to and hold programs >&2";

std::unique_ptr<Connection> bootstrap(Channel& channel, const std::string& name) {
  std::string system = channel.receive_line("tensorkiln-machine ");
  std::erase_if(system, [](unsigned char c) { return c < ' '; });
  if (system != "Linux x86_64" && system != "Linux aarch64") {
    throw Error("cannot run on " + name + ", which is " + system)
        .help("compiled models need 64-bit Linux on x86-64 or aarch64");
  }
  channel.patience_seconds = timeout_seconds(kPatienceSeconds);
  const std::string_view program = runner_program(system == "Linux aarch64" ? "aarch64" : "x86-64");
  try {
    channel.send(std::to_string(program.size()) + "\n");
    channel.send(program);
  } catch (const ChannelLost&) {
    // Waiting for the greeting fails in the same way, and reports it.
  }
  return std::make_unique<Connection>(std::move(channel), name,
                                      "it needs a 64-bit system with glibc 2.28 or later, and /proc mounted");
}

}  // namespace kiln::remote
