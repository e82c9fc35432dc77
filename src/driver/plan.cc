#include "driver/plan.h"

#include <algorithm>

#include "passes/passes.h"
#include "support/diagnostic.h"

namespace kiln {
namespace {

/// A library describes one GPU, and falls back from it to the CPU alone.
void check_gpus_agree(const Target& a, const Target& b) {
  if (!offloads(a) || !offloads(b) || (!a.has_gpu() && !b.has_gpu()) || a.name() == b.name()) return;
  Error refusal = error("one library cannot hold code for both {} and {}", a.name(), b.name());
  if (a.sm != 0 && b.sm != 0) refusal = std::move(refusal).note("code for one sm_NN also runs on every later GPU");
  throw std::move(refusal).help("name one GPU target, and beside it only CPUs to fall back to");
}

void check_device_has_driver(const Target& target) {
  if (!offloads(target) || (target.platform().system == System::kLinux && target.pointer_bits() == 64)) return;
  throw error("a library for {} cannot use {}", target.platform().name,
              target.has_gpu() ? target.gpu_name() : target.accelerator)
      .note("GPUs and accelerators need 64-bit Linux with glibc")
      .help(fmt::format("compile for {} alone", target.platform().name));
}

}  // namespace

void print_warning(const std::string& message) { fmt::print(stderr, "warning: {}\n", message); }

std::vector<Target> best_first(const std::vector<std::string>& names) {
  if (names.empty()) return {Target::parse("native")};
  std::vector<Target> targets;
  for (const Target& target : Target::parse_all(names)) {
    if (!targets.empty() && &target.platform() != &targets.front().platform()) {
      throw error("one library cannot hold code for both {} and {}", targets.front().name(), target.name())
          .help(target.isa->architecture != targets.front().isa->architecture
                    ? "compile once for each architecture"
                    : "compile once for each system, and name it in every target, as in x86_64-windows+x86-64-v3");
    }
    check_device_has_driver(target);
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

std::vector<PassInfo> list_passes() {
  std::vector<PassInfo> passes;
  for (const Pass* pass : all_passes()) passes.emplace_back(pass->name, pass->description);
  passes.emplace_back(std::string(kViewsPass),
                      "Makes reshapes, slices and concatenations share their operands' memory.");
  return passes;
}

void require_pass(const std::string& name) {
  std::vector<std::string> names;
  for (const PassInfo& pass : list_passes()) names.push_back(pass.name);
  if (std::ranges::find(names, name) == names.end()) {
    throw error("there is no pass named {}", quote(name)).help(fmt::format("choose from {}", fmt::join(names, ", ")));
  }
}

}  // namespace kiln
