#ifdef __aarch64__
#include <sys/auxv.h>

#include "runtime/cpu.h"

namespace kiln::runtime {
namespace {

struct Extension {
  /// As a target spells it.
  const char* name;
  /// As /proc/cpuinfo spells it.
  const char* flag;
  CpuFeature feature;
  unsigned long word, bits;

  [[nodiscard]] bool is_present() const { return (getauxval(word) & bits) == bits; }
};

constexpr Extension kExtensions[] = {
    {"dotprod", "asimddp", kDotProd, AT_HWCAP, HWCAP_ASIMDDP},
    {"i8mm", "i8mm", kI8mm, AT_HWCAP2, HWCAP2_I8MM},
    {"fp16", "asimdhp", kFp16, AT_HWCAP, HWCAP_FPHP | HWCAP_ASIMDHP},
};

}  // namespace

CpuFeatures usable_features(CpuFeatures wanted) {
  for (const Extension& extension : kExtensions)
    if (!extension.is_present()) wanted &= ~extension.feature;
  return wanted;
}

void write_missing_features(Message& message, CpuFeatures wanted) {
  const char* separator = "";
  for (const Extension& extension : kExtensions) {
    if (!includes(wanted, extension.feature) || extension.is_present()) continue;
    message << separator << extension.name << " (" << extension.flag << " in /proc/cpuinfo)";
    separator = ", ";
  }
}

void write_best_target(Message& message) {
  message << "aarch64";
  for (const Extension& extension : kExtensions)
    if (extension.is_present()) message << "+" << extension.name;
}

}  // namespace kiln::runtime
#endif
