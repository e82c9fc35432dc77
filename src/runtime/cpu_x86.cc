#ifdef __x86_64__
#include <cpuid.h>

#include <cstdint>

#include "runtime/cpu.h"
#include "runtime/os/os.h"

namespace kiln::runtime {
namespace {

enum Word : uint8_t { kLeaf1Ecx, kLeaf7Ebx, kLeaf7Ecx, kLeaf7Edx, kLeaf7Sub1Eax, kExtendedEcx, kSavedState, kWords };

struct Part {
  const char* name;
  CpuFeature feature;
  Word word;
  uint32_t bits;
};

constexpr Part kParts[] = {
    {"SSE3", kX86V2, kLeaf1Ecx, bit_SSE3},
    {"SSSE3", kX86V2, kLeaf1Ecx, bit_SSSE3},
    {"SSE4.1", kX86V2, kLeaf1Ecx, bit_SSE4_1},
    {"SSE4.2", kX86V2, kLeaf1Ecx, bit_SSE4_2},
    {"POPCNT", kX86V2, kLeaf1Ecx, bit_POPCNT},
    {"CMPXCHG16B", kX86V2, kLeaf1Ecx, bit_CMPXCHG16B},
    {"LAHF", kX86V2, kExtendedEcx, bit_LAHF_LM},
    {"AVX", kX86V3, kLeaf1Ecx, bit_AVX},
    {"AVX2", kX86V3, kLeaf7Ebx, bit_AVX2},
    {"FMA", kX86V3, kLeaf1Ecx, bit_FMA},
    {"F16C", kX86V3, kLeaf1Ecx, bit_F16C},
    {"BMI1", kX86V3, kLeaf7Ebx, bit_BMI},
    {"BMI2", kX86V3, kLeaf7Ebx, bit_BMI2},
    {"MOVBE", kX86V3, kLeaf1Ecx, bit_MOVBE},
    {"LZCNT", kX86V3, kExtendedEcx, bit_LZCNT},
    {"operating system support for AVX", kX86V3, kSavedState, 0x06},
    {"AVX512F", kX86V4, kLeaf7Ebx, bit_AVX512F},
    {"AVX512BW", kX86V4, kLeaf7Ebx, bit_AVX512BW},
    {"AVX512CD", kX86V4, kLeaf7Ebx, bit_AVX512CD},
    {"AVX512DQ", kX86V4, kLeaf7Ebx, bit_AVX512DQ},
    {"AVX512VL", kX86V4, kLeaf7Ebx, bit_AVX512VL},
    {"operating system support for AVX-512", kX86V4, kSavedState, 0xe0},
    {"AVX512-VNNI", kAvx512Vnni, kLeaf7Ecx, bit_AVX512VNNI},
    {"AVX-VNNI", kAvxVnni, kLeaf7Sub1Eax, bit_AVXVNNI},
    {"AVX512-BF16", kAvx512Bf16, kLeaf7Sub1Eax, bit_AVX512BF16},
    {"AMX-TILE", kAmx, kLeaf7Edx, bit_AMXTILE},
    {"AMX-BF16", kAmx, kLeaf7Edx, bit_AMXBF16},
    {"AMX-INT8", kAmx, kLeaf7Edx, bit_AMXINT8},
    {"operating system support for AMX", kAmx, kSavedState, 0x60000},
};

class Cpuid {
 public:
  Cpuid() {
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (__get_cpuid(1, &a, &b, &c, &d) != 0) words_[kLeaf1Ecx] = c;
    if (__get_cpuid_count(7, 0, &a, &words_[kLeaf7Ebx], &words_[kLeaf7Ecx], &words_[kLeaf7Edx]) != 0 && a >= 1)
      __get_cpuid_count(7, 1, &words_[kLeaf7Sub1Eax], &b, &c, &d);
    if (__get_cpuid(0x80000001, &a, &b, &c, &d) != 0) words_[kExtendedEcx] = c;
    if ((words_[kLeaf1Ecx] & bit_OSXSAVE) != 0) asm volatile("xgetbv" : "=a"(words_[kSavedState]), "=d"(d) : "c"(0));
  }

  [[nodiscard]] bool has(const Part& part) const { return (words_[part.word] & part.bits) == part.bits; }

 private:
  uint32_t words_[kWords] = {};
};

}  // namespace

CpuFeatures usable_features(CpuFeatures wanted) {
  const Cpuid cpu;
  for (const Part& part : kParts)
    if (!cpu.has(part)) wanted &= ~part.feature;
  return os::allowed_features(wanted);
}

void write_missing_features(Message& message, CpuFeatures wanted) {
  const Cpuid cpu;
  const char* separator = "";
  for (const Part& part : kParts) {
    if (!includes(wanted, part.feature) || cpu.has(part)) continue;
    // Without the instructions, it goes without saying that their registers are not saved.
    if (part.word == kSavedState && *separator != '\0') continue;
    message << separator << part.name;
    separator = ", ";
  }
  if (*separator == '\0' && !includes(usable_features(wanted), wanted))
    message << "the kernel's permission to use AMX (arch_prctl)";
}

void write_best_target(Message& message) {
  const CpuFeatures cpu = usable_features(kX86V2 | kX86V3 | kX86V4 | kAvx512Vnni | kAvxVnni);
  if (includes(cpu, kX86V2 | kX86V3 | kX86V4))
    message << (includes(cpu, kAvx512Vnni) ? "x86-64-v4+vnni" : "x86-64-v4");
  else if (includes(cpu, kX86V2 | kX86V3))
    message << (includes(cpu, kAvxVnni) ? "x86-64-v3+avxvnni" : "x86-64-v3");
  else if (includes(cpu, kX86V2))
    message << "x86-64-v2";
}

}  // namespace kiln::runtime
#endif
