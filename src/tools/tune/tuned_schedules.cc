#include "tools/tune/tuned_schedules.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "codegen/twin_workload.h"
#include "driver/workloads.h"
#include "ir/ops/offload.h"
#include "loader/cpu_name.h"
#include "runtime/os/os.h"

namespace kiln {
namespace {

/// A log may name a target that this compiler does not know.
bool has_gpu(const std::string& target) try { return Target::parse(target).has_gpu(); } catch (const Error&) {
  return false;
}

/// `--target cuda` tunes beside this machine's CPU, but with a CPU to fall back to it compiles beside that one.
bool is_for_same_gpu(const LogEntry& entry, const Binding& kernel, const Target& target) {
  return target.has_gpu() && !target.is_arm() && offload_of(kernel) != nullptr &&
         entry.target == Target::parse(target.gpu_name()).name();
}

/// Picks among a workload's winners, and remembers what the user should hear about.
class Chooser {
 public:
  Chooser(const std::filesystem::path& log, bool is_native, const Warn& warn)
      : log_(log.string()), warn_(warn), entries_(read_tuning_log(log, warn)), winners_(standing_winners(entries_)) {
    for (const LogEntry& entry : entries_) workloads_.insert(entry.workload);
    if (is_native) native_ = Target::parse("native").name();
  }

  const LogEntry* choose(const Binding& kernel, const Version& version) {
    const std::string target = version.target.processor_name();
    std::string workload = workload_of(kernel, version.code.placements, version.target);
    if (!workloads_.contains(workload)) workload = twin_workload_of(kernel, version.code.placements, version.target);
    has_trials_ = has_trials_ || workloads_.contains(workload);
    const auto found = winners_.find(workload);
    if (found == winners_.end()) return nullptr;
    has_winners_ = true;

    // A named target is for any CPU of its kind, but "native" is for this one.
    const auto preference = [&](const LogEntry* entry) {
      const bool applies = (entry->target == target && (target != native_ || entry->cpu == cpu_)) ||
                           is_for_same_gpu(*entry, kernel, version.target);
      return std::tuple(applies, entry->cpu == cpu_, entry->threads == cpus_, entry->threads);
    };
    const LogEntry* best = std::ranges::max(found->second, {}, preference);
    if (!std::get<0>(preference(best))) {
      foreign_[{best->target, best->cpu, target}].insert(workload);
      return nullptr;
    }
    if (target == native_ && best->threads < cpus_ && !best->trace.empty()) fewer_threads_ = best->threads;
    return best;
  }

  std::optional<Trace> trace_of(const LogEntry& winner) const try {
    return parse_trace(winner.trace, fmt::format("the trace in {}:{}", log_, winner.line));
  } catch (const Error& fault) {
    warn_(fmt::format("{}:{}: {} gets its default schedule, since its entry cannot be used: {}", log_, winner.line,
                      quote(winner.name), fault.what()));
    return std::nullopt;
  }

  void report() const {
    for (const auto& [key, workloads] : foreign_) {
      const auto& [target, cpu, wanted] = key;
      // The log's name for a GPU's target includes the CPU beside it, which `--target cuda` takes from this machine.
      const bool is_for_gpu = has_gpu(target);
      warn_(
          fmt::format("{}: the entries of {} kernel(s) are for another {}, {} ({}), so for {} the defaults are used{}",
                      log_, workloads.size(), is_for_gpu ? "target" : "CPU", quote(target), quote(cpu),
                      wanted == native_ ? "this one" : wanted,
                      target == wanted || (is_for_gpu && has_gpu(wanted))
                          ? "\n  help: to use them anyway, name the target: --target " + target
                          : ""));
    }
    if (fewer_threads_ > 0) {
      warn_(fmt::format("{}: tuned for {} thread(s), and may be slower than the defaults on this machine's {}", log_,
                        fewer_threads_, cpus_));
    }
    if (has_winners_) return;
    warn_(has_trials_ ? fmt::format("{}: tuning stopped before it confirmed any schedule, so the defaults are used\n"
                                    "  help: run `kiln tune` again with this log, and it carries on",
                                    log_)
                      : fmt::format("{}: no entry is for a kernel of this model, so the defaults are used\n"
                                    "  help: compile with the --shape and the other options that it was tuned with",
                                    log_));
  }

 private:
  std::string log_;
  Warn warn_;
  std::vector<LogEntry> entries_;
  std::map<std::string, std::vector<const LogEntry*>> winners_;
  std::set<std::string> workloads_;
  /// The name of the native target, if that is compiled for.
  std::string native_;
  std::string cpu_ = cpu_name();
  int cpus_ = runtime::os::available_cpus();

  bool has_trials_ = false, has_winners_ = false;
  int fewer_threads_ = 0;
  /// The workloads that were passed over, by their entries' target and CPU and the target that was wanted.
  std::map<std::tuple<std::string, std::string, std::string>, std::set<std::string>> foreign_;
};

}  // namespace

std::vector<TunedKernel> use_tuning_log(LibrarySpec& spec, const std::filesystem::path& log, bool is_native) {
  Chooser chooser(log, is_native, spec.warn);
  std::map<const LogEntry*, std::optional<Trace>> parsed;
  std::map<std::pair<std::string, std::string>, Trace> traces;
  std::vector<TunedKernel> tuned;
  for (const Version& version : spec.versions) {
    for (const Binding* call : working_kernels(version.code.function)) {
      const LogEntry* winner = chooser.choose(*call, version);
      if (winner == nullptr || winner->trace.empty()) continue;
      if (!parsed.contains(winner)) parsed[winner] = chooser.trace_of(*winner);
      const std::optional<Trace>& trace = parsed[winner];
      if (!trace) continue;
      // By the version's target, whose CPU may differ from the winner's if the kernel is on a GPU.
      traces.try_emplace({workload_of(*call, version.code.placements, version.target), version.target.name()}, *trace);
      tuned.push_back({call->span, *winner});
    }
  }
  chooser.report();
  spec.schedules = [traces = std::move(traces), written = spec.schedules](const std::string& workload,
                                                                          const Target& target) {
    std::optional<ChosenSchedule> chosen = written ? written(workload, target) : std::nullopt;
    if (const auto found = traces.find({workload, target.name()}); !chosen && found != traces.end())
      chosen = {.trace = found->second, .is_required = false};
    return chosen;
  };
  return tuned;
}

}  // namespace kiln
