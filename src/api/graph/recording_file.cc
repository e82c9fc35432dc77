// A file is the mark, the length of an index in CBOR, the index, and then the constants' bytes.
#include <fstream>
#include <nlohmann/json.hpp>

#include "api/graph/recording.h"
#include "support/mapped_file.h"
#include "support/output_file.h"

namespace kiln {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recording::Input, name, dtype, shape)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recording::Label, name, op_type, origin)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recording::Call, op, attrs, args, symbols, label)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Recording, inputs, labels, calls, outputs)

namespace {

using nlohmann::json;

constexpr std::string_view kMark = "tensorkiln graph " KILN_VERSION "\n";
constexpr size_t kIndexStart = kMark.size() + sizeof(uint64_t);

size_t aligned(size_t offset) { return (offset + 63) / 64 * 64; }

}  // namespace

void save(const Recording& recording, const std::filesystem::path& path) {
  json index = recording;
  index["constants"] = json::array();
  for (const Expr& constant : recording.constants)
    index["constants"].push_back({constant.dtype(), to_ints(constant.shape()), constant.file_bits()});
  const std::vector<uint8_t> packed = json::to_cbor(index);
  const uint64_t length = packed.size();

  OutputFile file(path, std::filesystem::perms::owner_read | std::filesystem::perms::owner_write);
  size_t end = 0;
  const auto append = [&](std::span<const std::byte> bytes) {
    file.write(static_cast<int64_t>(std::exchange(end, end + bytes.size())), bytes);
  };
  append(std::as_bytes(std::span(kMark)));
  append(std::as_bytes(std::span(&length, 1)));
  append(std::as_bytes(std::span(packed)));
  for (const Expr& constant : recording.constants) {
    end = aligned(end);
    append(constant.bytes().view);
  }
  file.resize(static_cast<int64_t>(aligned(end + sizeof(int64_t))));  // One element of an empty constant may be read.
  file.commit();
}

bool is_recording(const std::filesystem::path& path) {
  std::string start(kIndexStart, '\0');
  std::error_code unreadable;
  return std::filesystem::is_regular_file(path, unreadable) &&
         std::ifstream(path, std::ios::binary).read(start.data(), kIndexStart) && start.starts_with(kMark);
}

std::optional<Recording> load_recording(const std::filesystem::path& path) {
  if (!is_recording(path)) return std::nullopt;
  const auto file = std::make_shared<const MappedFile>(path);
  uint64_t length = 0;
  std::memcpy(&length, &file->bytes()[kMark.size()], sizeof length);
  const json index = json::from_cbor(file->bytes().substr(kIndexStart, length));
  auto recording = index.get<Recording>();
  size_t end = kIndexStart + length;
  for (const json& constant : index.at("constants")) {
    const TensorType type{constant.at(0).get<DType>(), to_shape(constant.at(1).get<Ints>())};
    const size_t size = volume(type.shape).value() * byte_size(type.dtype);
    const std::string_view bytes = file->bytes().substr(aligned(end), size);
    recording.constants.push_back(Expr::constant(type, {std::as_bytes(std::span(bytes)), file}, {}, constant.at(2)));
    end = aligned(end) + size;
  }
  return recording;
}

}  // namespace kiln
