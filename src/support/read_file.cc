#include "support/read_file.h"

#include <cerrno>
#include <fstream>
#include <system_error>

#include "support/diagnostic.h"

namespace kiln {

std::string read_file(const std::filesystem::path& path, const ReadOptions& options) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes;
  for (char block[1 << 16]; file && bytes.size() <= options.most_bytes;)
    bytes.append(block, file.read(block, sizeof block).gcount());
  const bool is_too_large = bytes.size() > options.most_bytes;
  if (file.eof() && !is_too_large) return bytes;
  const std::string reason = is_too_large ? "the file is too large" : std::generic_category().message(errno);
  throw error("cannot read {}: {}", options.description.empty() ? quote(path.string()) : options.description, reason)
      .help(options.remedy);
}

}  // namespace kiln
