#include "loader/library.h"

#include <dlfcn.h>

#include "loader/elf.h"
#include "loader/private_copy.h"

namespace kiln {
namespace {

/// For another architecture's library, dlopen would say that there is no such file.
void check_architecture(int file, const std::string& path) {
  const std::string architecture = library_architecture(file, path);
  if (architecture == kHostArchitecture) return;
  throw Error(path + " was compiled for " + architecture + ", and this machine is " + kHostArchitecture)
      .help(how_to_run(architecture));
}

}  // namespace

Library load_library(const std::string& path) {
  const Descriptor file = open_library(path);
  check_architecture(file.get(), path);
  const std::string symbol = find_api_symbol(file.get(), path);
  std::shared_ptr<void> handle = load_private_copy(file.get(), path);

  const auto get_api = reinterpret_cast<const KilnApi* (*)()>(dlsym(handle.get(), symbol.c_str()));
  if (get_api == nullptr) throw Error(path + " changed while it was being loaded").help("load it again");
  return {std::move(handle), get_api()};
}

}  // namespace kiln
