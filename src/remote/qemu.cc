#include <algorithm>
#include <cstdlib>

#include "loader/elf.h"
#include "remote/launch.h"

namespace kiln::remote {
namespace {

struct Guest {
  std::string_view architecture;
  std::string program, debian_name, triple, loader;
};

/// Where the guest's libc is, with the places of Debian and Ubuntu, Fedora, and Debian's multiarch.
std::string sysroot(const Guest& guest) {
  const auto has_libc = [&](const std::string& root) { return access((root + "/" + guest.loader).c_str(), R_OK) == 0; };
  const std::string install = "apt install libc6-" + guest.debian_name + "-cross", usual = "/usr/" + guest.triple;
  if (const char* const chosen = std::getenv("QEMU_LD_PREFIX"); chosen != nullptr && *chosen != '\0') {
    if (has_libc(chosen)) return chosen;
    throw Error("QEMU_LD_PREFIX is \"" + std::string(chosen) + "\", which has no " + guest.loader)
        .help("set it to the root of an " + guest.debian_name + " system, or unset it and install one: " + install);
  }
  for (const std::string& root : {usual, usual + "/sys-root", std::string("/")}) {
    if (has_libc(root)) return root;
  }
  throw Error("qemu needs a libc for " + guest.debian_name + ", and there is none in " + usual)
      .help("install it: " + install)
      .help("or set QEMU_LD_PREFIX to the root of an " + guest.debian_name + " system");
}

}  // namespace

std::unique_ptr<Connection> start_under_qemu(const std::string& architecture) {
  const Guest guests[] = {{"aarch64", "qemu-aarch64", "arm64", "aarch64-linux-gnu", "lib/ld-linux-aarch64.so.1"},
                          {"armv7", "qemu-arm", "armhf", "arm-linux-gnueabihf", "lib/ld-linux-armhf.so.3"},
                          {"x86-64", "qemu-x86_64"}};
  const Guest* const guest = std::ranges::find(guests, architecture, &Guest::architecture);
  if (guest == std::end(guests))
    throw Error("the library was compiled for " + architecture + ", which qemu cannot run")
        .help(how_to_run(architecture));
  std::string program = find_program(guest->program);
  if (program.empty()) program = find_program(guest->program + "-static");
  if (program.empty())
    throw Error("there is no " + guest->program + " on the PATH").help("install it: apt install qemu-user");

  // qemu reads QEMU_CPU itself, and would let this flag override it.
  std::vector<std::string> command{program};
  if (std::getenv("QEMU_CPU") == nullptr) command.insert(command.end(), {"-cpu", "max"});
  const bool is_foreign = architecture != kHostArchitecture;
  command.insert(command.end(), {"-L", is_foreign ? sysroot(*guest) : "/"});
  // This machine's own libraries are of no use to a guest.
  if (is_foreign) command.insert(command.end(), {"-U", "LD_PRELOAD", "-U", "LD_LIBRARY_PATH"});
  return std::make_unique<Connection>(start_runner(command, architecture), "qemu",
                                      "check QEMU_CPU and QEMU_LD_PREFIX; the libc must be glibc 2.28 or later");
}

}  // namespace kiln::remote
