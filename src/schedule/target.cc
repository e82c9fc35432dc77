#include "schedule/target.h"

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <unistd.h>

#include <algorithm>
#include <initializer_list>

#include "ir/diagnostic.h"

namespace kiln {
namespace {

Target::Isa host_isa() {
  const auto features = llvm::sys::getHostCPUFeatures();
  const auto has_all = [&](std::initializer_list<const char*> names) {
    return std::ranges::all_of(names, [&](const char* name) { return features.lookup(name); });
  };
  if (!has_all({"avx2", "fma", "bmi", "bmi2", "f16c", "lzcnt", "movbe"})) return Target::Isa::kX86V2;
  if (!has_all({"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"})) return Target::Isa::kX86V3;
  return Target::Isa::kX86V4;
}

/// With the smallest caches that are common at that level.
Target generic(Target::Isa isa) { return {.isa = isa, .l2_bytes = isa == Target::Isa::kX86V4 ? 1 << 20 : 512 << 10}; }

}  // namespace

Target Target::parse(std::string_view name) {
  if (name == "native") {
    Target host = generic(host_isa());
    // Virtual machines sometimes report nothing, or a shared cache as a private one.
    if (const long l1 = sysconf(_SC_LEVEL1_DCACHE_SIZE); l1 > 0) host.l1_bytes = std::clamp(l1, 16L << 10, 64L << 10);
    if (const long l2 = sysconf(_SC_LEVEL2_CACHE_SIZE); l2 > 0) host.l2_bytes = std::clamp(l2, 256L << 10, 2L << 20);
    return host;
  }
  for (const Isa isa : {Isa::kX86V2, Isa::kX86V3, Isa::kX86V4}) {
    if (generic(isa).name() == name) return generic(isa);
  }
  throw error("unknown target {}", quote(name)).help("use native, x86-64-v2, x86-64-v3 or x86-64-v4");
}

std::string Target::name() const { return fmt::format("x86-64-v{}", static_cast<int>(isa) + 2); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a property of the target, though all agree on it
std::string Target::triple() const { return "x86_64-unknown-linux-gnu"; }

int Target::vector_bytes() const { return 16 << static_cast<int>(registers_of.value_or(isa)); }

int Target::vector_registers() const { return registers_of.value_or(isa) == Isa::kX86V4 ? 32 : 16; }

}  // namespace kiln
