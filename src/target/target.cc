#include "target/target.h"

#include <llvm/ADT/StringExtras.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "runtime/cpu.h"
#include "support/diagnostic.h"
#include "target/accel/device.h"

namespace kiln {
namespace {

const Core* find_core(std::string_view name) {
  const Core* const found = std::ranges::find(kCores, name, &Core::name);
  return found == std::end(kCores) ? nullptr : found;
}

Target generic(const Isa& isa) { return {.isa = &isa, .l2_bytes = isa.l2_kib << 10}; }

bool extends(const Extension& extension, const Isa& isa) {
  return isa.platform == extension.base->platform && runtime::includes(isa.features, extension.base->features);
}

/// By the test that a library makes before it runs.
Target native() {
  runtime::Message name;
  runtime::write_best_target(name);
  Target host = *name.c_str() == '\0' ? generic(kX86V2) : Target::parse(name.c_str());
  // Virtual machines sometimes report nothing, or a shared cache as a private one.
  if (const long l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE); l1 > 0) host.l1_bytes = std::clamp(l1, 16L << 10, 64L << 10);
  if (const long l2 = sysconf(_SC_LEVEL2_CACHE_SIZE); l2 > 0) host.l2_bytes = std::clamp(l2, 256L << 10, 2L << 20);
  return host;
}

void set_core(Target& target, const Core& core) {
  target.cpu = core.name;
  target.extensions |= core.extensions;
  target.l1_bytes = core.l1_kib << 10;
  target.l2_bytes = core.l2_kib << 10;
}

/// What comes before the first "+".
Target parse_base(std::string_view name) {
  if (name == "native") return native();
  if (name == "arm64") return generic(kAarch64);
  std::vector<std::string_view> isas, cores;
  for (const Isa* isa : kIsas) {
    if (isa->name == name) return generic(*isa);
    isas.push_back(isa->name);
  }
  if (const Core* core = find_core(name)) {
    Target target = generic(*core->isa);
    set_core(target, *core);
    return target;
  }
  for (const Core& core : kCores) cores.push_back(core.name);
  throw error("unknown target {}", quote(name))
      .note(fmt::format("the ARM CPUs are {}", fmt::join(cores, ", ")))
      .note("the GPUs are cuda and opencl, as in cuda+sm_90 or aarch64+cuda+sm_87")
      .note(fmt::format("the accelerators are {}; --plugin adds others", fmt::join(accel::device_names(), ", ")))
      .help(fmt::format("use native, {} or an ARM CPU, with features as in aarch64+dotprod", fmt::join(isas, ", ")));
}

void extend(Target& target, std::string_view name) {
  if (const Core* core = find_core(name); core != nullptr && core->isa == target.isa && target.cpu.empty()) {
    return set_core(target, *core);
  }
  std::string choices;
  for (const Extension& known : kExtensions) {
    if (!extends(known, *target.isa)) continue;
    if (known.name == name) {
      target.extensions |= known.feature | known.implies;
      return;
    }
    choices += fmt::format("{}+{}", choices.empty() ? "" : ", ", known.name);
  }
  Error unknown = error("the target {} has no feature {}", target.isa->name, quote(name));
  if (const auto* other = std::ranges::find(kExtensions, name, &Extension::name); other != std::end(kExtensions)) {
    unknown = std::move(unknown).note(fmt::format("+{} goes with {}", name, other->base->name));
  }
  throw std::move(unknown).help(choices.empty() ? "leave it out" : "choose from " + choices);
}

/// The driver translates PTX for any later GPU, so the first suits them all.
constexpr int kComputeCapabilities[] = {52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121};

int parse_compute_capability(llvm::StringRef word) {
  int sm = 0;
  if (!word.drop_front(std::size("sm")).getAsInteger(10, sm) && std::ranges::count(kComputeCapabilities, sm) > 0)
    return sm;
  throw error("unknown compute capability {}", quote(word.str()))
      .note("code for one also runs on every later GPU")
      .help(fmt::format("choose from sm_{}", fmt::join(kComputeCapabilities, ", sm_")));
}

/// Takes the words about a GPU out of a target's name.
Target take_gpu(llvm::SmallVector<llvm::StringRef>& words, std::string_view name) {
  Target found;
  llvm::erase_if(words, [&](llvm::StringRef word) {
    const bool is_capability = word.starts_with("sm_");
    if (!is_capability && word != "cuda" && word != "opencl") return false;
    const Target::Gpu gpu = word == "opencl" ? Target::Gpu::kOpenCl : Target::Gpu::kCuda;
    if ((found.has_gpu() && found.gpu != gpu) || (is_capability && found.sm != 0))
      throw error("the target {} names two GPUs", quote(name)).help("write opencl, or cuda with at most one sm_NN");
    found.gpu = gpu;
    if (is_capability) found.sm = parse_compute_capability(word);
    return true;
  });
  if (found.gpu == Target::Gpu::kCuda && found.sm == 0) found.sm = kComputeCapabilities[0];
  return found;
}

llvm::SmallVector<llvm::StringRef> words_of(std::string_view name) {
  llvm::SmallVector<llvm::StringRef> words;
  llvm::StringRef(name).split(words, '+');
  return words;
}

bool names_only_gpu(std::string_view name) {
  llvm::SmallVector<llvm::StringRef> words = words_of(name);
  take_gpu(words, name);
  return words.empty();
}

Target common_part(const Target& a, const Target& b) {
  if (a.name() == b.name()) return a;
  Target common = generic(a.isa->features <= b.isa->features ? *a.isa : *b.isa);
  common.extensions = a.extensions & b.extensions;
  return common;
}

}  // namespace

