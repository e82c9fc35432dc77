#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace kiln {

/// Where the user wants temporary files. It may not exist.
std::filesystem::path temporary_root();

/// A new folder, which is removed with all that it holds.
class TemporaryFolder {
 public:
  /// In temporary_root. Its name starts with `stem`.
  explicit TemporaryFolder(std::string_view stem = "kiln-");
  /// `remedy` goes with the Error if it cannot be made.
  TemporaryFolder(const std::filesystem::path& parent, std::string_view stem, const std::string& remedy);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  /// Absolute.
  [[nodiscard]] const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace kiln
