#include "cli/run_flags.h"

#include <algorithm>

#include "ir/diagnostic.h"

namespace kiln::cli {

KilnOptions RunFlags::options_for(const Model& model) const {
  if (gpu >= 0 && gpu_api(model).empty()) {
    fmt::print(stderr,
               "warning: --gpu has no effect on a model that is compiled for {}\n"
               "  help: compile it with --target cuda or --target opencl\n",
               model.info().targets);
  }
  KilnOptions options = kiln_default_options();
  options.threads = threads;
  options.gpu = std::max(gpu, 0);
  return options;
}

std::string gpu_api(const Model& model) {
  const std::string targets = fmt::format("{},", model.info().targets);
  if (targets.find("+cuda+") != std::string::npos) return "cuda";
  return targets.find("+opencl,") != std::string::npos ? "opencl" : "";
}

std::string processors_text(const Model& model, int threads, int64_t gpu) {
  const std::string api = gpu_api(model), cpu = fmt::format("{} thread{}", threads, threads == 1 ? "" : "s");
  return api.empty() ? cpu : fmt::format("{} GPU {} and {}", api, gpu, cpu);
}

}  // namespace kiln::cli
