#include "tools/tune/scratch.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ctime>
#include <system_error>

#include "support/diagnostic.h"

namespace kiln::tune {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kStem = "kiln-tune-scratch-";
/// A file in each folder that its owner keeps locked.
constexpr const char* kLock = "in-use";

void remove_abandoned(const fs::path& parent) {
  constexpr time_t kSecondsToTakeTheLock = 60;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    if (!entry.path().filename().string().starts_with(kStem) || entry.is_symlink(ignored)) continue;
    const int lock = open((entry.path() / kLock).c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW);
    if (lock < 0) continue;
    struct stat status{};
    if (fstat(lock, &status) == 0 && status.st_uid == getuid() &&
        std::time(nullptr) - status.st_mtime > kSecondsToTakeTheLock && flock(lock, LOCK_EX | LOCK_NB) == 0) {
      fs::remove_all(entry.path(), ignored);
    }
    close(lock);
  }
}

}  // namespace

Scratch::Scratch()
    : folder_(kStem), lock_(open((folder() / kLock).c_str(), O_CREAT | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR)) {
  flock(lock_, LOCK_EX);
  remove_abandoned(folder().parent_path());
}

Scratch::~Scratch() { close(lock_); }

ScratchFile Scratch::new_library() {
  return {new fs::path(folder() / fmt::format("{}.so", count_++)), [](const fs::path* path) {
            unlink(path->c_str());
            delete path;
          }};
}

}  // namespace kiln::tune
