#pragma once

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <string>
#include <system_error>

#include "ir/diagnostic.h"

namespace kiln {

/// A new folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  TemporaryFolder() : path_((std::filesystem::temp_directory_path() / "kiln-XXXXXX").string()) {
    if (mkdtemp(path_.data()) == nullptr) {
      throw error("cannot make a folder in {}: {}", quote(std::filesystem::temp_directory_path().string()),
                  std::generic_category().message(errno))
          .help("set TMPDIR to a folder that you may write to");
    }
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  [[nodiscard]] std::filesystem::path path() const { return path_; }

 private:
  std::string path_;
};

}  // namespace kiln
