#pragma once

#include <string>

namespace kiln {

/// The name under which the open file exports its KilnApi. Throws Error, about `path`, if it has none or is incomplete.
///
/// This comes before dlopen, which would run a foreign library's constructors and die of SIGBUS on a truncated one.
std::string find_api_symbol(int file, const std::string& path);

}  // namespace kiln
