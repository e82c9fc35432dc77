// The functions that glibc 2.28 lacks, of those that the runner and the wheel's libraries call.
#include <fcntl.h>
#include <malloc.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <cstdlib>

namespace {

/// On a 64-bit system, `stat` and `stat64` are both the kernel's own structure.
int status_at(int folder, const char* path, void* status, int flags) {
  return static_cast<int>(syscall(SYS_newfstatat, folder, path, status, flags));
}

int status_of(int file, void* status) { return static_cast<int>(syscall(SYS_fstat, file, status)); }

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

int fstat(int file, struct stat* status) noexcept { return status_of(file, status); }
int fstat64(int file, struct stat64* status) noexcept { return status_of(file, status); }
int stat(const char* path, struct stat* status) noexcept { return status_at(AT_FDCWD, path, status, 0); }
int stat64(const char* path, struct stat64* status) noexcept { return status_at(AT_FDCWD, path, status, 0); }

int lstat(const char* path, struct stat* status) noexcept {
  return status_at(AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW);
}

int fstatat(int folder, const char* path, struct stat* status, int flags) noexcept {
  return status_at(folder, path, status, flags);
}

pid_t gettid() noexcept { return static_cast<pid_t>(syscall(SYS_gettid)); }

void closefrom(int first) noexcept {
  if (syscall(SYS_close_range, first, ~0U, 0) == 0) return;
  for (int file = first, end = getdtablesize(); file < end; ++file) close(file);  // Before Linux 5.9.
}

uint32_t arc4random() noexcept {
  uint32_t bits = 0;
  while (getrandom(&bits, sizeof bits, 0) < 0) {
    if (errno != EINTR) std::abort();
  }
  return bits;
}

/// Only LLVM's timers ask, for a column of their report.
struct mallinfo2 mallinfo2() noexcept { return {}; }
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
