#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "support/descriptor.h"

namespace kiln {

#ifdef __aarch64__
inline constexpr const char* kHostArchitecture = "aarch64";
#elif defined(__arm__)
inline constexpr const char* kHostArchitecture = "armv7";
#else
inline constexpr const char* kHostArchitecture = "x86-64";
#endif

/// How the libraries that are not ELF start, the target that each is for, and the engine that runs it, if any.
struct OtherFormat {
  std::string_view magic, platform, engine;
};
inline constexpr OtherFormat kOtherFormats[] = {
    {{"\0asm", 4}, "wasm32", "node"}, {"MZ", "x86_64-windows", "wine"}, {"\xcf\xfa\xed\xfe", "aarch64-macos", ""}};

/// For reading. Throws Error.
Descriptor open_library(const std::string& path);

/// "x86-64", "aarch64" or "armv7" for Linux, "aarch64-android", or a platform of kOtherFormats. Throws Error, about
/// `path`, if the open file is a library for none of them.
std::string library_architecture(int file, const std::string& path);

/// What `--on` names to run such a library on this machine. Empty if it needs no engine, or there is none.
std::string_view engine_for(std::string_view architecture);

/// What a user can do with a library for another machine.
std::string how_to_run(const std::string& architecture);

/// The name under which the open ELF file exports its KilnApi. Throws Error, about `path`, if it has none or is
/// incomplete.
///
/// This comes before dlopen, which would run a foreign library's constructors and die of SIGBUS on a truncated one.
std::string find_api_symbol(int file, const std::string& path);

/// Where a library's weights lie: at this offset both in its file and from the address at which it is loaded.
struct WeightSegment {
  uint64_t start = 0, size = 0;
};

/// Follows find_api_symbol. Empty if the file has no such segment.
WeightSegment find_weights(int file, const std::string& path);

}  // namespace kiln
