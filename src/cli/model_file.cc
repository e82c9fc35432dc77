#include "cli/model_file.h"

#include <elf.h>

#include <algorithm>
#include <fstream>
#include <system_error>

#include "cli/progress.h"
#include "loader/elf.h"
#include "support/diagnostic.h"
#include "support/temporary_folder.h"

namespace kiln::cli {

namespace fs = std::filesystem;

bool is_library(const std::filesystem::path& path, const std::string& compiler_flag) {
  std::error_code unreadable;
  if (!std::filesystem::is_regular_file(path, unreadable)) return false;
  std::string magic(SELFMAG, '\0');
  std::ifstream(path, std::ios::binary).read(magic.data(), SELFMAG);
  const auto is_of = [&](const OtherFormat& format) { return magic.starts_with(format.magic); };
  if (magic != ELFMAG && std::ranges::none_of(kOtherFormats, is_of)) return false;
  if (!compiler_flag.empty()) {
    throw error("{} has no effect on {}, which is already compiled", compiler_flag, quote(path.string()))
        .help("leave the flag out, or give the ONNX file");
  }
  return true;
}

void compile_with_progress(const std::filesystem::path& model, const std::filesystem::path& output,
                           CompileOptions options, const Approval& approve) {
  ProgressBar bar;
  options.progress = [&bar](std::string_view phase, int done, int total) { bar.show(phase, done, total); };
  compile_approved(model, output, options, approve);
}

void build_with_progress(LibrarySpec spec, const fs::path& output) {
  ProgressBar bar;
  spec.progress = [&bar](std::string_view phase, int done, int total) { bar.show(phase, done, total); };
  spec.warn = {};
  build_library(spec, output);
}

Model open_model(const fs::path& path, CompileOptions options, const std::string& compiler_flag, remote::Host& host) {
  if (is_library(path, compiler_flag)) return host.load(path);
  if (options.targets.empty()) options.targets = {"native"};
  for (std::string& target : options.targets) target = host.resolve(target);
  const TemporaryFolder folder;
  const std::string library = folder.path() / fmt::format("model{}", Target::library_suffix(options.targets));
  compile_with_progress(path, library, options);
  try {
    return host.load(library);
  } catch (const Error& failure) {  // The user has never seen that file.
    std::string text = failure.what();
    if (!text.starts_with(library)) throw;
    throw Error(text.replace(0, library.size(), "the model"));
  }
}

}  // namespace kiln::cli
