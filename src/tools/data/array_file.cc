#include "tools/data/array_file.h"

#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <memory>

#include "support/diagnostic.h"
#include "support/mapped_file.h"

namespace kiln {
namespace {

using File = std::shared_ptr<const MappedFile>;

constexpr size_t kLongestHeader = 1 << 16;

Error damaged_archive() {
  return error("it is a damaged or truncated .npz file").help("write it again with numpy.savez");
}

std::string_view part(std::string_view bytes, uint64_t at, uint64_t size) {
  if (at > bytes.size() || size > bytes.size() - at) throw damaged_archive();
  return bytes.substr(at, size);
}

uint64_t little_endian(std::string_view bytes, uint64_t at, size_t size) {
  uint64_t number = 0;
  std::memcpy(&number, part(bytes, at, size).data(), size);
  return number;
}

ArrayStream::Source stored_source(const File& file, std::string_view bytes) {
  return [file, bytes, done = size_t{0}](size_t count) mutable {
    std::string taken(part(bytes, done, count));
    done += count;
    file->release(bytes.substr(0, done));
    return taken;
  };
}

ArrayStream::Source deflated_source(const File& file, std::string_view bytes) {
  const std::shared_ptr<z_stream> stream(new z_stream{}, [](z_stream* ended) {
    inflateEnd(ended);
    delete ended;
  });
  if (inflateInit2(stream.get(), -MAX_WBITS) != Z_OK) throw std::bad_alloc();
  return [file, bytes, stream](size_t count) {
    constexpr size_t kBlock = 1 << 20;
    std::string taken;
    while (taken.size() < count) {
      // It grows with the data, because the size that the archive states may be false.
      const size_t done = taken.size();
      taken.resize(std::min(count, done + kBlock));
      stream->next_in = reinterpret_cast<Bytef*>(const_cast<char*>(bytes.data() + stream->total_in));
      stream->avail_in = std::min<size_t>(bytes.size() - stream->total_in, std::numeric_limits<uInt>::max());
      stream->next_out = reinterpret_cast<Bytef*>(&taken[done]);
      stream->avail_out = taken.size() - done;
      const int status = inflate(stream.get(), Z_NO_FLUSH);
      if ((status != Z_OK && status != Z_STREAM_END) || stream->avail_out != 0) throw damaged_archive();
    }
    file->release(bytes.substr(0, stream->total_in));
    return taken;
  };
}

/// A record of a zip file's central directory.
struct Member {
  std::string_view name;
  uint64_t method, size, stored_size, offset;
};

/// Fields that overflow 32 bits are continued in an extra field.
void widen(Member& member, std::string_view extra) {
  constexpr uint64_t kZip64Field = 1, kOverflow = 0xffffffff;
  for (uint64_t at = 0; at + 4 <= extra.size(); at += 4 + little_endian(extra, at + 2, 2)) {
    if (little_endian(extra, at, 2) != kZip64Field) continue;
    uint64_t next = at + 4;
    for (uint64_t* field : {&member.size, &member.stored_size, &member.offset}) {
      if (*field == kOverflow) *field = little_endian(extra, std::exchange(next, next + 8), 8);
    }
  }
}

/// The offsets are those of PKWARE's zip format.
std::vector<Member> list_members(std::string_view zip) {
  constexpr size_t kLongestEnd = 22 + 0xffff, kLocatorSize = 20;
  const size_t tail = zip.size() - std::min(zip.size(), kLongestEnd);
  size_t end = zip.substr(tail).rfind("PK\5\6");
  if (end == std::string_view::npos) throw damaged_archive();
  end += tail;
  uint64_t count = little_endian(zip, end + 10, 2), at = little_endian(zip, end + 16, 4);
  if (end >= kLocatorSize && zip.substr(end - kLocatorSize).starts_with("PK\6\7")) {
    const std::string_view wide_end = part(zip, little_endian(zip, end - kLocatorSize + 8, 8), 56);
    count = little_endian(wide_end, 32, 8);
    at = little_endian(wide_end, 48, 8);
  }
  std::vector<Member> members;
  while (members.size() < count) {
    const std::string_view record = part(zip, at, 46);
    if (!record.starts_with("PK\1\2")) throw damaged_archive();
    const auto field = [&](size_t offset, size_t size) { return little_endian(record, offset, size); };
    Member member{part(zip, at + record.size(), field(28, 2)), field(10, 2), field(24, 4), field(20, 4), field(42, 4)};
    at += record.size() + member.name.size();
    widen(member, part(zip, at, field(30, 2)));
    at += field(30, 2) + field(32, 2);
    members.push_back(member);
  }
  return members;
}

ArrayStream open_member(const File& file, const Member& member) {
  const std::string_view header = part(file->bytes(), member.offset, 30);
  const uint64_t start = member.offset + header.size() + little_endian(header, 26, 2) + little_endian(header, 28, 2);
  const std::string_view bytes = part(file->bytes(), start, member.stored_size);
  if (member.method != 0 && member.method != Z_DEFLATED) throw damaged_archive();
  std::string name(member.name);
  if (name.ends_with(".npy")) name.resize(name.size() - std::strlen(".npy"));
  return {name, member.method == 0 ? stored_source(file, bytes) : deflated_source(file, bytes), member.size};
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
    arrays.emplace_back("", stored_source(file, file->bytes()), file->bytes().size());
    return arrays;
  }
  std::optional<Error> first_fault;
  for (const Member& member : list_members(file->bytes())) {
    try {
      arrays.push_back(open_member(file, member));
    } catch (const Error& fault) {
      if (!first_fault) first_fault = fault;
    }
  }
  if (arrays.empty()) throw first_fault.value_or(error("it holds no arrays"));
  return arrays;
}

}  // namespace kiln
