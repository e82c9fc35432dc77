#pragma once

#include <filesystem>
#include <string_view>

namespace kiln {

/// A regular file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::string_view bytes() const { return {address_, size_}; }
  /// Stops counting the whole pages of `part` against the process. They are read again if they are touched.
  void release(std::string_view part) const;

 private:
  char* address_ = nullptr;
  size_t size_ = 0;
};

}  // namespace kiln
