#include "tools/tune/schedule_file.h"

#include <map>

#include "codegen/twin_workload.h"
#include "driver/workloads.h"
#include "support/read_file.h"

namespace kiln {
namespace {

/// A workload, and a target's name.
using Key = std::pair<std::string, std::string>;

/// An entry for one target wins over an entry for all.
std::map<Key, Trace> match_entries(const LibrarySpec& spec, const std::filesystem::path& path) {
  const std::string text =
      read_file(path, {.description = "the schedules " + quote(path.string()),
                       .remedy = "give a file that holds what `kiln schedule model.onnx --kernel 1` prints",
                       .most_bytes = 64 << 20});
  const std::vector<KernelTrace> entries = parse_schedule_file(text, path.string());
  if (entries.empty()) spec.warn(fmt::format("{} holds no schedule", quote(path.string())));
  std::map<Key, const KernelTrace*> given;
  for (const KernelTrace& entry : entries) {
    const auto [earlier, is_new] = given.try_emplace({entry.workload, entry.target}, &entry);
    if (is_new) continue;
    throw error_at(entry.source, entry.source.name_columns.front(),
                   fmt::format("this kernel already has a schedule, at line {}", earlier->second->source.line))
        .help("remove one of the two");
  }

  std::map<Key, Trace> traces;
  std::map<std::string, Names> targets;
  for (const Workload& workload : list_workloads(spec)) {
    const Key key{workload.key, workload.version->target.name()};
    const Key twin{
        twin_workload_of(*workload.calls.front(), workload.version->code.placements, workload.version->target),
        key.second};
    // The kernel's own entry comes last, so that it wins.
    for (const Key& name : twin == key ? std::vector{key} : std::vector{twin, key}) {
      targets[name.first].push_back(name.second);
      const auto entry = given.contains(name) ? given.find(name) : given.find({name.first, ""});
      if (entry == given.end()) continue;
      traces.try_emplace(name, entry->second->trace);
      traces[key] = entry->second->trace;
    }
  }
  for (const KernelTrace& entry : entries) {
    const auto unused = [&](const std::string& reason) {
      return error_at(entry.source, entry.source.name_columns.front(), "this schedule is not used: " + reason);
    };
    if (!targets.contains(entry.workload)) {
      spec.warn(unused("the model has no such kernel")
                    .help("kernels depend on --shape and the other flags, so give `kiln schedule` the same ones")
                    .what());
    } else if (!entry.target.empty() && !traces.contains({entry.workload, entry.target})) {
      spec.warn(unused(fmt::format("it is for {}, not {}", quote(entry.target),
                                   fmt::join(targets.at(entry.workload), " or ")))
                    .help("remove `for` and the target to use it on every target")
                    .what());
    }
  }
  return traces;
}

}  // namespace

void use_schedule_file(LibrarySpec& spec, const std::filesystem::path& path) {
  spec.schedules = [traces = match_entries(spec, path)](const std::string& workload, const Target& target) {
    const auto found = traces.find({workload, target.name()});
    return found != traces.end() ? std::optional(ChosenSchedule{found->second}) : std::nullopt;
  };
}

}  // namespace kiln
