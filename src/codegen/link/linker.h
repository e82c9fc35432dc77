#pragma once
// Links a model's object files and the runtime, with a file for each format. That needs nothing of this machine but the
// output's folder to write in, which it leaves as it was. Calls from several threads take turns.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "support/output_file.h"
#include "target/target.h"

namespace kiln {

struct LinkJob {
  std::vector<std::string_view> objects;
  /// The runtime, and the system's libraries or their stubs.
  std::vector<std::string_view> system_files;
  Target target;
  /// Starts the name of every exported function.
  std::string prefix;
  /// Where `file` will be.
  std::filesystem::path path;
  const OutputFile& file;
  int64_t weight_bytes = 0;
  /// Writes the weights to a file, from an offset on. It skips their padding.
  std::function<void(const OutputFile& file, int64_t start)> write_weights;
  bool can_generate = false;
};

void link_wasm(const LinkJob& job);
void link_elf_library(const LinkJob& job);
void link_elf_archive(const LinkJob& job);
/// One that needs no system, and so has no undefined symbol.
void link_elf_object(const LinkJob& job);
void link_dll(const LinkJob& job);
void link_dylib(const LinkJob& job);

}  // namespace kiln
