#include "remote/runner/linux_system.h"

#include <sys/mman.h>

#include "remote/contest/contest.h"
#include "remote/contest/peak.h"
#include "support/children.h"

namespace kiln::remote {

void LinuxSystem::append(uint64_t file, std::string_view bytes) {
  Descriptor& memory = files_[file];
  if (!memory.is_open()) memory = Descriptor(memfd_create("model", MFD_CLOEXEC));
  if (!memory.is_open() || !write_all(memory.get(), bytes)) throw system_failure("hold the library in memory there");
}

Writer LinuxSystem::measure(Frame kind, Reader& request) const {
  Writer reply;
  if (kind == Frame::kPeaks) {
    const auto threads = request.get<int32_t>();
    reply.put(measure_peak_flops(threads)).put(measure_peak_bandwidth(threads));
    return reply;
  }
  std::vector<std::string> paths;
  for (const uint64_t file : request.list<uint64_t>()) paths.push_back(path(file));
  const std::string_view rules = request.text();
  const auto work = [&](size_t) {
    const std::vector<Model> models(paths.begin(), paths.end());
    return run_contest(models, rules);
  };
  run_in_children(1, {.seconds = request.get<double>()}, work, [&](size_t, const JobResult& result) {
    reply.put<uint8_t>(result.failure.empty()).text(result.failure.empty() ? result.reply : result.failure);
  });
  return reply;
}

}  // namespace kiln::remote
