#pragma once

#include <string>

namespace kiln {

#ifdef __aarch64__
inline constexpr const char* kHostArchitecture = "aarch64";
#else
inline constexpr const char* kHostArchitecture = "x86-64";
#endif

/// "x86-64" or "aarch64". Throws Error, about `path`, if the open file is a library for neither.
std::string library_architecture(int file, const std::string& path);

/// The name under which the open file exports its KilnApi. Throws Error, about `path`, if it has none or is incomplete.
///
/// This comes before dlopen, which would run a foreign library's constructors and die of SIGBUS on a truncated one.
std::string find_api_symbol(int file, const std::string& path);

}  // namespace kiln
