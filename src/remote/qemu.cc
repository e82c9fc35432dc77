#include <cstdlib>

#include "remote/launch.h"

namespace kiln::remote {
namespace {

/// Where the arm64 libc is, with the places of Debian and Ubuntu, Fedora, and Debian's multiarch.
std::string arm_sysroot() {
  const auto has_libc = [](const std::string& root) {
    return access((root + "/lib/ld-linux-aarch64.so.1").c_str(), R_OK) == 0;
  };
  if (const char* const chosen = std::getenv("QEMU_LD_PREFIX"); chosen != nullptr && *chosen != '\0') {
    if (has_libc(chosen)) return chosen;
    throw Error("QEMU_LD_PREFIX is \"" + std::string(chosen) + "\", which has no lib/ld-linux-aarch64.so.1")
        .help("set it to the root of an arm64 system, or unset it and install one: apt install libc6-arm64-cross");
  }
  for (const char* root : {"/usr/aarch64-linux-gnu", "/usr/aarch64-linux-gnu/sys-root", "/"}) {
    if (has_libc(root)) return root;
  }
  throw Error("qemu needs a libc for arm64, and there is none in /usr/aarch64-linux-gnu")
      .help("install it: apt install libc6-arm64-cross")
      .help("or set QEMU_LD_PREFIX to the root of an arm64 system");
}

}  // namespace

std::unique_ptr<Connection> start_under_qemu(const std::string& architecture) {
  const bool is_arm = architecture == "aarch64";
  const std::string name = is_arm ? "qemu-aarch64" : "qemu-x86_64";
  std::string program = find_program(name);
  if (program.empty()) program = find_program(name + "-static");
  if (program.empty()) throw Error("there is no " + name + " on the PATH").help("install it: apt install qemu-user");

  // qemu reads QEMU_CPU itself, and would let this flag override it.
  std::vector<std::string> command{program};
  if (std::getenv("QEMU_CPU") == nullptr) command.insert(command.end(), {"-cpu", "max"});
  command.insert(command.end(), {"-L", is_arm ? arm_sysroot() : "/"});
  // This machine's own libraries are of no use to a guest.
  if (is_arm) command.insert(command.end(), {"-U", "LD_PRELOAD", "-U", "LD_LIBRARY_PATH"});
  return std::make_unique<Connection>(start_runner(command, architecture), "qemu",
                                      "check QEMU_CPU and QEMU_LD_PREFIX; the libc must be glibc 2.28 or later");
}

}  // namespace kiln::remote
