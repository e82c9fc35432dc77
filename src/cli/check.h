#pragma once
// What `kiln check` and `kiln compile --verify` share.

#include <filesystem>
#include <string>
#include <vector>

#include "cli/command.h"
#include "entry/files.h"

namespace kiln::cli {

struct CheckOptions {
  /// Each "name=file.npy".
  std::vector<std::string> feeds, expected;
  std::filesystem::path data, reproducer;
  std::string reference, on;
  /// Negative for the defaults, which depend on the model.
  double rtol = -1, atol = -1;
  int threads = 0;
  /// Negative if it is not given.
  int gpu = -1;
};

std::vector<Option> check_options(Command& command, CheckOptions& check);

/// Every file that a check may read.
Paths files_to_check_with(const std::filesystem::path& model, const CompileOptions& options, const CheckOptions& check);

/// Prints the comparison, and throws Exit unless the outputs agree.
void check_model(const Command& command, const std::filesystem::path& model, const CompileOptions& options,
                 const CheckOptions& check, bool json);
/// As check_model, but prints only warnings and faults. It checks the model.so and offload.json in the folder
/// `built`, or if that is empty, compiles the model.
void verify_model(const Command& command, const std::filesystem::path& model, const CompileOptions& options,
                  const CheckOptions& check, const std::filesystem::path& built = {});

}  // namespace kiln::cli
