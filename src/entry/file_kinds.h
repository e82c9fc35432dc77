#pragma once
// The kinds of file that tensorkiln writes: what each may be named, and how an earlier one is recognised.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string_view>

namespace kiln {

enum class FileKind : uint8_t {
  kLibrary,
  kHeader,
  kOffloadReport,
  kImportLibrary,
  kWebModule,
  kWebTypes,
  kQuantizedModel,
  kCalibration,
  kTuningLog,
  kPlot,
  kPage,
  kDetections,
  kArray,
  /// Replaces an array that the caller has kept a copy of.
  kUnmarkedArray,
  kModelPart,
  kReproducerNote,
  /// Has no room for a mark, and counts as ours where the file that it belongs to does.
  kAttachment,
};

struct FileFormat {
  /// For messages: "the header".
  std::string_view title;
  /// "a C header".
  std::string_view content;
  /// Those that suit it, each followed by a space.
  std::string_view suffixes;
  /// Matches the start of every file of the kind that any release wrote, and of no other program's. Empty if a file of
  /// the kind replaces whatever the user names, as the -o of any compiler does.
  std::string_view mark;
  std::string_view remedy;
};

const FileFormat& format_of(FileKind kind);

/// Whether the file has the kind's mark.
bool is_ours(const std::filesystem::path& path, FileKind kind);

/// What the name's suffix promises, such as "a Windows library", unless that is a file of this kind or nothing.
std::optional<std::string_view> other_promise(const std::filesystem::path& path, FileKind kind);

}  // namespace kiln
