#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>
#include <vector>

namespace kiln {

/// Throws an Error unless a file can be written at `path` without replacing one of `inputs`.
void check_output_path(const std::filesystem::path& path, const std::vector<std::filesystem::path>& inputs);

/// A file that is written under another name in its destination's folder, and removed unless it is committed.
class StagedFile {
 public:
  explicit StagedFile(std::filesystem::path destination);
  StagedFile(const StagedFile&) = delete;
  StagedFile& operator=(const StagedFile&) = delete;
  ~StagedFile();

  /// Where to write. Nothing is there until somebody does.
  [[nodiscard]] const std::filesystem::path& path() const { return staged_; }
  void write(std::initializer_list<std::string_view> parts) const;
  /// Replaces the destination in one step.
  void commit() const;

 private:
  std::filesystem::path destination_, staged_;
};

}  // namespace kiln
