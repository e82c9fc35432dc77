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

/// "cuda" or "opencl"; empty for a library without code for a GPU.
std::string gpu_api(const Model& model);

/// What a model runs on, as in "cuda GPU 0 and 4 threads".
std::string processors_text(const Model& model, int threads, int64_t gpu);

}  // namespace kiln::cli
