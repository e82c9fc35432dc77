#include "driver/plan.h"

#include <algorithm>
#include <cstdlib>

#include "api/plugin/load.h"
#include "driver/offload_layers.h"
#include "driver/prepare.h"
#include "passes/partition.h"
#include "support/diagnostic.h"

namespace kiln {
namespace {

using ShapeSet = std::map<std::string, Ints>;

/// A library describes one GPU, and falls back from it to the CPU alone.
void check_gpus_agree(const Target& a, const Target& b) {
  if (!offloads(a) || !offloads(b) || (!a.has_gpu() && !b.has_gpu()) || a.name() == b.name()) return;
  Error refusal = error("one library cannot hold code for both {} and {}", a.name(), b.name());
  if (a.sm != 0 && b.sm != 0) refusal = std::move(refusal).note("code for one sm_NN also runs on every later GPU");
  throw std::move(refusal).help("name one GPU target, and beside it only CPUs to fall back to");
}

std::vector<Target> best_first(const std::vector<std::string>& names) {
  if (names.empty()) return {Target::parse("native")};
  std::vector<Target> targets;
  for (const Target& target : Target::parse_all(names)) {
    if (!targets.empty() && &target.platform() != &targets.front().platform()) {
      throw error("one library cannot hold code for both {} and {}", targets.front().name(), target.name())
          .help("compile once for each architecture");
    }
    for (const Target& other : targets) {
      check_gpus_agree(other, target);
      if (target.accelerator.empty() || other.accelerator.empty() || target.accelerator == other.accelerator) continue;
      throw error("one library cannot hold code for both {} and {}", other.accelerator, target.accelerator)
          .help("compile once for each accelerator");
    }
    // A run picks by instruction set alone, so a second version for the same one could never be reached.
    const auto is_same = [&](const Target& other) {
      return other.isa == target.isa && other.extensions == target.extensions &&
             other.accelerator == target.accelerator && other.gpu == target.gpu;
    };
    if (std::ranges::none_of(targets, is_same)) targets.push_back(target);
  }
  // A set of features is a larger number than any part of it.
  std::ranges::sort(targets, std::greater<>(), [](const Target& target) {
    return std::tuple(target.gpu, target.accelerator, target.isa->features, target.extensions);
  });
  return targets;
}

void check_sizes(const std::string& input, const Ints& shape) {
  for (const int64_t size : shape) {
    if (size < -1 || size > Dim::kMaxExtent) {
      throw error("the shape [{}] given for the input {} has the size {}", fmt::join(shape, ", "), quote(input), size)
          .help(fmt::format("give sizes from 0 to {}, or -1 to leave an axis open", with_separators(Dim::kMaxExtent)));
    }
  }
}

std::vector<ShapeSet> shape_sets(const std::map<std::string, std::vector<Ints>>& shapes) {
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

PreprocessConfig read_built_in_config(const CompileOptions& options, const Plan& plan) {
  PreprocessConfig config = read_preprocess_config(options.preprocess);
  if (plan.shape_sets.size() > 1) {
    throw error("a library with built-in preprocessing has one version, but an input is given several shapes")
        .help("give each input one shape at most");
  }
  for (const std::string& warning : config.warnings) warner_of(options)(warning);
  return config;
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

}  // namespace

std::vector<PassInfo> list_passes() {
  std::vector<PassInfo> passes;
  for (const Pass* pass : all_passes()) passes.push_back({pass->name, pass->description});
  passes.push_back(
      {std::string(kViewsPass), "Makes reshapes, slices and concatenations share their operands' memory."});
  return passes;
}

void require_pass(const std::string& name) {
  std::vector<std::string> names;
  for (const PassInfo& pass : list_passes()) names.push_back(pass.name);
  if (std::ranges::find(names, name) == names.end()) {
    throw error("there is no pass named {}", quote(name)).help(fmt::format("choose from {}", fmt::join(names, ", ")));
  }
}

Plan make_plan(const CompileOptions& options) {
  check_prefix(options.prefix);
  for (const std::string& name : options.disabled_passes) require_pass(name);
  const auto is_enabled = [&](std::string_view name) {
    return std::ranges::find(options.disabled_passes, name) == options.disabled_passes.end();
  };

  load_plugins(options);  // They may add targets.
  Plan plan;
  plan.targets = best_first(options.targets);
  plan.shape_sets = shape_sets(options.shapes);
  for (const Pass* pass : all_passes()) {
    if (is_enabled(pass->name)) plan.passes.push_back(pass);
  }
  plan.use_views = is_enabled(kViewsPass);
  plan.kept_on_cpu = {options.keep_on_cpu.begin(), options.keep_on_cpu.end()};
  plan.cache = options.cache ? *options.cache : default_cache();
  if (!options.preprocess.empty()) plan.preprocess = read_built_in_config(options, plan);
  return plan;
}

PlacedFunction place_as_planned(Function function, const Plan& plan, const Target& target) {
  if (!plan.kept_on_cpu.empty()) keep_on_cpu(function, plan.kept_on_cpu, target);
  return place(function, plan.use_views, target);
}

}  // namespace kiln
