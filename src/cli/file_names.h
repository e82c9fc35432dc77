#pragma once

#include <string>
#include <vector>

namespace kiln::cli {

/// A distinct .npy file name for each tensor name, none of them a path, hidden, or like an option. A name that is safe
/// as it stands keeps its spelling; in any other, "_" replaces what is not.
std::vector<std::string> npy_file_names(const std::vector<std::string>& names);

}  // namespace kiln::cli
