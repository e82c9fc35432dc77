#include "driver/offload.h"

#include <algorithm>
#include <set>

#include "driver/errors.h"
#include "driver/files.h"
#include "driver/inspect.h"
#include "driver/offload_layers.h"
#include "driver/offload_text.h"
#include "driver/plan.h"
#include "driver/prepare.h"
#include "support/lower_case.h"
#include "support/suggest.h"
#include "target/accel/device.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

/// The most general version for the accelerator or the GPU, or null.
const Version* reported_version(const LibrarySpec& spec) {
  const auto found = std::find_if(spec.versions.rbegin(), spec.versions.rend(), [](const Version& version) {
    return offloads(version.target) && !version.is_alternative;
  });
  return found == spec.versions.rend() ? nullptr : &*found;
}

void collect_nodes(const Function& function, std::set<std::string_view>& names) {
  for (const Binding& call : function.bindings) {
    for (const auto& node : call.span) names.insert(node->name);
    for (const FunctionPtr& body : call.bodies) collect_nodes(*body, names);
  }
}

std::vector<OffloadLayer> missed_layers(const Version& version, const std::vector<Remark>& remarks,
                                        const CompileOptions& options) {
  std::vector<OffloadLayer> layers = list_layers(version, remarks, options);
  std::erase_if(layers, [](const OffloadLayer& layer) { return !layer.has_missed(); });
  return layers;
}

/// `headline`, with a note for each of the first few layers.
Error about_missed(const std::string& headline, const std::vector<OffloadLayer>& missed) {
  constexpr size_t kMostShown = 10;
  Error message(headline);
  for (size_t i = 0; i < std::min(missed.size(), kMostShown); ++i) {
    message = std::move(message).note(fmt::format("{}: {}", describe(missed[i].call->span), missed[i].reason));
  }
  if (missed.size() <= kMostShown) return message;
  return std::move(message).note(fmt::format("and {} more, which `kiln inspect` lists", missed.size() - kMostShown));
}

std::string count_of(const std::vector<OffloadLayer>& missed) {
  return missed.size() == 1 ? "1 layer stays" : fmt::format("{} layers stay", missed.size());
}

}  // namespace

std::string offload_report(const fs::path& model, const CompileOptions& options) try {
  if (!offloads(make_plan(options).targets.front())) return "";
  const LibrarySpec spec = prepare_library(model, options);
  const std::vector<Remark> remarks = compile_until(model, std::string(kImportStage), options).remarks;
  const Version& version = *reported_version(spec);
  return offload_json(spec, version, list_layers(version, remarks, options));
} catch (...) {
  rethrow_as_kiln_error();
}

void check_offload_options(const Module& imported, const Target& best, const CompileOptions& options) {
  const char* option = options.require_offload            ? "--require-offload"
                       : !options.keep_on_cpu.empty()     ? "--keep-on-cpu"
                       : !options.offload_reports.empty() ? "--offload-report"
                                                          : nullptr;
  if (option == nullptr) return;
  if (!offloads(best)) {
    throw error("{} needs an accelerator or a GPU, and the target {} has neither", option, best.name())
        .help(fmt::format("choose a --target from cuda, opencl, {}", fmt::join(accel::device_names(), ", ")));
  }
  std::set<std::string_view> names;
  collect_nodes(imported.main, names);
  for (const std::string& name : options.keep_on_cpu) {
    if (names.contains(name)) continue;
    throw error("--keep-on-cpu names {}, but no node of that name does any work in the model", quote(name))
        .help(suggest(name, {names.begin(), names.end()}));
  }
}

void enforce_offload_options(const LibrarySpec& spec, const std::vector<Remark>& remarks,
                             const CompileOptions& options) {
  for (const Version& version : spec.versions) {
    if (!offloads(version.target) || !options.require_offload) continue;
    const std::vector<OffloadLayer> missed = missed_layers(version, remarks, options);
    if (missed.empty()) continue;
    throw about_missed(fmt::format("{} on the CPU, which --require-offload forbids", count_of(missed)), missed)
        .help("change the model to meet the constraints, or accept these nodes by naming them in --keep-on-cpu");
  }
}

void publish_offload_report(const LibrarySpec& spec, const std::vector<Remark>& remarks,
                            const CompileOptions& options) {
  const Version* version = reported_version(spec);
  if (version == nullptr) return;
  if (!options.offloaded && options.offload_reports.empty()) {
    const std::vector<OffloadLayer> missed = missed_layers(*version, remarks, options);
    if (!missed.empty()) spec.warn(about_missed(count_of(missed) + " on the CPU", missed).what());
    return;
  }
  const std::string json = offload_json(spec, *version, list_layers(*version, remarks, options));
  for (const fs::path& path : options.offload_reports) {
    const std::string kind = lower_case(path.extension().string());
    write_file({path, FileKind::kOffloadReport}, {kind == ".json"                   ? json
                                                  : kind == ".dot" || kind == ".gv" ? offload_graph(json)
                                                                                    : offload_text(json)});
  }
  if (options.offloaded) options.offloaded(json);
}

}  // namespace kiln
