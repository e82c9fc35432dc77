#include <cstdlib>

#include "loader/cpu_name.h"
#include "remote/embedded.h"
#include "remote/launch.h"
#include "runtime/os/os.h"

namespace kiln::remote {
namespace {

/// Wine fills or updates a prefix before it starts a program in it.
constexpr int kPrefixSetupSeconds = 300;

// A shell stays behind to clear up, which it does even if this process is killed.
//
// A usual prefix takes many seconds and hundreds of megabytes to make, for nothing that a model needs. In bootstrap
// mode Wine loads its own DLLs without one, so wineboot is turned off and the prefix stays empty. It cannot be shared:
// a second process would wait five minutes for that wineboot. Wine names a folder for its server's socket after the
// prefix, and never removes it.
constexpr const char* kScript = R"sh(
wine=$1 runner=$2
shift 2
trap 'kill -KILL $!' HUP TERM
folder=$(mktemp -d --tmpdir kiln-wine-XXXXXX) && folder=$(realpath "$folder") || exit
unwanted=mscoree,mshtml,winemenubuilder.exe,winedbg.exe
if [ -z "$WINEPREFIX" ]; then
  export WINEPREFIX="$folder" TMPDIR="$folder" WINEARCH=win64 WINEBOOTSTRAPMODE=1
  unwanted=$unwanted,wineboot.exe
fi
export WINEDEBUG="${WINEDEBUG:--all}" WINEDLLOVERRIDES="$unwanted="
unset DISPLAY WAYLAND_DISPLAY
exec 9<&0
mkdir "$folder/drive_c" && cd "$folder/drive_c" && cat "$runner" >kiln-runner.exe &&
  exec "$wine" ./kiln-runner.exe "$@" <&9 9<&- &
exec <&- >/dev/null 9<&-
wait $!
status=$?
trap '' HUP TERM
if [ "$WINEPREFIX" = "$folder" ]; then
  "${wine%/*}/wineserver" -k 2>/dev/null
  server=$(printf server-%x-%x $(stat -c '%d %i' "$folder"))
  rm -rf "/tmp/.wine-$(id -u)/$server" "/run/user/$(id -u)/wine/$server"
fi
rm -rf "$folder"
exit $status
)sh";

}  // namespace

std::unique_ptr<Connection> start_under_wine(const std::string& /*architecture*/) {
  const std::string wine = find_program("wine");
  if (wine.empty()) throw Error("there is no wine on the PATH").help("install it: apt install wine wine64");
  const Descriptor runner = hold_in_memory({runner_program("x86_64-windows")});

  const std::vector<std::string> command{"/bin/sh",
                                         "-c",
                                         kScript,
                                         "kiln-wine",
                                         std::filesystem::absolute(wine),
                                         runner.path(),
                                         cpu_name(),
                                         std::to_string(runtime::os::available_cpus())};
  Channel channel(std::make_unique<Process>(command, runner.get()));
  const char* const prefix = std::getenv("WINEPREFIX");
  const bool has_prefix = prefix != nullptr && *prefix != '\0';
  if (has_prefix) channel.patience_seconds = timeout_seconds(kPrefixSetupSeconds);
  return std::make_unique<Connection>(std::move(channel), "wine",
                                      has_prefix
                                          ? "unset WINEPREFIX, or set it to the absolute path of a 64-bit prefix"
                                          : "it needs 64-bit Wine (apt install wine64) and a TMPDIR to write in; "
                                            "or set WINEPREFIX to a prefix that works");
}

}  // namespace kiln::remote
