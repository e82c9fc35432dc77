#pragma once

#include <memory>
#include <string>

namespace kiln {

/// As dlopen, for an open file that has passed find_api_symbol, but of a copy in this process's memory.
///
/// A mapped file that is written into, as by cp, changes under the process or ends it with SIGBUS. A copy also runs
/// where the file's folder is mounted noexec. Throws Error, about `path`.
std::shared_ptr<void> load_private_copy(int file, const std::string& path);

}  // namespace kiln
