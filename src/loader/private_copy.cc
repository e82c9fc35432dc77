#include "loader/private_copy.h"

#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <algorithm>
#include <atomic>
#include <filesystem>
#include <future>
#include <thread>
#include <vector>

#include "loader/elf.h"

namespace kiln {
namespace {

/// A whole number of huge pages.
constexpr uint64_t kPartBytes = 8 << 20;
/// More do not copy faster.
constexpr unsigned kMostThreads = 8;

struct stat status_of(int file) {
  struct stat status{};
  fstat(file, &status);
  return status;
}

/// A library's file as it was when this was made.
class Original {
 public:
  Original(int file, const std::string& path) : file_(file), path_(path), status_(status_of(file)) {}

  /// Has all but the weights, which are left a hole.
  [[nodiscard]] Descriptor copy_code(WeightSegment weights) const {
    constexpr size_t kLongestName = 200;
    const std::string name = std::filesystem::path(path_).filename().string().substr(0, kLongestName);
    Descriptor copy(memfd_create(name.c_str(), MFD_CLOEXEC));
    const auto copy_range = [&](uint64_t start, uint64_t end) {
      std::string bytes(end - start, '\0');
      read(bytes.data(), start, bytes.size());
      return lseek(copy.get(), static_cast<off_t>(start), SEEK_SET) >= 0 && write_all(copy.get(), bytes);
    };
    const uint64_t size = status_.st_size, end = weights.start + weights.size;
    if (end > size) throw changed();
    if (!copy.is_open() || !copy_range(0, weights.start) || !copy_range(end, size))
      throw system_failure("hold " + path_ + " in memory");
    return copy;
  }

  /// Replaces the pages at `address`.
  void place_weights(WeightSegment weights, char* address) const {
    // Nobody can open a file that has no name, so a temporary library needs no copy.
    if (status_.st_nlink == 0) {
      require_memory(mmap(address, weights.size, PROT_READ, MAP_PRIVATE | MAP_FIXED, file_,
                          static_cast<off_t>(weights.start)) != MAP_FAILED);
      return;
    }
    require_memory(mmap(address, weights.size, PROT_READ, MAP_PRIVATE | MAP_FIXED | MAP_ANONYMOUS, -1, 0) !=
                   MAP_FAILED);
    madvise(address, weights.size, MADV_HUGEPAGE);

    const uint64_t skew = reinterpret_cast<uintptr_t>(address) % kPartBytes, end = skew + weights.size;
    std::atomic<uint64_t> next = 0;
    const auto copy_parts = [&] {
      for (uint64_t part = 0; (part = next.fetch_add(kPartBytes)) < end;) {
        const uint64_t at = std::max(part, skew) - skew, size = std::min(part + kPartBytes, end) - skew - at;
        require_memory(mprotect(address + at, size, PROT_READ | PROT_WRITE) == 0);
        read(address + at, weights.start + at, size);
        mprotect(address + at, size, PROT_READ);
      }
    };
    std::vector<std::future<void>> others;
    if (const uint64_t parts = weights.size / kPartBytes; parts > 1) {
      others.resize(std::min<uint64_t>(parts, std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads)) - 1);
      for (auto& other : others) other = std::async(std::launch::async | std::launch::deferred, copy_parts);
    }
    copy_parts();
    for (auto& other : others) other.get();
  }

  void require_unchanged() const {
    const struct stat now = status_of(file_);
    if (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec)
      throw changed();
  }

 private:
  [[nodiscard]] Error changed() const {
    return Error(path_ + " changed while it was being loaded").help("load it again");
  }

  void require_memory(bool was_given) const {
    if (!was_given) throw system_failure("hold the weights of " + path_ + " in memory");
  }

  void read(char* destination, uint64_t offset, uint64_t size) const {
    for (uint64_t done = 0; done < size;) {
      const ssize_t count = pread(file_, destination + done, size - done, static_cast<off_t>(offset + done));
      if (count == 0) throw changed();
      if (count < 0 && errno != EINTR) throw system_failure("read " + path_);
      if (count > 0) done += count;
    }
  }

  int file_;
  const std::string& path_;
  struct stat status_;
};

/// dlopen gives the library that it already holds under a name without looking at the file, and descriptors' numbers
/// recur. So this spells the path with the file's inode number, in binary as "./" and ".//". It names the process by
/// its number, since a debugger opens the path too.
std::string unique_path(const Descriptor& file) {
  // Not std::filesystem's, which would make the runner need glibc 2.33.
  char process[32] = {};
  const bool has_number = readlink("/proc/self", process, sizeof process - 1) > 0;
  std::string path = std::string("/proc/") + (has_number ? process : "self") + "/fd/";
  for (ino_t bits = status_of(file.get()).st_ino; bits != 0; bits >>= 1) path += (bits & 1) != 0 ? "./" : ".//";
  return path + std::to_string(file.get());
}

std::shared_ptr<void> load(const Descriptor& copy, const std::string& path) {
  const std::string spelling = unique_path(copy);
  if (void* const handle = dlopen(spelling.c_str(), RTLD_NOW | RTLD_LOCAL)) return {handle, dlclose};
  std::string_view reason = dlerror();
  if (reason.starts_with(spelling + ": ")) reason.remove_prefix(spelling.size() + 2);
  throw Error("cannot load " + path + ": " + std::string(reason))
      .help("it needs glibc 2.28 or later, and /proc mounted");
}

}  // namespace

std::shared_ptr<void> load_private_copy(int file, const std::string& path) {
  const Original original(file, path);
  const WeightSegment weights = find_weights(file, path);
  const Descriptor copy = original.copy_code(weights);
  original.require_unchanged();
  find_api_symbol(copy.get(), path);  // It may have been cut short since the caller looked.
  std::shared_ptr<void> library = load(copy, path);
  if (weights.size == 0) return library;

  link_map* loaded = nullptr;
  dlinfo(library.get(), RTLD_DI_LINKMAP, static_cast<void*>(&loaded));
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  original.place_weights(weights, reinterpret_cast<char*>(loaded->l_addr + weights.start));
  original.require_unchanged();
  return library;
}

}  // namespace kiln
