#include "entry/compilation.h"

#include <algorithm>
#include <cstdlib>

#include "api/plugin/load.h"
#include "entry/input_files.h"
#include "fold/evaluate.h"
#include "support/suggest.h"
#include "target/accel/device.h"
#include "tools/data/frame_input.h"
#include "tools/report/offload.h"
#include "tools/tune/schedule_file.h"

namespace kiln {
namespace {

void check_sizes(const std::string& input, const Ints& shape) {
  for (const int64_t size : shape) {
    if (size < -1 || size > Dim::kMaxExtent) {
      throw error("the shape [{}] given for the input {} has the size {}", fmt::join(shape, ", "), quote(input), size)
          .help(fmt::format("give sizes from 0 to {}, or -1 to leave an axis open", with_separators(Dim::kMaxExtent)));
    }
  }
}

std::vector<ShapeSet> pair_shapes(const std::map<std::string, std::vector<Ints>>& shapes) {
  ShapeSet general;
  std::vector<ShapeSet> specialised;
  std::string first_varied;
  for (const auto& [input, choices] : shapes) {
    if (choices.empty()) throw error("the list of shapes for the input {} is empty", quote(input));
    for (const Ints& shape : choices) check_sizes(input, shape);
    if (choices.size() == 1) {
      general[input] = choices.front();
      continue;
    }
    if (specialised.empty()) {
      specialised.resize(choices.size());
      first_varied = input;
    }
    if (choices.size() != specialised.size()) {
      throw error("the input {} has {} shapes, but {} has {}", quote(input), choices.size(), quote(first_varied),
                  specialised.size())
          .note("version N of the model takes the Nth shape of each input")
          .help("give each input one shape, or as many as the others have");
    }
    for (size_t i = 0; i < choices.size(); ++i) specialised[i][input] = choices[i];
  }

  std::vector<ShapeSet> sets;
  for (ShapeSet& set : specialised) {
    set.insert(general.begin(), general.end());
    if (std::ranges::find(sets, set) == sets.end()) sets.push_back(std::move(set));
  }
  sets.push_back(std::move(general));
  return sets;
}

void check_prefix(const std::string& prefix) {
  const auto is_letter = [](char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_'; };
  const auto is_letter_or_digit = [&](char c) { return is_letter(c) || (c >= '0' && c <= '9'); };
  if (prefix.empty() || !is_letter(prefix.front()) || !std::ranges::all_of(prefix, is_letter_or_digit)) {
    throw error("the prefix {} is not a C identifier", quote(prefix))
        .help("use letters, digits and underscores, and start with a letter");
  }
}

std::filesystem::path default_cache() {
  if (const char* chosen = std::getenv("KILN_CACHE")) return chosen;
  // The XDG specification has relative paths ignored.
  if (const char* xdg = std::getenv("XDG_CACHE_HOME"); xdg != nullptr && xdg[0] == '/') {
    return std::filesystem::path(xdg) / "tensorkiln";
  }
  if (const char* home = std::getenv("HOME"); home != nullptr && home[0] == '/') {
    return std::filesystem::path(home) / ".cache" / "tensorkiln";
  }
  return {};
}

void collect_nodes(const Function& function, std::set<std::string_view>& names) {
  for (const Binding& call : function.bindings) {
    for (const auto& node : call.span) names.insert(node->name);
    for (const FunctionPtr& body : call.bodies) collect_nodes(*body, names);
  }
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

Plan make_plan(const CompileOptions& options) {
  check_prefix(options.prefix);
  std::ranges::for_each(options.disabled_passes, require_pass);
  std::vector<Target> targets = best_first(options.targets);
  for (Target& target : targets) target.uses_templates = !options.no_templates;
  return {.targets = std::move(targets),
          .disabled_passes = {options.disabled_passes.begin(), options.disabled_passes.end()},
          .kept_on_cpu = {options.keep_on_cpu.begin(), options.keep_on_cpu.end()},
          .states = options.states,
          .prefix = options.prefix,
          .cache = options.cache ? *options.cache : default_cache(),
          .progress = options.progress,
          .warn = options.warn ? options.warn : print_warning};
}

ImportOptions import_options(const CompileOptions& options, ShapeSet shapes = {}) {
  return {.shapes = std::move(shapes),
          .inputs = options.inputs,
          .outputs = options.outputs,
          .strict_resize = options.strict_resize,
          .evaluator = evaluate_constants,
          .plugins = load_plugins(options.plugins, options.converters.get())};
}

}  // namespace

// The plugins come before the plan, since they may add targets.
Compilation::Compilation(const CompileOptions& given)
    : options(given), frontend(import_options(given)), plan(make_plan(given)), shape_sets(pair_shapes(given.shapes)) {
  if (options.preprocess.empty()) return;
  preprocess = read_preprocess_config(options.preprocess);
  if (shape_sets.size() > 1) {
    throw error("a library with built-in preprocessing has one version, but an input is given several shapes")
        .help("give each input one shape at most");
  }
  std::ranges::for_each(preprocess->warnings, plan.warn);
}

SourcePtr Compilation::read(const std::filesystem::path& model, const std::vector<Destination>& destinations) const {
  Paths inputs = option_files(options);
  inputs.push_back(model);
  plan.report("reading the model", 0, shape_sets.size());
  SourcePtr file;
  try {
    file = read_source(model);
  } catch (const Error&) {
    check_destinations(destinations, inputs);  // A fault in the command line is told before one in the file.
    throw;
  }
  std::ranges::copy(file->data_files(), std::back_inserter(inputs));
  check_destinations(destinations, inputs);
  return file;
}

Modules Compilation::import(SourcePtr file, Findings* findings) const {
  Modules modules;
  for (const ShapeSet& shapes : shape_sets) {
    ImportOptions wanted = frontend;
    wanted.shapes = shapes;
    if (findings != nullptr && modules.empty()) wanted.types = &findings->types;
    std::optional<FrameInput> frame;
    if (preprocess) {
      frame.emplace(file->import_inputs(wanted), *preprocess);
      wanted.shapes[frame->name()] = frame->prepared_shape();
    }
    for (Module& module : modules.emplace_back(file->import_cases(wanted))) {
      if (frame) frame->build_into(module);
    }
    plan.report("reading the model", modules.size(), shape_sets.size());
  }
  file.reset();  // A parameter may last to the end of the caller's statement, in which the passes may run.
  return modules;
}

LibrarySpec Compilation::prepare(Modules modules, Findings* findings) const {
  check_offload_options(modules.back().front(), plan.targets.front(), options);
  LibrarySpec spec = prepare_library(std::move(modules), plan);
  if (!options.schedules.empty()) use_schedule_file(spec, options.schedules);
  if (!options.tuning_log.empty()) {
    const bool is_native = options.targets.empty() || std::ranges::count(options.targets, "native") > 0;
    std::vector<TunedKernel> tuned = use_tuning_log(spec, options.tuning_log, is_native);
    if (findings != nullptr) findings->tuned = std::move(tuned);
  }
  if (findings != nullptr) findings->offload = offload_report(spec, plan);
  if (options.require_offload) refuse_missed_layers(spec, plan);
  return spec;
}

Module import_version(const onnx_frontend::ModelFile& file, const ShapeSet& shapes, const CompileOptions& options) {
  return onnx_frontend::import_model(file, import_options(options, shapes));
}

}  // namespace kiln
