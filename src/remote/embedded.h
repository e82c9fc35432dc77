#pragma once

#include <string_view>

namespace kiln::remote {

/// The program of src/remote/runner, for "x86-64" or "aarch64".
std::string_view runner_program(std::string_view architecture);

}  // namespace kiln::remote
