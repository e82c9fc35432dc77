#pragma once

#include <string_view>
#include <vector>

namespace kiln {

/// The files that the build has put inside the compiler under a key, with `kiln_embed` in stubs/stubs.cmake. A
/// platform's name gives what its models are linked with, in order.
std::vector<std::string_view> embedded_files(std::string_view key);

}  // namespace kiln
