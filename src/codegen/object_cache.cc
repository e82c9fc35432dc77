#include "codegen/object_cache.h"

#include <llvm/ADT/StringRef.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <algorithm>
#include <cstdlib>
#include <fstream>
#include <vector>

#include "support/diagnostic.h"
#include "support/output_file.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// "kilnobj" and a 1.
constexpr uint64_t kMagic = 0x01'6a'62'6f'6e'6c'69'6b;
constexpr std::string_view kExtension = ".kernel";
constexpr uint32_t kDefaultLimitMegabytes = 500;
constexpr uintmax_t kLargestEntry = 1 << 30;

/// Precedes the object file.
struct Header {
  uint64_t magic;
  uint64_t checksum;
  int64_t shared_scratch, task_scratch;
};

/// Covers the name too, so that an entry is no good under another.
uint64_t checksum(const std::string& name, const KernelObject& object) {
  const std::string fields = fmt::format("{} {} {}", name, object.shared_scratch, object.task_scratch);
  return XXH3_64bits_withSeed(object.bytes.data(), object.bytes.size(), XXH3_64bits(fields.data(), fields.size()));
}

/// Whether the cache wrote this file. Its folder may hold the user's files too, which must never be evicted.
bool is_entry(const fs::path& path) {
  uint64_t magic = 0;
  std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(&magic), sizeof magic);
  return magic == kMagic;
}

}  // namespace

ObjectCache::ObjectCache(fs::path folder, const std::string& build)
    : folder_(build.empty() ? fs::path() : std::move(folder)), build_(XXH3_64bits(build.data(), build.size())) {}

std::string ObjectCache::name_of(const std::string& symbol) const {
  return fmt::format("{}.{:016x}{}", symbol, build_, kExtension);
}

std::optional<KernelObject> ObjectCache::find(const std::string& symbol) const {
  if (folder_.empty()) return std::nullopt;
  std::error_code problem;
  const fs::path path = folder_ / name_of(symbol);
  const uintmax_t size = fs::file_size(path, problem);
  if (problem || size < sizeof(Header) || size > kLargestEntry) return std::nullopt;

  std::ifstream in(path, std::ios::binary);
  Header header{};
  if (!in.read(reinterpret_cast<char*>(&header), sizeof header) || header.magic != kMagic) return std::nullopt;
  KernelObject object{std::string(size - sizeof header, '\0'), header.shared_scratch, header.task_scratch};
  if (!in.read(object.bytes.data(), std::ssize(object.bytes))) return std::nullopt;
  if (header.checksum != checksum(name_of(symbol), object)) return std::nullopt;
  fs::last_write_time(path, fs::file_time_type::clock::now(), problem);
  return object;
}

void ObjectCache::store(const std::string& symbol, const KernelObject& object) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  try {
    using enum fs::perms;
    OutputFile file(folder_ / name_of(symbol), owner_read | owner_write | group_read | others_read);
    const Header header{kMagic, checksum(name_of(symbol), object), object.shared_scratch, object.task_scratch};
    file.write(0, std::as_bytes(std::span(&header, 1)));
    file.write(sizeof header, std::as_bytes(std::span(object.bytes)));
    file.commit();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the kernel is only compiled again next time.
  }
}

void ObjectCache::trim(uint64_t limit) const {
  struct File {
    int64_t used;
    uint64_t bytes;
    fs::path path;
  };
  std::vector<File> files;
  uint64_t total = 0;
  std::error_code problem;
  for (fs::directory_iterator next(folder_, problem), end; !problem && next != end; next.increment(problem)) {
    struct stat status{};
    if (next->path().extension() != kExtension || lstat(next->path().c_str(), &status) != 0 || !S_ISREG(status.st_mode))
      continue;
    files.push_back({status.st_mtim.tv_sec, static_cast<uint64_t>(status.st_size), next->path()});
    total += status.st_size;
  }
  std::ranges::sort(files, {}, &File::used);
  for (const File& file : files) {
    if (total <= limit) break;
    if (is_entry(file.path)) fs::remove(file.path, problem);
    total -= file.bytes;
  }
}

uint64_t cache_limit() {
  uint32_t megabytes = kDefaultLimitMegabytes;
  const llvm::StringRef setting(std::getenv("KILN_CACHE_MB"));
  if (!setting.empty() && setting.getAsInteger(10, megabytes)) {
    throw error("KILN_CACHE_MB is {}", quote(setting.str()))
        .help(fmt::format("set it to a whole number of megabytes, such as {}", kDefaultLimitMegabytes));
  }
  return uint64_t{megabytes} * 1'000'000;
}

}  // namespace kiln
