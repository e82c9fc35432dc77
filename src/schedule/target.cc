#include "schedule/target.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <initializer_list>

#include "ir/diagnostic.h"
#include "schedule/accel/device.h"

namespace kiln {
namespace {

using Isa = Target::Isa;
using Feature = Target::Feature;

constexpr uint32_t bit(Feature feature) { return 1U << static_cast<int>(feature); }

struct FeatureName {
  std::string_view name;
  Feature feature;
  /// The lowest level that it extends.
  Isa isa;

  [[nodiscard]] bool suits(const Target& target) const {
    return target.is_arm() == (isa == Isa::kAarch64) && target.isa >= isa;
  }
};

constexpr FeatureName kFeatures[] = {
    {"vnni", Feature::kVnni, Isa::kX86V4},         {"avxvnni", Feature::kAvxVnni, Isa::kX86V3},
    {"dotprod", Feature::kDotProd, Isa::kAarch64}, {"i8mm", Feature::kI8mm, Isa::kAarch64},
    {"fp16", Feature::kFp16, Isa::kAarch64},
};

/// The caches are the smallest that are common, and of a shared one, a core's part.
struct ArmCpu {
  std::string_view name;
  uint32_t features;
  int64_t l1_kib, l2_kib;
};

constexpr uint32_t kArmV82 = bit(Feature::kDotProd) | bit(Feature::kFp16);
constexpr uint32_t kArmV86 = kArmV82 | bit(Feature::kI8mm);
constexpr ArmCpu kArmCpus[] = {
    {"cortex-a35", 0, 32, 128},         {"cortex-a53", 0, 32, 128},         {"cortex-a55", kArmV82, 32, 128},
    {"cortex-a57", 0, 32, 512},         {"cortex-a72", 0, 32, 256},         {"cortex-a73", 0, 32, 256},
    {"cortex-a75", kArmV82, 64, 256},   {"cortex-a76", kArmV82, 64, 512},   {"cortex-a77", kArmV82, 64, 256},
    {"cortex-a78", kArmV82, 32, 256},   {"cortex-a78ae", kArmV82, 64, 256}, {"cortex-a510", kArmV86, 32, 128},
    {"cortex-a710", kArmV86, 32, 256},  {"cortex-a720", kArmV86, 32, 256},  {"cortex-x1", kArmV82, 64, 1024},
    {"neoverse-n1", kArmV82, 64, 1024}, {"neoverse-n2", kArmV86, 64, 1024}, {"neoverse-v1", kArmV86, 64, 1024},
    {"neoverse-v2", kArmV86, 64, 1024},
};

const ArmCpu* find_arm_cpu(std::string_view name) {
  const ArmCpu* const found = std::ranges::find(kArmCpus, name, &ArmCpu::name);
  return found == std::end(kArmCpus) ? nullptr : found;
}

/// With the smallest caches that are common at that level.
Target generic(Isa isa) {
  return {.isa = isa, .l2_bytes = isa == Isa::kX86V4 ? 1 << 20 : isa == Isa::kAarch64 ? 256 << 10 : 512 << 10};
}

Target native() {
  const auto features = llvm::sys::getHostCPUFeatures();
  const auto has_all = [&](std::initializer_list<const char*> names) {
    return std::ranges::all_of(names, [&](const char* name) { return features.lookup(name); });
  };
  Target host = generic(Isa::kX86V2);
  if (has_all({"avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe"})) {
    const bool is_wide = has_all({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"});
    host = generic(is_wide ? Isa::kX86V4 : Isa::kX86V3);
    if (has_all({is_wide ? "avx512vnni" : "avxvnni"}))
      host.features = bit(is_wide ? Feature::kVnni : Feature::kAvxVnni);
  }
  // Virtual machines sometimes report nothing, or a shared cache as a private one.
  if (const long l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE); l1 > 0) host.l1_bytes = std::clamp(l1, 16L << 10, 64L << 10);
  if (const long l2 = sysconf(_SC_LEVEL2_CACHE_SIZE); l2 > 0) host.l2_bytes = std::clamp(l2, 256L << 10, 2L << 20);
  return host;
}

void set_cpu(Target& target, const ArmCpu& cpu) {
  target.cpu = cpu.name;
  target.features |= cpu.features;
  target.l1_bytes = cpu.l1_kib << 10;
  target.l2_bytes = cpu.l2_kib << 10;
}

/// What comes before the first "+".
Target parse_base(std::string_view name) {
  if (name == "native") return native();
  if (name == "arm64") return generic(Isa::kAarch64);
  for (const Isa isa : {Isa::kX86V2, Isa::kX86V3, Isa::kX86V4, Isa::kAarch64}) {
    if (generic(isa).name() == name) return generic(isa);
  }
  if (const ArmCpu* cpu = find_arm_cpu(name)) {
    Target target = generic(Isa::kAarch64);
    set_cpu(target, *cpu);
    return target;
  }
  std::vector<std::string_view> cpus;
  for (const ArmCpu& cpu : kArmCpus) cpus.push_back(cpu.name);
  throw error("unknown target {}", quote(name))
      .note(fmt::format("the ARM CPUs are {}", fmt::join(cpus, ", ")))
      .note("the GPUs are cuda and opencl, as in cuda+sm_90 or aarch64+cuda+sm_87")
      .note(fmt::format("the accelerators are {}; --plugin adds others", fmt::join(accel::device_names(), ", ")))
      .help("use native, x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or an ARM CPU, with features as in aarch64+dotprod");
}

void extend(Target& target, std::string_view name) {
  if (const ArmCpu* cpu = find_arm_cpu(name); cpu != nullptr && target.is_arm() && target.cpu.empty()) {
    return set_cpu(target, *cpu);
  }
  std::string choices;
  for (const FeatureName& known : kFeatures) {
    if (!known.suits(target)) continue;
    if (known.name == name) {
      target.features |= bit(known.feature);
      // Every CPU with the matrix instructions has the dot products, and kernels use the two together.
      if (known.feature == Feature::kI8mm) target.features |= bit(Feature::kDotProd);
      return;
    }
    choices += fmt::format("{}+{}", choices.empty() ? "" : ", ", known.name);
  }
  Error unknown = error("the target {} has no feature {}", generic(target.isa).name(), quote(name));
  if (const auto* other = std::ranges::find(kFeatures, name, &FeatureName::name); other != std::end(kFeatures)) {
    unknown = std::move(unknown).note(fmt::format("+{} goes with {}", name, generic(other->isa).name()));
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
  Target common = generic(std::min(a.isa, b.isa));
  common.features = a.features & b.features;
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
  const ArmCpu* const known = find_arm_cpu(cpu);
  std::string text = known != nullptr ? cpu
                     : is_arm()       ? "aarch64"
                                      : fmt::format("x86-64-v{}", static_cast<int>(isa) + 2);
  const uint32_t added = known != nullptr ? features & ~known->features : features;
  for (const FeatureName& feature : kFeatures) {
    if ((added & bit(feature.feature)) != 0) text += fmt::format("+{}", feature.name);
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

std::string Target::triple() const { return is_arm() ? "aarch64-unknown-linux-gnu" : "x86_64-unknown-linux-gnu"; }

int Target::vector_bytes() const {
  const Isa level = registers_of.value_or(isa);
  return level == Isa::kAarch64 ? 16 : 16 << static_cast<int>(level);
}

int Target::vector_registers() const { return registers_of.value_or(isa) >= Isa::kX86V4 ? 32 : 16; }

}  // namespace kiln
