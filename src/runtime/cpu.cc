#include "runtime/cpu.h"

#include <cpuid.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace kiln::runtime {
namespace {

enum Word : uint8_t { kLeaf1Ecx, kLeaf7Ebx, kExtendedEcx, kSavedState, kWords };

struct Feature {
  const char* name;
  int level;
  Word word;
  uint32_t bits;
};

// The levels of the x86-64 psABI.
constexpr Feature kFeatures[] = {
    {"SSE3", 2, kLeaf1Ecx, bit_SSE3},         {"SSSE3", 2, kLeaf1Ecx, bit_SSSE3},
    {"SSE4.1", 2, kLeaf1Ecx, bit_SSE4_1},     {"SSE4.2", 2, kLeaf1Ecx, bit_SSE4_2},
    {"POPCNT", 2, kLeaf1Ecx, bit_POPCNT},     {"CMPXCHG16B", 2, kLeaf1Ecx, bit_CMPXCHG16B},
    {"LAHF", 2, kExtendedEcx, bit_LAHF_LM},   {"AVX", 3, kLeaf1Ecx, bit_AVX},
    {"AVX2", 3, kLeaf7Ebx, bit_AVX2},         {"FMA", 3, kLeaf1Ecx, bit_FMA},
    {"F16C", 3, kLeaf1Ecx, bit_F16C},         {"BMI1", 3, kLeaf7Ebx, bit_BMI},
    {"BMI2", 3, kLeaf7Ebx, bit_BMI2},         {"MOVBE", 3, kLeaf1Ecx, bit_MOVBE},
    {"LZCNT", 3, kExtendedEcx, bit_LZCNT},    {"operating system support for AVX", 3, kSavedState, 0x06},
    {"AVX512F", 4, kLeaf7Ebx, bit_AVX512F},   {"AVX512BW", 4, kLeaf7Ebx, bit_AVX512BW},
    {"AVX512CD", 4, kLeaf7Ebx, bit_AVX512CD}, {"AVX512DQ", 4, kLeaf7Ebx, bit_AVX512DQ},
    {"AVX512VL", 4, kLeaf7Ebx, bit_AVX512VL}, {"operating system support for AVX-512", 4, kSavedState, 0xe0},
};

class CpuFeatures {
 public:
  CpuFeatures() {
    unsigned a = 0, b = 0, c = 0, d = 0;
    if (__get_cpuid(1, &a, &b, &c, &d) != 0) words_[kLeaf1Ecx] = c;
    if (__get_cpuid_count(7, 0, &a, &b, &c, &d) != 0) words_[kLeaf7Ebx] = b;
    if (__get_cpuid(0x80000001, &a, &b, &c, &d) != 0) words_[kExtendedEcx] = c;
    if ((words_[kLeaf1Ecx] & bit_OSXSAVE) != 0) asm volatile("xgetbv" : "=a"(words_[kSavedState]), "=d"(d) : "c"(0));
  }

  [[nodiscard]] bool has(const Feature& feature) const { return (words_[feature.word] & feature.bits) == feature.bits; }

 private:
  uint32_t words_[kWords] = {};
};

template <size_t kSize>
bool read_file(const char* path, char (&text)[kSize]) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  const ssize_t size = read(file, text, kSize - 1);
  close(file);
  text[std::max<ssize_t>(size, 0)] = '\0';
  return size > 0;
}

struct NumberPair {
  int64_t first = 0, second = 0;
};

/// Gives 0 for anything that is not there or not a number.
NumberPair read_numbers(const char* root, const char* group, const char* name) {
  char path[PATH_MAX];
  char text[64];
  std::snprintf(path, sizeof path, "%s%s/%s", root, group, name);
  if (!read_file(path, text)) return {};
  char* rest = nullptr;
  const int64_t first = std::strtoll(text, &rest, 10);
  return {first, std::strtoll(rest, nullptr, 10)};
}

int64_t quota_in_cpus(const char* root, const char* group) {
  auto [quota, period] = read_numbers(root, group, "cpu.max");
  if (quota <= 0) {
    quota = read_numbers(root, group, "cpu.cfs_quota_us").first;
    period = read_numbers(root, group, "cpu.cfs_period_us").first;
  }
  return quota > 0 && period > 0 ? (quota - 1) / period + 1 : INT_MAX;
}

}  // namespace

int cpu_level() {
  const CpuFeatures cpu;
  int level = 4;
  for (const Feature& feature : kFeatures)
    if (!cpu.has(feature)) level = std::min(level, feature.level - 1);
  return level;
}

void write_missing_features(Message& message, int level) {
  const CpuFeatures cpu;
  const char* separator = "";
  for (const Feature& feature : kFeatures) {
    if (feature.level > level || cpu.has(feature)) continue;
    // Without the instructions, it goes without saying that their registers are not saved.
    if (feature.word == kSavedState && *separator != '\0') continue;
    message << separator << feature.name;
    separator = ", ";
  }
}

int cgroup_cpu_limit(const char* membership, const char* root) {
  char lines[4096];
  if (!read_file(membership, lines)) return 0;
  int64_t limit = INT_MAX;
  // A line is "number:controllers:group". Version 2 names no controllers, and version 1 has a folder for them.
  for (char *line = lines, *end = nullptr; (end = std::strchr(line, '\n')) != nullptr; line = end + 1) {
    *end = '\0';
    char* controllers = std::strchr(line, ':');
    char* group = controllers == nullptr ? nullptr : std::strchr(++controllers, ':');
    if (group == nullptr) continue;
    *group++ = '\0';
    if (*controllers != '\0' && std::strstr(controllers, "cpu") == nullptr) continue;
    char mount[PATH_MAX];
    std::snprintf(mount, sizeof mount, "%s/%s", root, controllers);
    for (char* cut = group + std::strlen(group); cut != nullptr; cut = std::strrchr(group, '/')) {
      *cut = '\0';
      limit = std::min(limit, quota_in_cpus(mount, group));
    }
  }
  return limit == INT_MAX ? 0 : static_cast<int>(limit);
}

int available_cpus() {
  // Not through libc, whose oldest sched_getaffinity, which an unversioned reference gets, has other parameters.
  uint64_t mask[128] = {};
  syscall(SYS_sched_getaffinity, 0, sizeof mask, mask);
  int cpus = 0;
  for (const uint64_t word : mask) cpus += std::popcount(word);
  if (const int limit = cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup")) cpus = std::min(cpus, limit);
  return std::max(cpus, 1);
}

}  // namespace kiln::runtime
