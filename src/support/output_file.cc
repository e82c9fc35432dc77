#include "support/output_file.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <cerrno>
#include <random>
#include <system_error>
#include <utility>

#include "support/diagnostic.h"
#include "support/janitor.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

fs::path unused_name_beside(const fs::path& path) {
  std::random_device random;
  return folder_of(path) / fmt::format(".kiln-{:08x}{:08x}.tmp", random(), random());
}

/// As far as this user and the file system allow, and never so that more people may read it.
void inherit_access(int descriptor, const fs::path& path, const struct stat& old) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  const bool keeps_group = fchown(descriptor, old.st_uid, old.st_gid) == 0 || fchown(descriptor, -1, old.st_gid) == 0;
  std::string list(XATTR_SIZE_MAX, '\0');
  const ssize_t size = getxattr(path.c_str(), kAccessList, list.data(), list.size());
  if (size <= 0 || fsetxattr(descriptor, kAccessList, list.data(), size, 0) != 0) fremovexattr(descriptor, kAccessList);
  const mode_t group = keeps_group ? S_IRWXG : (old.st_mode & S_IRWXO) << 3;
  fchmod(descriptor, old.st_mode & (S_IRWXU | group | S_IRWXO));
}

}  // namespace

OutputFile::OutputFile(fs::path path, fs::perms permissions) : path_(std::move(path)) {
  struct stat old{};
  const bool replaces = stat(path_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode)) {
    throw error("cannot write {}: it is {}", quote(path_.string()),
                S_ISDIR(old.st_mode) ? "a folder" : "not a regular file")
        .help("give the name of a file, such as model.so");
  }
  create(replaces ? S_IRUSR | S_IWUSR : static_cast<mode_t>(permissions));
  if (replaces) inherit_access(descriptor_, path_, old);
}

void OutputFile::create(mode_t mode) {
  // Giving a nameless file its name takes /proc, and not every file system has such files.
  if (access("/proc/self/fd", X_OK) == 0) {
    descriptor_ = open(folder_of(path_).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  }
  if (descriptor_ >= 0) return;
  fs::path name = unused_name_beside(path_);
  descriptor_ = open(name.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor_ < 0) fail(errno);
  take_name(std::move(name));
}

void OutputFile::take_name(fs::path temporary) {
  temporary_ = std::move(temporary);
  Janitor::watch(temporary_);
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (temporary_.empty()) return;
  unlink(temporary_.c_str());
  Janitor::forget(temporary_);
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
    take_name(std::move(name));
  }
  if (close(std::exchange(descriptor_, -1)) != 0 || rename(temporary_.c_str(), path_.c_str()) != 0) fail(errno);
  Janitor::forget(std::exchange(temporary_, {}));
}

void OutputFile::fail(int code) const {
  const bool is_full = code == ENOSPC || code == EDQUOT || code == EFBIG;
  throw error("cannot write {}: {}", quote(path_.string()), std::generic_category().message(code))
      .help(is_full ? "make room there, or write to another file system"
                    : "choose a path in a folder that exists and that you may write to");
}

}  // namespace kiln
