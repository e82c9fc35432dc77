#include "cli/page.h"

#include "cli/feeds.h"
#include "cli/model_file.h"
#include "cli/report.h"
#include "cli/run_flags.h"
#include "cli/timing.h"
#include "driver/input_files.h"
#include "runtime/cpu.h"
#include "support/diagnostic.h"
#include "support/temporary_folder.h"
#include "tools/report/page.h"

namespace kiln::cli {
namespace {

constexpr int kRuns = 5;

explain::Profile measure(const std::filesystem::path& model, CompileOptions options) try {
  options.warn = [](const std::string&) {};  // Making the page gives each again.
  const TemporaryFolder folder;
  compile_with_progress(model, folder.path() / "model.so", options);
  const Model library(folder.path() / "model.so");
  const Feeds feeds(library, {}, true, options.shapes);
  const int threads = runtime::available_cpus();

  explain::Profile profile;
  for (KernelTime& kernel : time_kernels(library, feeds.tensors(), RunFlags().options_for(library), kRuns)) {
    profile.kernels.push_back({std::move(kernel.kernel), std::move(kernel.nodes), kernel.seconds});
  }
  for (const DLTensor& tensor : feeds.tensors()) profile.shapes.emplace_back(tensor.shape, tensor.shape + tensor.ndim);
  profile.note = fmt::format("Times are means of {} runs on {}, with made-up inputs.", kRuns,
                             processors_text(gpu_name(library, kiln_default_options()), threads));
  if (std::string_view(library.info().targets).find("-sim") != std::string_view::npos) {
    profile.note += " The accelerator is simulated, so its kernels' times say nothing about hardware.";
  }
  return profile;
} catch (const Error& fault) {
  return {.note = fmt::format("The model was not timed: {}", fault.what())};
}

}  // namespace

void write_page(const std::filesystem::path& model, const std::filesystem::path& output, const CompileOptions& options,
                bool json) {
  const Destination destination{output, FileKind::kPage};
  check_destinations({destination}, input_files(model, options));
  const explain::Profile profile = measure(model, options);
  const explain::Page page = explain::model_page(model, options, profile);
  write_file(destination, {page.html});
  if (!page.fault.empty()) throw Error(page.fault).note("the graph is in " + quote(output.string()));
  if (json) return print_json({{"page", output.string()}, {"timing", profile.note}});
  fmt::print("wrote {}\n", printable(output.string()));
  if (profile.kernels.empty()) fmt::print("{}\n", profile.note);
}

}  // namespace kiln::cli
