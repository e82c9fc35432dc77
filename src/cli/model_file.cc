#include "cli/model_file.h"

#include <elf.h>

#include <fstream>

#include "cli/progress.h"
#include "ir/diagnostic.h"

namespace kiln::cli {

bool is_library(const std::filesystem::path& path, const std::string& compiler_flag) {
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable)) return false;
  std::string magic(SELFMAG, '\0');
  std::ifstream(path, std::ios::binary).read(magic.data(), SELFMAG);
  if (magic != ELFMAG) return false;
  if (!compiler_flag.empty()) {
    throw error("{} has no effect on {}, which is already compiled", compiler_flag, quote(path.string()))
        .help("leave the flag out, or give the ONNX file");
  }
  return true;
}

void compile_with_progress(const std::filesystem::path& model, const std::filesystem::path& output,
                           CompileOptions options) {
  ProgressBar bar;
  options.progress = [&bar](std::string_view phase, int done, int total) { bar.show(phase, done, total); };
  compile_file(model, output, options);
}

}  // namespace kiln::cli
