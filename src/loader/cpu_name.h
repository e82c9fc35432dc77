#pragma once

#include <fstream>
#include <map>
#include <string>

namespace kiln {

/// Tells this machine's CPU from those that other schedules would suit. Virtual machines give one name to several
/// generations, hence the numbers.
inline std::string cpu_name() {
  std::map<std::string, std::string> fields;
  std::ifstream info("/proc/cpuinfo");
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (colon != std::string::npos) fields[line.substr(0, line.find_first_of("\t:"))] = line.substr(colon + 2);
  }
  if (fields.contains("CPU part"))
    return "ARM implementer " + fields["CPU implementer"] + ", part " + fields["CPU part"];
  if (!fields.contains("model name")) return "unknown";
  return fields["model name"] + ", family " + fields["cpu family"] + ", model " + fields["model"];
}

}  // namespace kiln
