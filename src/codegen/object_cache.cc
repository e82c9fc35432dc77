#include "codegen/object_cache.h"

#include <xxhash.h>

#include <fstream>

#include "codegen/link/output_file.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// "kilnobj" and the format's version. Raise it when the layout of an entry changes.
constexpr uint64_t kFormat = 0x01'6a'62'6f'6e'6c'69'6b;
constexpr uintmax_t kLargestEntry = 1 << 30;

/// Precedes the object file.
struct Header {
  uint64_t format;
  uint64_t checksum;
  int64_t shared_scratch, task_scratch;
};

/// Covers the symbol too, so that an entry is no good under another name.
uint64_t checksum(const std::string& symbol, const KernelObject& object) {
  const std::string fields = fmt::format("{} {} {}", symbol, object.shared_scratch, object.task_scratch);
  return XXH3_64bits_withSeed(object.bytes.data(), object.bytes.size(), XXH3_64bits(fields.data(), fields.size()));
}

}  // namespace

fs::path ObjectCache::path_of(const std::string& symbol) const { return folder_ / (symbol + ".kernel"); }

std::optional<KernelObject> ObjectCache::find(const std::string& symbol) const {
  if (folder_.empty()) return std::nullopt;
  std::error_code problem;
  const uintmax_t size = fs::file_size(path_of(symbol), problem);
  if (problem || size < sizeof(Header) || size > kLargestEntry) return std::nullopt;

  std::ifstream in(path_of(symbol), std::ios::binary);
  Header header{};
  if (!in.read(reinterpret_cast<char*>(&header), sizeof header) || header.format != kFormat) return std::nullopt;
  KernelObject object{std::string(size - sizeof header, '\0'), header.shared_scratch, header.task_scratch};
  if (!in.read(object.bytes.data(), std::ssize(object.bytes))) return std::nullopt;
  if (header.checksum != checksum(symbol, object)) return std::nullopt;
  return object;
}

void ObjectCache::store(const std::string& symbol, const KernelObject& object) const {
  if (folder_.empty()) return;
  std::error_code ignored;
  fs::create_directories(folder_, ignored);
  try {
    using enum fs::perms;
    OutputFile file(path_of(symbol), owner_read | owner_write | group_read | others_read);
    const Header header{kFormat, checksum(symbol, object), object.shared_scratch, object.task_scratch};
    file.write(0, std::as_bytes(std::span(&header, 1)));
    file.write(sizeof header, std::as_bytes(std::span(object.bytes)));
    file.commit();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the kernel is only compiled again next time.
  }
}

}  // namespace kiln
