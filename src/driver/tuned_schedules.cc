#include "driver/tuned_schedules.h"

#include <algorithm>
#include <set>
#include <tuple>

#include "driver/prepare.h"
#include "ir/ops/offload.h"
#include "loader/cpu_name.h"
#include "runtime/cpu.h"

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
  explicit Chooser(const CompileOptions& options)
      : log_(options.tuning_log.string()),
        warn_(warner_of(options)),
        entries_(read_tuning_log(options.tuning_log, warn_)),
        winners_(standing_winners(entries_)) {
    for (const LogEntry& entry : entries_) workloads_.insert(entry.workload);
    if (options.targets.empty() || std::ranges::count(options.targets, "native") > 0)
      native_ = Target::parse("native").name();
  }

  const LogEntry* choose(const Binding& kernel, const Version& version) {
    const std::string workload = workload_of(kernel, version.code.placements), target = version.target.name();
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
  int cpus_ = runtime::available_cpus();

  bool has_trials_ = false, has_winners_ = false;
  int fewer_threads_ = 0;
  /// The workloads that were passed over, by their entries' target and CPU and the target that was wanted.
  std::map<std::tuple<std::string, std::string, std::string>, std::set<std::string>> foreign_;
};

}  // namespace

std::vector<const Binding*> working_kernels(const Function& function) {
  std::vector<const Binding*> kernels;
  for (const Binding& call : function.bindings) {
    if (!call.is("kernel")) {
      for (const FunctionPtr& body : call.bodies)
        std::ranges::copy(working_kernels(*body), std::back_inserter(kernels));
    } else if (!std::ranges::all_of(call.results, [](const Expr& result) { return volume(result.shape()).is(0); })) {
      kernels.push_back(&call);
    }
  }
  return kernels;
}

std::vector<TunedKernel> find_tuned_kernels(const LibrarySpec& spec, const CompileOptions& options) {
  Chooser chooser(options);
  std::map<const LogEntry*, std::optional<Trace>> traces;
  std::vector<TunedKernel> tuned;
  for (const Version& version : spec.versions) {
    for (const Binding* call : working_kernels(version.code.function)) {
      const LogEntry* winner = chooser.choose(*call, version);
      if (winner == nullptr || winner->trace.empty()) continue;
      if (!traces.contains(winner)) traces[winner] = chooser.trace_of(*winner);
      if (const auto& trace = traces[winner]) tuned.push_back({call->span, *winner, *trace, version.target.name()});
    }
  }
  chooser.report();
  return tuned;
}

void use_tuning_log(LibrarySpec& spec, const CompileOptions& options) {
  if (options.tuning_log.empty()) return;
  std::map<std::pair<std::string, std::string>, Trace> traces;
  for (const TunedKernel& kernel : find_tuned_kernels(spec, options))
    traces.try_emplace({kernel.winner.workload, kernel.target}, kernel.trace);
  spec.schedules = [traces = std::move(traces), written = spec.schedules](const std::string& workload,
                                                                          const Target& target) {
    std::optional<ChosenSchedule> chosen = written ? written(workload, target) : std::nullopt;
    if (const auto found = traces.find({workload, target.name()}); !chosen && found != traces.end())
      chosen = {.trace = found->second, .is_required = false};
    return chosen;
  };
}

}  // namespace kiln
