#include "kiln/compile.h"

#include <memory>
#include <utility>

#include "codegen/header.h"
#include "codegen/library.h"
#include "driver/errors.h"
#include "driver/files.h"
#include "driver/frame_input.h"
#include "driver/import.h"
#include "driver/input_files.h"
#include "driver/offload.h"
#include "driver/plan.h"
#include "driver/prepare.h"
#include "driver/schedules.h"
#include "driver/tuned_schedules.h"
#include "frontends/onnx/file/data_files.h"
#include "support/output_file.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;
using ModelFilePtr = std::shared_ptr<const onnx_frontend::ModelFile>;
/// For each set of shapes, the model's cases.
using Modules = std::vector<std::vector<Module>>;

void report(const CompileOptions& options, std::string_view phase, size_t done, size_t total) {
  if (options.progress) options.progress(phase, static_cast<int>(done), static_cast<int>(total));
}

Modules import_versions(const onnx_frontend::ModelFile& file, const Plan& plan, const CompileOptions& options) {
  const auto import = [&](const auto& shapes) {
    return onnx_frontend::import_cases(file, import_options(shapes, options));
  };
  Modules modules;
  for (const auto& shapes : plan.shape_sets) {
    modules.push_back(plan.preprocess ? import_with_frame_input(import, shapes, *plan.preprocess) : import(shapes));
    report(options, "reading the model", modules.size(), plan.shape_sets.size());
  }
  return modules;
}

/// Each pass's input is dropped as soon as its result exists, and with it the weights that the pass replaced.
std::vector<Version> optimize_versions(Modules modules, const Plan& plan, const CompileOptions& options) {
  size_t steps = 0;
  for (const std::vector<Module>& cases : modules)
    steps += plan.targets.size() * cases.size() * (plan.passes.size() + 1);
  size_t done = 0;
  report(options, "optimizing", done, steps);
  std::vector<Version> versions;
  for (const Target& target : plan.targets) {
    for (std::vector<Module>& cases : modules) {
      for (Module& module : cases) {
        Function function = &target == &plan.targets.back() ? std::exchange(module.main, {}) : module.main;
        for (const Pass* pass : plan.passes) {
          function = pass->body(function, target);
          report(options, "optimizing", ++done, steps);
        }
        versions.push_back({place_as_planned(std::move(function), plan, target), target, &module != &cases.front()});
        report(options, "optimizing", ++done, steps);
      }
    }
  }
  return versions;
}

LibrarySpec specify(Modules modules, const Plan& plan, const CompileOptions& options) {
  const Module& usual = modules.back().front();
  LibrarySpec spec{.inputs = usual.inputs,
                   .outputs = usual.outputs,
                   .prefix = options.prefix,
                   .cache = plan.cache,
                   .progress = options.progress,
                   .warn = warner_of(options)};
  check_offload_options(usual, plan.targets.front(), options);
  const std::vector<Remark> remarks = usual.remarks;
  spec.versions = optimize_versions(std::move(modules), plan, options);
  enforce_offload_options(spec, remarks, options);
  attach_schedules(spec, options);
  use_tuning_log(spec, options);
  return spec;
}

void write_library(Modules modules, const Plan& plan, const fs::path& output, const CompileOptions& options) {
  // Both files are complete before either replaces an earlier one.
  OutputFile header(header_path(output), kDataPermissions);
  const std::vector<Remark> remarks = modules.back().front().remarks;
  const LibrarySpec spec = specify(std::move(modules), plan, options);
  const std::string declarations = header_text(spec);
  header.write(0, std::as_bytes(std::span(declarations)));
  build_library(spec, output);
  header.commit();
  publish_offload_report(spec, remarks, options);
}

/// `input` is the model's path, if it has one.
void compile(const std::function<ModelFilePtr()>& read, const fs::path& input, const fs::path& output,
             const CompileOptions& options) try {
  const Plan plan = make_plan(options);
  const std::vector<Destination> destinations = compile_destinations(output, options);
  Paths inputs = option_files(options);
  inputs.push_back(input);
  check_destinations(destinations, inputs);

  report(options, "reading the model", 0, plan.shape_sets.size());
  ModelFilePtr file = read();
  check_destinations(destinations, onnx_frontend::external_data_files(*file, input));
  Modules modules = import_versions(*file, plan, options);
  file.reset();  // From here on, a weight lives only as long as a function uses it.

  write_library(std::move(modules), plan, output, options);
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace

std::function<void(const std::string&)> warner_of(const CompileOptions& options) {
  if (options.warn) return options.warn;
  return [](const std::string& message) { fmt::print(stderr, "warning: {}\n", message); };
}

LibrarySpec prepare_library(const fs::path& model, const CompileOptions& options) try {
  const Plan plan = make_plan(options);
  Modules modules = import_versions(*onnx_frontend::read_model(model), plan, options);
  return specify(std::move(modules), plan, options);
} catch (...) {
  rethrow_as_kiln_error();
}

void compile_module(Module module, const fs::path& output, const CompileOptions& options) try {
  const Plan plan = make_plan(options);
  check_destinations(compile_destinations(output, options), option_files(options));
  write_library({{std::move(module)}}, plan, output, options);
} catch (...) {
  rethrow_as_kiln_error();
}

void compile_file(const fs::path& model, const fs::path& output, const CompileOptions& options) {
  compile([&] { return onnx_frontend::read_model(model); }, model, output, options);
}

void compile_bytes(std::string_view model, const fs::path& output, const CompileOptions& options) {
  compile([&] { return onnx_frontend::parse_model(model); }, {}, output, options);
}

}  // namespace kiln
