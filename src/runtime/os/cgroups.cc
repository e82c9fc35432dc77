#include "runtime/os/cgroups.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <climits>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace kiln::runtime::os {
namespace {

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

}  // namespace kiln::runtime::os
