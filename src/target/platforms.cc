#include "target/platforms.h"

#include <llvm/ADT/Twine.h>
#include <llvm/TargetParser/Triple.h>

#include <algorithm>
#include <optional>

namespace kiln {
namespace {

using llvm::Triple;

std::optional<System> system_of(const Triple& triple, std::string_view word) {
  if (triple.isAndroid()) return System::kAndroid;
  if (triple.isMusl()) return System::kMusl;
  if (triple.isOSWindows()) return System::kWindows;
  if (triple.isMacOSX()) return System::kMacOs;
  if (triple.isWasm()) return word == "wasm32-unknown-unknown" ? std::optional(System::kWeb) : std::nullopt;
  const Triple::EnvironmentType usual = triple.isARM() ? Triple::GNUEABIHF : Triple::GNU;
  if (triple.isOSLinux() && (!triple.hasEnvironment() || triple.getEnvironment() == usual)) return System::kLinux;
  return std::nullopt;
}

}  // namespace

const Platform* find_platform(std::string_view word) {
  Triple given(Triple::normalize(word));
  if (given.getArchName() == "arm") given.setArchName("armv7");  // As Debian's toolchains mean it.
  const auto is_named = [&](const Platform& platform) {
    const Triple ours{llvm::Twine(platform.triple)};
    return platform.name == word || (given.getArch() == ours.getArch() && given.getSubArch() == ours.getSubArch() &&
                                     system_of(given, word) == platform.system);
  };
  const Platform* const found = std::ranges::find_if(kPlatforms, is_named);
  return found == std::end(kPlatforms) ? nullptr : found;
}

const Platform& usual_platform(const Architecture& architecture) {
  return *std::ranges::find(kPlatforms, &architecture, &Platform::architecture);
}

}  // namespace kiln
