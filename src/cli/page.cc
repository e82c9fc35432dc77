#include "cli/page.h"

#include "cli/feeds.h"
#include "cli/model_file.h"
#include "cli/report.h"
#include "cli/run_flags.h"
#include "cli/timing.h"
#include "entry/compilation.h"
#include "frontends/onnx/post_processing.h"
#include "runtime/cpu.h"
#include "support/diagnostic.h"
#include "support/temporary_folder.h"
#include "tools/report/page.h"

namespace kiln::cli {
namespace {

constexpr int kRuns = 5;

std::string not_timed(const Error& fault) { return fmt::format("The model was not timed: {}", fault.what()); }

/// `note` gets how it was measured, or why it was not.
report::Profile measure(const LibrarySpec& spec, const CompileOptions& options, std::string& note) try {
  const TemporaryFolder folder;
  build_with_progress(spec, folder.path() / "model.so");
  const Model library(folder.path() / "model.so");
  const Feeds feeds(library, {}, true, options.shapes);

  report::Profile profile;
  for (const KernelTime& time : time_kernels(library, feeds.tensors(), RunFlags().options_for(library), kRuns))
    profile.kernels.insert({{time.kernel, time.nodes}, time.seconds});
  for (const DLTensor& tensor : feeds.tensors()) profile.shapes.emplace_back(tensor.shape, tensor.shape + tensor.ndim);
  note = fmt::format("Times are means of {} runs on {}, with made-up inputs.", kRuns,
                     processors_text(gpu_name(library, kiln_default_options()), runtime::available_cpus()));
  if (std::string_view(library.info().targets).find("-sim") != std::string_view::npos) {
    note += " The accelerator is simulated, so its kernels' times say nothing about hardware.";
  }
  return profile;
} catch (const Error& fault) {
  note = not_timed(fault);
  return {};
}

}  // namespace

void write_page(const std::filesystem::path& model, const std::filesystem::path& output, const CompileOptions& options,
                bool json) {
  const Destination destination{output, FileKind::kPage};
  const Compilation compilation(options);
  SourcePtr file = compilation.read(model, {destination});
  report::Page page{model.filename().string(), file->summarize(compilation.frontend)};
  for (const onnx_frontend::Cut& cut : file->post_processing_cuts())
    page.cuts.emplace_back(cut.before, onnx_frontend::outputs_flag(cut.tensors));

  Findings found;
  report::Profile profile;
  try {
    const LibrarySpec spec = compilation.prepare(compilation.import(std::move(file), &found), &found);
    profile = measure(spec, options, page.timing);
    page.plan = report::plan_json(spec, profile);
  } catch (const Error& fault) {
    page.fault = fault.what();
    page.timing = not_timed(fault);
  }
  page.types = std::move(found.types);
  page.offload = std::move(found.offload);
  write_file(destination, {report::page_html(page)});
  if (!page.fault.empty()) throw Error(page.fault).note("the graph is in " + quote(output.string()));
  if (json) return print_json({{"page", output.string()}, {"timing", page.timing}});
  fmt::print("wrote {}\n", printable(output.string()));
  if (profile.kernels.empty()) fmt::print("{}\n", page.timing);
}

}  // namespace kiln::cli
