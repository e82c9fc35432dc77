// The public functions that write a library.
#include <list>

#include "api/dsl/operator.h"
#include "codegen/library_kind.h"
#include "driver/errors.h"
#include "entry/companions.h"
#include "entry/compilation.h"
#include "entry/graph_source.h"
#include "entry/input_files.h"
#include "entry/seal.h"
#include "support/lower_case.h"
#include "support/output_file.h"
#include "tools/report/offload.h"
#include "tools/report/offload_text.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// Gives the report to whoever asked for it. If nobody did, warns of the layers that missed a constraint.
void publish_offload_report(const LibrarySpec& spec, const Plan& plan, const CompileOptions& options) {
  if (!options.offloaded && options.offload_reports.empty()) return warn_of_missed_layers(spec, plan);
  const std::string json = offload_report(spec, plan);
  if (json.empty()) return;
  for (const fs::path& path : options.offload_reports) {
    const std::string kind = lower_case(path.extension().string());
    write_file({path, FileKind::kOffloadReport}, {kind == ".json"                   ? json
                                                  : kind == ".dot" || kind == ".gv" ? offload_graph(json)
                                                                                    : offload_text(json)});
  }
  if (options.offloaded) options.offloaded(json);
}

/// `input` is the model's path, if it has one.
void compile_modules(const std::function<Modules(const Compilation&)>& import, const fs::path& input,
                     const fs::path& output, const CompileOptions& options, const Approval& approve = {}) try {
  const Compilation compilation(options);
  Paths inputs = option_files(options);
  inputs.push_back(input);
  check_suffix_suits(output, compilation.plan.targets.front());
  check_destinations(compile_destinations(output, options), inputs);  // Before a large model is read.
  const LibrarySpec spec = compilation.prepare(import(compilation));
  if (approve) approve(spec, offload_report(spec, compilation.plan));

  // All files are complete before any replaces an earlier one.
  std::list<OutputFile> companions;
  build_library(spec, output, [&](const MemoryNeed& memory) {
    for (const auto& [destination, content] : library_companions(output, options)) {
      std::string bytes = content({spec, output, memory});
      bytes += seal_for(destination.kind, {bytes});
      companions.emplace_back(destination.path, kDataPermissions).write(0, std::as_bytes(std::span(bytes)));
    }
  });
  for (OutputFile& file : companions) file.commit();
  publish_offload_report(spec, compilation.plan, options);
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace

void compile_approved(const fs::path& model, const fs::path& output, const CompileOptions& options,
                      const Approval& approve) {
  const std::vector<Destination> destinations = compile_destinations(output, options);
  compile_modules([&](const Compilation& steps) { return steps.import(steps.read(model, destinations)); }, model,
                  output, options, approve);
}

void compile_file(const fs::path& model, const fs::path& output, const CompileOptions& options) {
  compile_approved(model, output, options, {});
}

void compile_bytes(std::string_view model, const fs::path& output, const CompileOptions& options) {
  compile_modules([&](const Compilation& steps) { return steps.import(parse_source(model)); }, {}, output, options);
}

void compile(const Graph& graph, const fs::path& output, const CompileOptions& options) {
  compile_modules([&](const Compilation& steps) { return steps.import(graph_source(record(graph))); }, {}, output,
                  options);
}

void dsl::build(const Schedule& schedule, const Tensors& inputs, const fs::path& library,
                const CompileOptions& options) {
  compile_modules([&](const Compilation&) { return Modules{{module_of(schedule, inputs)}}; }, {}, library, options);
}

}  // namespace kiln
