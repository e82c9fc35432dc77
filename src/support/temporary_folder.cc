#include "support/temporary_folder.h"

#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "support/diagnostic.h"
#include "support/janitor.h"

namespace kiln {

namespace fs = std::filesystem;

fs::path temporary_root() {
  // The library's function would refuse a missing folder without naming it.
  if (const char* chosen = std::getenv("TMPDIR"); chosen != nullptr && *chosen != 0) return chosen;
  std::error_code missing;
  const fs::path usual = fs::temp_directory_path(missing);
  return missing ? P_tmpdir : usual;
}

TemporaryFolder::TemporaryFolder(std::string_view stem)
    : TemporaryFolder(temporary_root(), stem, "set TMPDIR to a folder that you may write to") {}

TemporaryFolder::TemporaryFolder(const fs::path& parent, std::string_view stem, const std::string& remedy) {
  std::string name = fs::absolute(parent / fmt::format("{}XXXXXX", stem));
  if (mkdtemp(name.data()) == nullptr) {
    const std::string reason = std::generic_category().message(errno);
    throw error("cannot make a folder in {}: {}", quote(parent.string()), reason).help(remedy);
  }
  path_ = name;
  Janitor::watch(path_);
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  Janitor::forget(path_);
}

}  // namespace kiln
