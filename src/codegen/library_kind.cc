#include "codegen/library_kind.h"

#include <algorithm>

#include "codegen/link/embedded.h"
#include "support/diagnostic.h"
#include "support/lower_case.h"

namespace kiln {

LibraryKind kind_of(const std::filesystem::path& library) {
  const std::string suffix = lower_case(library.extension().string());
  return suffix == ".a" ? LibraryKind::kArchive : suffix == ".o" ? LibraryKind::kObject : LibraryKind::kShared;
}

std::vector<std::string_view> system_files(LibraryKind kind, const Target& target) {
  const bool is_bare = kind == LibraryKind::kObject;
  const std::string key(is_bare ? fmt::format("{}-none", target.isa->architecture->name) : target.platform().name);
  if (std::vector<std::string_view> files = embedded_files(key); !files.empty()) return files;
  throw error("this build of tensorkiln cannot write {}", is_bare ? "object files" : "libraries for " + key)
      .help("run scripts/setup, and then scripts/build");
}

void check_suffix_suits(const std::filesystem::path& library, const Target& target) {
  const Platform& platform = target.platform();
  const std::string suffix = lower_case(library.extension().string());
  const LibraryKind kind = kind_of(library);
  const auto refusal = [&](const std::string& reason) {
    return error("cannot write the library {}: {}", quote(library.string()), reason)
        .help(fmt::format("choose another name, which ends in {}", platform.suffix));
  };
  if (kind == LibraryKind::kObject && (target.has_gpu() || !target.accelerator.empty()))
    throw refusal(fmt::format("an object file uses no system, and {} needs one", target.name()));
  if (kind != LibraryKind::kShared && platform.suffix != ".so")
    throw refusal(fmt::format("{} files are ELF, which {} does not link", suffix, platform.name));
  const Platform* const promised = std::ranges::find(kPlatforms, suffix, &Platform::suffix);
  if (suffix == platform.suffix) return;
  if (promised == std::end(kPlatforms)) {
    // Linux has libmodel.so.1, while Windows would look for a name with none as if it ended in .dll.
    if (platform.suffix == ".so") return;
    throw refusal(fmt::format("a library for {} has the extension {}", platform.name, platform.suffix));
  }
  throw refusal(fmt::format("the extension {} promises a library for {}, and the target is {}",
                            library.extension().string(), promised->name, platform.name))
      .help(fmt::format("or compile with --target {}", promised->name));
}

}  // namespace kiln
