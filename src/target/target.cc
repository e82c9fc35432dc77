#include "target/target.h"

#include <llvm/ADT/StringExtras.h>
#include <unistd.h>

#include <algorithm>
#include <optional>

#include "runtime/cpu.h"
#include "support/diagnostic.h"
#include "support/suggest.h"
#include "target/accel/device.h"
#include "target/platforms.h"

namespace kiln {
namespace {

const Core* find_core(std::string_view name) {
  const Core* const found = std::ranges::find(kCores, name, &Core::name);
  return found == std::end(kCores) ? nullptr : found;
}

Target generic(const Isa& isa) { return {.isa = &isa, .l2_bytes = isa.l2_kib << 10}; }

bool extends(const Extension& extension, const Isa& isa) {
  return isa.architecture == extension.base->architecture && runtime::includes(isa.features, extension.base->features);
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
  std::vector<std::string_view> isas, cores, platforms;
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
  for (const Platform& platform : kPlatforms) platforms.push_back(platform.name);
  std::vector<std::string_view> all = platforms;
  all.insert(all.end(), cores.begin(), cores.end());
  std::ranges::copy_if(isas, std::back_inserter(all),
                       [&](auto isa) { return std::ranges::count(platforms, isa) == 0; });
  throw error("unknown target {}", quote(name))
      .note(fmt::format("the platforms are {}", fmt::join(platforms, ", ")))
      .note(fmt::format("the ARM CPUs are {}", fmt::join(cores, ", ")))
      .note("the GPUs are cuda and opencl, as in cuda+sm_90 or aarch64+cuda+sm_87")
      .note(fmt::format("the accelerators are {}; --plugin adds others", fmt::join(accel::device_names(), ", ")))
      .help(suggest(name, all))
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

/// A name's platform, unless the rest implies it, and the names that the rest stands for there.
struct Placed {
  const Platform* platform = nullptr;
  std::vector<std::string> processors;
};

bool names_processor(llvm::StringRef word) {
  const auto is_named = [&](const Isa* isa) { return llvm::StringRef(isa->name) == word; };
  return word == "native" || word == "arm64" || find_core(word) != nullptr || std::ranges::any_of(kIsas, is_named);
}

Placed take_platform(std::string_view name) {
  llvm::SmallVector<llvm::StringRef> words = words_of(name);
  const auto found =
      std::ranges::find_if(words, [](auto word) { return !names_processor(word) && find_platform(word) != nullptr; });
  if (found == words.end()) return {nullptr, {std::string(name)}};
  Placed placed{find_platform(*found)};
  words.erase(found);
  const std::string rest = llvm::join(words, "+");
  if (std::ranges::any_of(words, names_processor)) return {placed.platform, {rest}};
  llvm::SmallVector<llvm::StringRef> usual;
  llvm::StringRef(placed.platform->processors).split(usual, ' ');
  // Who names a feature has one kind of CPU in mind.
  const Extension* const named = std::ranges::find_if(
      kExtensions, [&](const Extension& known) { return llvm::is_contained(words, llvm::StringRef(known.name)); });
  if (named != std::end(kExtensions) && usual.size() > 1) usual = {named->base->name};
  for (const llvm::StringRef processor : usual)
    placed.processors.push_back(processor.str() + (words.empty() ? "" : "+" + rest));
  return placed;
}

Target on_platform(const Platform* platform, std::string_view processor) {
  Target target = Target::parse(processor);
  if (platform == nullptr || platform == &target.platform()) return target;
  if (target.named_platform != nullptr)
    throw error("a target names both {} and {}", platform->name, target.platform().name).help("choose one");
  if (platform->architecture != target.isa->architecture) {
    throw error("{} is not a processor for {}", target.name(), platform->name)
        .help(fmt::format("write {0} alone, or as in {0}+{1}", platform->name,
                          llvm::StringRef(platform->processors).split(' ').first.str()));
  }
  target.named_platform = platform;
  return target;
}

}  // namespace

Target Target::parse(std::string_view name) {
  if (const Placed placed = take_platform(name); placed.platform != nullptr)
    return on_platform(placed.platform, placed.processors.front());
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

std::string_view Target::library_suffix(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    for (const llvm::StringRef word : words_of(name))
      if (const Platform* platform = find_platform(word)) return platform->suffix;
  }
  return kPlatforms[0].suffix;
}

std::vector<Target> Target::parse_all(const std::vector<std::string>& names) {
  std::vector<Target> targets, plainer;
  std::optional<Target> plainest;
  for (const std::string& name : names) {
    const auto [platform, processors] = take_platform(name);
    for (const std::string& processor : processors) {
      const Target cpu =
          (&processor == processors.data() ? targets : plainer).emplace_back(on_platform(platform, processor)).host();
      if (!names_only_gpu(name)) plainest = plainest ? common_part(*plainest, cpu) : cpu;
    }
  }
  for (size_t i = 0; plainest && i < names.size(); ++i) {
    if (!names_only_gpu(names[i])) continue;
    plainest->gpu = targets[i].gpu;
    plainest->sm = targets[i].sm;
    targets[i] = *plainest;
  }
  targets.insert(targets.end(), plainer.begin(), plainer.end());
  return targets;
}

const Platform& Target::platform() const {
  return named_platform != nullptr ? *named_platform : usual_platform(*isa->architecture);
}

std::string Target::name() const {
  return named_platform == nullptr ? processor_name() : fmt::format("{}+{}", named_platform->name, processor_name());
}

std::string Target::processor_name() const {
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

}  // namespace kiln
