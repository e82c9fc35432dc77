#include "frontends/onnx/file/external_data.h"

#include <algorithm>
#include <charconv>

namespace kiln::onnx_frontend {
namespace {

namespace fs = std::filesystem;

constexpr const char* kExportAgain = "export the model again, and keep its files together";

const std::string* find_entry(const pb::TensorProto& tensor, std::string_view key) {
  for (const auto& entry : tensor.external_data()) {
    if (entry.key() == key) return &entry.value();
  }
  return nullptr;
}

std::optional<uint64_t> read_count(const pb::TensorProto& tensor, std::string_view key) {
  const std::string* text = find_entry(tensor, key);
  if (text == nullptr || text->empty()) return std::nullopt;
  uint64_t value = 0;
  const char* end = text->data() + text->size();
  if (const auto parsed = std::from_chars(text->data(), end, value); parsed.ec != std::errc() || parsed.ptr != end) {
    throw error("the {} of external data is {}, which is not a count of bytes", key, quote(*text)).help(kExportAgain);
  }
  return value;
}

bool is_inside(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

ExternalData::ExternalData(const std::optional<fs::path>& model_path) {
  if (!model_path) return;
  std::error_code failure;
  folder_ = fs::canonical(fs::absolute(*model_path, failure).parent_path(), failure);
  target_folder_ = fs::canonical(*model_path, failure).parent_path();
  if (target_folder_.empty()) target_folder_ = folder_;
}

fs::path ExternalData::locate(const std::string& location) const {
  if (folder_.empty()) {
    throw error("the model was given in memory, so its external data {} cannot be found", quote(location))
        .help("give the model's path instead, or load its external data first");
  }
  const auto outside = [&](std::string_view how) {
    return error("external data {} {} the model's folder, so it is not read", quote(location), how)
        .help("put the file itself in the model's folder, and save the model with a relative location");
  };
  std::error_code failure;
  // A model that was saved on Windows has backslashes between folders.
  std::string spelling = location;
  if (!fs::exists(folder_ / location, failure)) std::ranges::replace(spelling, '\\', '/');
  const fs::path relative = fs::path(spelling).lexically_normal();
  if (relative.is_absolute()) throw outside("is an absolute path, not one inside");
  if (*relative.begin() == "..") throw outside("lies outside");

  fs::path path = fs::canonical(folder_ / relative, failure);
  if (failure && target_folder_ != folder_) path = fs::canonical(target_folder_ / relative, failure);
  if (failure) {
    throw error("external data {} is missing: {}", quote(location), failure.message())
        .note("looked in " + quote(folder_.string()))
        .help("copy that file along with the model: it holds the weights");
  }
  if (!is_inside(path, folder_) && !is_inside(path, target_folder_)) throw outside("is a symbolic link that leaves");
  return path;
}

Bytes ExternalData::read(const pb::TensorProto& tensor, size_t size, size_t alignment) {
  const std::string* location = find_entry(tensor, "location");
  if (location == nullptr || location->empty() || location->find('\0') != std::string::npos) {
    throw error("external data has no valid location").help(kExportAgain);
  }
  const uint64_t offset = read_count(tensor, "offset").value_or(0);
  if (const uint64_t length = read_count(tensor, "length").value_or(0); length != 0 && length != size) {
    throw error("external data {} gives a length of {} bytes to a tensor that needs {}", quote(*location), length, size)
        .help(kExportAgain);
  }

  const fs::path path = locate(*location);
  std::shared_ptr<const MappedFile>& file = files_[path];
  if (!file) file = std::make_shared<const MappedFile>(path);
  const std::string_view whole = file->bytes();
  if (whole.starts_with("version https://git-lfs")) {
    throw error("external data {} is only a Git LFS pointer", quote(*location))
        .help("fetch the real file with `git lfs install && git lfs pull`");
  }
  if (offset > whole.size() || size > whole.size() - offset) {
    throw error("external data {} is truncated: it has {} bytes, and the tensor needs {} from offset {}",
                quote(*location), whole.size(), size, offset)
        .help("download or copy that file again");
  }
  const std::string_view part = whole.substr(offset, size);
  if (offset % alignment == 0) return {std::as_bytes(std::span(part)), file};
  Bytes copy = Bytes::copy_of(part.data(), size);
  file->release(part);
  return copy;
}

}  // namespace kiln::onnx_frontend
