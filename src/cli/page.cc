#include "cli/page.h"

#include "cli/feeds.h"
#include "cli/model_file.h"
#include "cli/report.h"
#include "cli/tensors.h"
#include "cli/timing.h"
#include "entry/compilation.h"
#include "frontends/onnx/post_processing.h"
#include "support/diagnostic.h"
#include "support/temporary_folder.h"
#include "tools/report/page.h"

namespace kiln::cli {
namespace {

constexpr int kRuns = 5;

std::string not_timed(const Error& fault) { return fmt::format("The model was not timed: {}", fault.what()); }

/// `note` gets how it was measured, or why it was not.
report::Profile measure(const LibrarySpec& spec, const PageOptions& wanted, const Feeds::Shapes& shapes,
                        remote::Host& host, std::string& note) try {
  const TemporaryFolder folder;
  build_with_progress(spec, folder.path() / "model.so");
  const Model library = host.load(folder.path() / "model.so");
  const Feeds feeds(library, wanted.feeds, true, shapes, read_preprocess_flag(wanted.preprocess));
  KilnOptions options = wanted.run.options_for(library);
  if (options.threads == 0) options.threads = host.cpus();

  report::Profile profile;
  for (const KernelTime& time : time_kernels(library, feeds.tensors(), options, kRuns))
    profile.kernels.insert({{time.kernel, time.nodes}, time.seconds});
  for (const DLTensor& tensor : feeds.tensors()) profile.shapes.emplace_back(tensor.shape, tensor.shape + tensor.ndim);
  for (const KilnPort& port : ports(library.info().inputs)) {
    if (port.is_sequence == 0 && port.is_optional == 0) profile.inputs[port.name] = profile.shapes[port.first_tensor];
  }
  const char* inputs = wanted.feeds.empty()                          ? "made-up"
                       : wanted.feeds.size() < profile.inputs.size() ? "partly made-up"
                                                                     : "the given";
  note = fmt::format("Times are means of {} runs on {}{}, with {} inputs.", kRuns,
                     processors_text(gpu_name(library, options), options.threads),
                     wanted.on.empty() ? "" : " of " + wanted.on, inputs);
  if (host.is_emulator()) note += " It is emulated, so they say nothing about hardware.";
  if (std::string_view(library.info().targets).find("-sim") != std::string_view::npos) {
    note += " The accelerator is simulated, so its kernels' times say nothing about hardware.";
  }
  return profile;
} catch (const Error& fault) {
  // Whoever says what to time it on, or where, wants the times.
  if (!wanted.feeds.empty() || !wanted.preprocess.empty() || !wanted.on.empty()) throw;
  note = not_timed(fault);
  return {};
}

/// After a few strides, an open size is a formula of several lines. So the page shows the numbers of the run too.
TensorTypes types_at(const std::filesystem::path& model, const Compilation& compilation, const ShapeSet& shapes) {
  TensorTypes types;
  ImportOptions fixed = compilation.frontend;
  fixed.shapes = shapes;
  fixed.types = &types;
  try {
    std::ignore = compilation.read(model)->import_usual(fixed);
  } catch (const Error&) {
    return {};
  }
  return types;
}

bool has_open_sizes(const LibrarySpec& spec) {
  return std::ranges::any_of(spec.versions.front().code.function.params,
                             [](const Expr& input) { return !std::ranges::all_of(input.shape(), &Dim::is_static); });
}

}  // namespace

void write_page(const std::filesystem::path& model, const PageOptions& wanted, CompileOptions options, bool json) {
  const Destination destination{wanted.output, FileKind::kPage};
  remote::Host host(wanted.on);
  if (options.targets.empty()) options.targets = {"native"};
  for (std::string& target : options.targets) target = host.resolve(target);
  const Compilation compilation(options);
  SourcePtr file = compilation.read(model, {destination});
  report::Page page{model.filename().string(), file->summarize(compilation.frontend)};
  for (const onnx_frontend::Cut& cut : file->post_processing_cuts())
    page.cuts.emplace_back(cut.before, onnx_frontend::outputs_flag(cut.tensors));

  Findings found;
  std::optional<LibrarySpec> spec;
  try {
    spec = compilation.prepare(compilation.import(std::move(file), &found), &found);
  } catch (const Error& fault) {
    page.fault = fault.what();
    page.timing = not_timed(fault);
  }
  report::Profile profile;
  if (spec) {
    profile = measure(*spec, wanted, options.shapes, host, page.timing);
    try {
      page.plan = report::plan_json(*spec, profile);
    } catch (const Error& fault) {
      page.fault = fault.what();
    }
    if (!profile.inputs.empty() && has_open_sizes(*spec)) page.run_types = types_at(model, compilation, profile.inputs);
  }
  page.types = std::move(found.types);
  page.offload = std::move(found.offload);
  write_file(destination, {report::page_html(page)});
  if (!page.fault.empty()) throw Error(page.fault).note("the graph is in " + quote(wanted.output.string()));
  deliver({{"page", wanted.output.string()}, {"timing", page.timing}}, json, [&] {
    say("wrote {}\n", printable(wanted.output.string()));
    if (profile.kernels.empty()) say("{}\n", page.timing);
  });
}

}  // namespace kiln::cli
