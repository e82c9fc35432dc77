#include "cli/run_flags.h"

#include <algorithm>

#include "cli/report.h"
#include "support/diagnostic.h"

namespace kiln::cli {
namespace {

bool has_gpu_code(const Model& model) {
  const std::string targets = fmt::format("{},", model.info().targets);
  return targets.find("+cuda+") != std::string::npos || targets.find("+opencl,") != std::string::npos;
}

}  // namespace

KilnOptions RunFlags::options_for(const Model& model) const {
  if (gpu >= 0 && !has_gpu_code(model)) {
    warn(
        fmt::format("--gpu has no effect on a model that is compiled for {}\n"
                    "  help: compile it with --target cuda or --target opencl",
                    model.info().targets));
  }
  KilnOptions options = kiln_default_options();
  options.threads = threads;
  options.gpu = std::max(gpu, 0);
  options.pads_sub_byte_types = 1;
  return options;
}

std::string gpu_name(const Model& model, const KilnOptions& options) {
  if (!has_gpu_code(model)) return "";
  std::string name(Context(model, options).gpu_name());
  if (name.empty()) {
    warn(
        "no GPU can run the model, so it runs on the CPU\n"
        "  help: compile it for the GPU alone to see why");
  }
  return name;
}

std::string processors_text(const std::string& gpu_name, int threads) {
  const std::string cpu = fmt::format("{} thread{}", threads, threads == 1 ? "" : "s");
  return gpu_name.empty() ? cpu : fmt::format("{} and {}", gpu_name, cpu);
}

}  // namespace kiln::cli
