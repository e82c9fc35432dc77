#include "cli/run_flags.h"

#include <algorithm>

#include "ir/diagnostic.h"

namespace kiln::cli {
namespace {

std::string api_of(std::string_view targets) {
  const std::string ended = fmt::format("{},", targets);
  if (ended.find("+cuda+") != std::string::npos) return "cuda";
  return ended.find("+opencl,") != std::string::npos ? "opencl" : "";
}

}  // namespace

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

std::string gpu_api(const Model& model) { return api_of(model.info().targets); }

std::string processors_text(const Model& model, int threads, int64_t gpu) {
  const std::string api = gpu_api(model), cpu = fmt::format("{} thread{}", threads, threads == 1 ? "" : "s");
  if (api.empty()) return cpu;
  // A library does not tell which of its versions a context takes.
  const std::string_view targets = model.info().targets;
  const bool may_fall_back = api_of(targets.substr(targets.rfind(',') + 1)).empty();
  return may_fall_back ? fmt::format("{}, and {} GPU {} if that can be used", cpu, api, gpu)
                       : fmt::format("{} GPU {} and {}", api, gpu, cpu);
}

}  // namespace kiln::cli
