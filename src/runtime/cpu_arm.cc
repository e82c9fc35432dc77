#if defined(__aarch64__) || defined(__arm__)
#include "runtime/cpu.h"
#include "runtime/os/os.h"

namespace kiln::runtime {
namespace {

struct Extension {
  /// As a target spells it.
  const char* name;
  /// As /proc/cpuinfo spells it.
  const char* flag;
  CpuFeature feature;

  [[nodiscard]] bool is_present() const { return os::allowed_features(feature) != 0; }
};

#ifdef __aarch64__
constexpr Extension kExtensions[] = {
    {"dotprod", "asimddp", kDotProd}, {"i8mm", "i8mm", kI8mm}, {"fp16", "asimdhp", kFp16}};
#else
constexpr Extension kExtensions[] = {{"NEON", "neon", kNeon}};
#endif

}  // namespace

CpuFeatures usable_features(CpuFeatures wanted) { return os::allowed_features(wanted); }

void write_missing_features(Message& message, CpuFeatures wanted) {
  const char* separator = "";
  for (const Extension& extension : kExtensions) {
    if (!includes(wanted, extension.feature) || extension.is_present()) continue;
    message << separator << extension.name << " (" << extension.flag << " in /proc/cpuinfo)";
    separator = ", ";
  }
}

void write_best_target(Message& message) {
#ifdef __aarch64__
  message << "aarch64";
  for (const Extension& extension : kExtensions)
    if (extension.is_present()) message << "+" << extension.name;
#else
  if (usable_features(kNeon) != 0) message << "armv7";
#endif
}

}  // namespace kiln::runtime
#endif
