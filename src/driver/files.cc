#include "driver/files.h"

#include <algorithm>
#include <span>
#include <system_error>

#include "codegen/link/output_file.h"
#include "ir/diagnostic.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

Error cannot_write(const fs::path& path, std::string_view reason) {
  return error("cannot write {}: {}", quote(path.string()), reason);
}

}  // namespace

void check_output_path(const fs::path& path, const std::vector<fs::path>& inputs) {
  if (path.empty()) throw error("the output path is empty").help("name a file, such as model.so");
  if (path.native().find('\0') != std::string::npos) throw cannot_write(path, "its name holds a null character");

  std::error_code code;
  if (!fs::exists(path, code) && code) throw cannot_write(path, code.message()).help("choose another output path");
  if (std::ranges::any_of(inputs, [&](const fs::path& input) { return fs::equivalent(path, input, code); })) {
    throw cannot_write(path, "it is also an input").help("choose another output path");
  }
  if (path.has_parent_path() && !fs::is_directory(path.parent_path(), code)) {
    throw cannot_write(path, fmt::format("there is no folder {}", quote(path.parent_path().string())))
        .help("create the folder, or choose another output path");
  }
  // Permission bits do not tell of read-only mounts, so try.
  const OutputFile probe(path, kDataPermissions);
}

void write_file(const fs::path& path, std::initializer_list<std::string_view> parts) {
  OutputFile file(path, kDataPermissions);
  int64_t offset = 0;
  for (const std::string_view part : parts) {
    file.write(offset, std::as_bytes(std::span(part)));
    offset += std::ssize(part);
  }
  file.commit();
}

}  // namespace kiln
