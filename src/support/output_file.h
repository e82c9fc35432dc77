#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace kiln {

/// A file that takes the place of `path` only when it is committed, so that readers, and programs that have the old one
/// mapped, never see a part of it. It keeps the old one's mode, owner and access list, and a new one gets
/// `permissions`. Every failure is an Error that names the path.
class OutputFile {
 public:
  OutputFile(std::filesystem::path path, std::filesystem::perms permissions);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  /// May be called from several threads at once.
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  void resize(int64_t size) const;
  void commit();

 private:
  void create(mode_t mode);
  void take_name(std::filesystem::path temporary);
  [[noreturn]] void fail(int code) const;

  std::filesystem::path path_;
  /// Empty while the file has no name, which lets the system remove it if this process is killed.
  std::filesystem::path temporary_;
  int descriptor_ = -1;
};

}  // namespace kiln
