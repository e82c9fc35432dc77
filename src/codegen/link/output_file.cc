#include "codegen/link/output_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "ir/diagnostic.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

fs::path unused_name_beside(const fs::path& path) {
  std::random_device random;
  return folder_of(path) / fmt::format(".kiln-{:08x}{:08x}.tmp", random(), random());
}

}  // namespace

OutputFile::OutputFile(fs::path path, fs::perms permissions) : path_(std::move(path)) {
  std::error_code ignored;
  const fs::file_status existing = fs::status(path_, ignored);
  if (fs::exists(existing) && !fs::is_regular_file(existing)) {
    throw error("cannot write {}: it is {}", quote(path_.string()),
                fs::is_directory(existing) ? "a folder" : "not a regular file")
        .help("give the name of a file, such as model.so");
  }
  const auto mode = static_cast<mode_t>(permissions);
  // Giving a nameless file its name takes /proc, and not every file system has such files.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(folder_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor_ >= 0) return;
  temporary_ = unused_name_beside(path_);
  descriptor_ = open(temporary_.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail(errno);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) fail(written < 0 ? errno : ENOSPC);
    offset += written;
    bytes = bytes.subspan(written);
  }
}

void OutputFile::resize(int64_t size) const {
  if (ftruncate(descriptor_, size) != 0) fail(errno);
}

void OutputFile::commit() {
  if (temporary_.empty()) {
    const std::string nameless = fmt::format("/proc/self/fd/{}", descriptor_);
    fs::path name = unused_name_beside(path_);
    if (linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) != 0) fail(errno);
    temporary_ = std::move(name);
  }
  if (close(std::exchange(descriptor_, -1)) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) fail(errno);
  temporary_.clear();
}

void OutputFile::fail(int code) const {
  const bool is_full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  throw error("cannot write {}: {}", quote(path_.string()), std::generic_category().message(code))
      .help(is_full ? "make room there, or write to another file system"
                    : "choose a path in a folder that exists and that you may write to");
}

}  // namespace kiln
