#pragma once
// What the formats' linkers share.

#include <string>
#include <string_view>
#include <vector>

#include "codegen/link/linker.h"
#include "support/temporary_folder.h"

namespace kiln {

/// Starts the runtime's name for each function that a library exports under its prefix.
inline constexpr std::string_view kExportMarker = "kiln_export_";

/// With an index of their symbols. Every member gets that name.
std::string archive_of(const std::vector<std::string_view>& objects, std::string_view name);

/// lld takes its inputs by path. This holds them for the few milliseconds of a link.
class Workspace {
 public:
  explicit Workspace(const LinkJob& job);

  std::filesystem::path new_path() { return folder_.path() / std::to_string(file_count_++); }
  std::string add(std::string_view bytes);
  /// As one archive, which is quicker to write than a file for each kernel.
  std::string add_all(const std::vector<std::string_view>& objects) { return add(archive_of(objects, "model.o")); }

 private:
  TemporaryFolder folder_;
  int file_count_ = 0;
};

/// The ABI's functions in those of `files` that are archives, without marker or prefix. Refuses a prefix that would
/// export a name that the files use, since the library would then call its own export.
std::vector<std::string> exported_names(const std::vector<std::string_view>& files, const std::string& prefix);

/// An object file that defines the weights' symbol, with 8 bytes in a section of that name. Making that section longer
/// after the link spares the linker holding the weights in memory.
std::string weight_placeholder(const Target& target, std::string_view section, int64_t alignment);

/// Runs the lld that the first argument names, and gives what it wrote. The output's path is appended to the
/// last argument, such as "--output=".
std::string lld_output(std::vector<std::string> arguments);

/// Writes a linked image in two parts, with the weights after the first.
void write_around_weights(const LinkJob& job, std::string_view head, std::string_view tail);

}  // namespace kiln