Target Target::parse(std::string_view name) {
  const auto two_devices = [&] {
    return error("the target {} names both a GPU and an accelerator", quote(name)).help("choose one");
  };
  if (const auto parts = accel::split_target_name(name)) {
    Target target = parse(parts->host);
    if (target.has_gpu()) throw two_devices();
    target.accelerator = parts->accelerator;
    return target;
  }
  llvm::SmallVector<llvm::StringRef> words = words_of(name);
  if (const Target beside = take_gpu(words, name); beside.has_gpu()) {
    Target target = parse(words.empty() ? "native" : llvm::join(words, "+"));
    if (!target.accelerator.empty()) throw two_devices();
    target.gpu = beside.gpu;
    target.sm = beside.sm;
    return target;
  }
  Target target = parse_base(words.front());
  for (const llvm::StringRef word : llvm::drop_begin(words)) extend(target, word);
  return target;
}

bool Target::names_gpu(std::string_view name) {
  llvm::SmallVector<llvm::StringRef> words = words_of(name);
  return take_gpu(words, name).has_gpu();
}

std::vector<Target> Target::parse_all(const std::vector<std::string>& names) {
  std::vector<Target> targets;
  std::optional<Target> plainest;
  for (const std::string& name : names) {
    const Target cpu = targets.emplace_back(parse(name)).host();
    if (!names_only_gpu(name)) plainest = plainest ? common_part(*plainest, cpu) : cpu;
  }
  for (size_t i = 0; plainest && i < names.size(); ++i) {
    if (!names_only_gpu(names[i])) continue;
    plainest->gpu = targets[i].gpu;
    plainest->sm = targets[i].sm;
    targets[i] = *plainest;
  }
  return targets;
}

std::string Target::name() const {
  const Core* const core = find_core(cpu);
  std::string text(core != nullptr ? core->name : isa->name);
  const CpuFeatures added = core != nullptr ? extensions & ~core->extensions : extensions;
  for (const Extension& extension : kExtensions) {
    if ((added & extension.feature) != 0) text += fmt::format("+{}", extension.name);
  }
  if (has_gpu()) return text + "+" + gpu_name();
  return accelerator.empty() ? text : text + "+" + accelerator;
}

std::string Target::gpu_name() const {
  return gpu == Gpu::kCuda ? fmt::format("cuda+sm_{}", sm) : gpu == Gpu::kOpenCl ? "opencl" : "";
}

Target Target::host() const {
  Target alone = *this;
  alone.accelerator.clear();
  alone.gpu = Gpu::kNone;
  alone.sm = 0;
  return alone;
}

std::string Target::triple() const { return fmt::format("{}-unknown-{}", platform().architecture, platform().system); }

}  // namespace kiln
