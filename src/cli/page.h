#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cli/run_flags.h"
#include "kiln/compile.h"

namespace kiln::cli {

struct PageOptions {
  std::filesystem::path output;
  /// What the model is timed on, as for Feeds, and where.
  std::vector<std::string> feeds;
  std::filesystem::path preprocess;
  RunFlags run;
  std::string on;
};

/// Compiles and times the model if this machine can, and writes its page. If it does not compile, the page says why,
/// and that Error is thrown after the page is written.
void write_page(const std::filesystem::path& model, const PageOptions& wanted, CompileOptions options, bool json);

}  // namespace kiln::cli
