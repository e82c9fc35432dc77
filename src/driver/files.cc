#include "driver/files.h"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <random>
#include <system_error>

#include "ir/diagnostic.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

Error cannot_write(const fs::path& path, std::string_view reason) {
  return error("cannot write {}: {}", quote(path.string()), reason);
}

Error cannot_write(const fs::path& path, std::error_code code) {
  return cannot_write(path, code.message())
      .help("choose an output path in a folder that you may write to and has room");
}

std::error_code last_system_error() { return {errno, std::generic_category()}; }

}  // namespace

void check_output_path(const fs::path& path, const std::vector<fs::path>& inputs) {
  if (path.empty()) throw error("the output path is empty").help("name a file, such as model.so");
  if (path.native().find('\0') != std::string::npos) throw cannot_write(path, "its name holds a null character");

  std::error_code code;
  const fs::file_status status = fs::status(path, code);
  if (code == std::errc::filename_too_long) throw cannot_write(path, code.message()).help("choose a shorter name");
  if (fs::is_directory(status) || !path.has_filename()) {
    throw cannot_write(path, "it is a folder").help("name a file inside it");
  }
  // Committing would replace a device or a pipe rather than write to it.
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    throw cannot_write(path, "it is not a regular file").help("choose another output path");
  }
  if (std::ranges::any_of(inputs, [&](const fs::path& input) { return fs::equivalent(path, input, code); })) {
    throw cannot_write(path, "it is also an input").help("choose another output path");
  }
  if (path.has_parent_path() && !fs::is_directory(path.parent_path(), code)) {
    throw cannot_write(path, fmt::format("there is no folder {}", quote(path.parent_path().string())))
        .help("create the folder, or choose another output path");
  }
  // Permission bits do not tell of read-only mounts and quotas, so try.
  StagedFile(path).write({"probe"});
}

StagedFile::StagedFile(fs::path destination) : destination_(std::move(destination)) {
  std::random_device random;
  staged_ = destination_.parent_path() / fmt::format(".kiln-{:08x}{:08x}.part", random(), random());
}

StagedFile::~StagedFile() {
  std::error_code ignored;
  fs::remove(staged_, ignored);
}

void StagedFile::write(std::initializer_list<std::string_view> parts) const {
  std::FILE* file = std::fopen(staged_.c_str(), "wbxe");
  if (file == nullptr) throw cannot_write(destination_, last_system_error());
  std::error_code failure;
  for (const std::string_view part : parts) {
    if (part.empty() || failure) continue;
    if (std::fwrite(part.data(), 1, part.size(), file) != part.size()) failure = last_system_error();
  }
  if (std::fclose(file) != 0 && !failure) failure = last_system_error();
  if (failure) throw cannot_write(destination_, failure);
}

void StagedFile::commit() const {
  std::error_code code;
  fs::rename(staged_, destination_, code);
  if (code) throw cannot_write(destination_, code);
}

}  // namespace kiln
