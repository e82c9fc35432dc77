#include "tools/data/array_file.h"

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "support/diagnostic.h"
#include "support/mapped_file.h"

namespace kiln {
namespace {

constexpr size_t kLongestHeader = 1 << 16;

Error damaged_archive() {
  return error("it is a damaged or truncated .npz file").help("write it again with numpy.savez");
}

ArrayStream::Source file_source(const std::shared_ptr<const MappedFile>& file) {
  return [file, done = size_t{0}](size_t count) mutable {
    std::string taken(file->bytes().substr(done, count));
    if (taken.size() < count) throw damaged_archive();
    done += count;
    file->release(file->bytes().substr(0, done));
    return taken;
  };
}

std::shared_ptr<zip_file_t> open_bytes(const std::shared_ptr<zip_t>& archive, int64_t index) {
  zip_file_t* const opened = zip_fopen_index(archive.get(), index, 0);
  if (opened == nullptr) throw damaged_archive();
  return {opened, [archive](zip_file_t* file) { zip_fclose(file); }};
}

/// libzip compares the checksum only at a member's end, by when damaged samples would have been used.
void verify(const std::shared_ptr<zip_file_t>& member) {
  std::string block(kLongestHeader, '\0');
  int64_t count = 1;
  while (count > 0) count = zip_fread(member.get(), block.data(), block.size());
  if (count < 0) throw damaged_archive();
}

ArrayStream open_member(const std::shared_ptr<zip_t>& archive, int64_t index) {
  zip_stat_t facts;
  if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &facts) != 0) throw damaged_archive();
  const auto source = [=, member = open_bytes(archive, index), calls = 0](size_t count) mutable {
    if (++calls == 2)
      verify(open_bytes(archive, index));  // The first is for the header, which may be all that is wanted.
    constexpr size_t kBlock = 1 << 20;
    std::string taken;
    while (taken.size() < count) {
      // It grows with the data, because the size that the archive states may be false.
      const int64_t done = std::ssize(taken);
      taken.resize(std::min(count, taken.size() + kBlock));
      if (zip_fread(member.get(), &taken[done], taken.size() - done) != std::ssize(taken) - done)
        throw damaged_archive();
    }
    return taken;
  };
  std::string name = facts.name;
  if (name.ends_with(".npy")) name.resize(name.size() - std::strlen(".npy"));
  return {name, source, facts.size};
}

}  // namespace

ArrayStream::ArrayStream(std::string name, Source source, size_t file_size)
    : name_(std::move(name)), source_(std::move(source)), buffer_(source_(std::min(file_size, kLongestHeader))) {
  layout_ = parse_npy_layout(buffer_, file_size);
  used_ = layout_.offset;
  unread_ = file_size - buffer_.size();
}

NpyArray ArrayStream::read(const std::vector<int64_t>& shape) {
  if (layout_.column_major) {
    // Every slice is spread over the whole array.
    const NpyArray whole = decode_npy(layout_, buffer_.substr(used_) + source_(unread_));
    buffer_.assign(reinterpret_cast<const char*>(whole.data.data()), whole.data.size());
    used_ = 0;
    layout_ = {.type = whole.type, .shape = whole.shape};
  }
  size_t size = layout_.type.item_size;
  for (const int64_t length : shape) size *= length;
  std::string bytes = buffer_.substr(used_, size);
  used_ += bytes.size();
  bytes += source_(size - bytes.size());
  return decode_npy({.type = layout_.type, .big_endian = layout_.big_endian, .shape = shape}, bytes);
}

std::vector<ArrayStream> open_arrays(const std::filesystem::path& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  std::vector<ArrayStream> arrays;
  if (!file->bytes().starts_with("PK")) {
    arrays.emplace_back("", file_source(file), file->bytes().size());
    return arrays;
  }
  const std::shared_ptr<zip_t> archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) throw damaged_archive();
  std::optional<Error> first_fault;
  for (int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    try {
      arrays.push_back(open_member(archive, index));
    } catch (const Error& fault) {
      if (!first_fault) first_fault = fault;
    }
  }
  if (arrays.empty()) throw first_fault.value_or(error("it holds no arrays"));
  return arrays;
}

}  // namespace kiln
