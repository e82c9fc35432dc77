#pragma once

#include <string>

#include "kiln/model.h"

namespace kiln::cli {

/// --threads and --gpu.
struct RunFlags {
  int threads = 0;
  /// Negative if it is not given.
  int gpu = -1;

  /// Warns if --gpu is given for a model without code for one.
  [[nodiscard]] KilnOptions options_for(const Model& model) const;
};

/// The GPU that the model takes with these options; empty for none. Warns if it falls back to the CPU.
std::string gpu_name(const Model& model, const KilnOptions& options);

/// What a model runs on, as in "NVIDIA T4 and 4 threads".
std::string processors_text(const std::string& gpu_name, int threads);

}  // namespace kiln::cli
