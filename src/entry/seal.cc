#include "entry/seal.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "support/diagnostic.h"
#include "support/mapped_file.h"

namespace kiln {
namespace {

constexpr std::string_view kLabel = "tensorkiln-seal-";

/// The syntax that hides a seal from a format's readers.
struct Wrapping {
  std::string_view before, after;
};

Wrapping wrapping_of(FileKind kind) {
  switch (kind) {
    case FileKind::kHeader:
    case FileKind::kWebModule:
    case FileKind::kWebTypes:
      return {"/* ", " */\n"};
    case FileKind::kPlot:
    case FileKind::kPage:
      return {"<!-- ", " -->\n"};
    case FileKind::kCalibration:  // The last member, and the end of the object.
      return {",\n  \"seal\": \"", "\"\n}\n"};
    case FileKind::kModelPart:  // The field producer_version, of 32 bytes.
      return {"\x1a\x20", ""};
    case FileKind::kImportLibrary: {  // One more member, which is an object file with no sections.
      using namespace std::string_view_literals;
      return {
          "seal.obj/       0           0     0     644     52        `\n"
          "\x64\x86\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"sv,
          ""};
    }
    default:
      return {};
  }
}

}  // namespace

std::string seal_for(FileKind kind, std::initializer_list<std::string_view> parts) {
  const auto [before, after] = wrapping_of(kind);
  if (before.empty()) return "";
  XXH64_state_t state;
  XXH64_reset(&state, 0);
  for (const std::string_view part : parts) XXH64_update(&state, part.data(), part.size());
  return fmt::format("{}{}{:016x}{}", before, kLabel, XXH64_digest(&state), after);
}

Seal find_seal(const std::filesystem::path& path, FileKind kind) {
  const size_t size = seal_for(kind, {}).size();
  std::error_code ignored;
  if (size == 0 || !std::filesystem::is_regular_file(path, ignored)) return Seal::kAbsent;
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  if (bytes.size() >= size && bytes.ends_with(seal_for(kind, {bytes.substr(0, bytes.size() - size)})))
    return Seal::kIntact;
  return bytes.find(kLabel) == std::string_view::npos ? Seal::kAbsent : Seal::kBroken;
}

}  // namespace kiln
