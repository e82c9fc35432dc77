#include "tools/tune/subject.h"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>

#include "codegen/object_cache.h"
#include "driver/workloads.h"
#include "ir/op.h"
#include "passes/gpu/choose.h"
#include "tools/tune/lone_kernel.h"

namespace kiln::tune {
namespace {

namespace fs = std::filesystem;
using KernelKey = std::vector<std::string>;

/// Weights beyond this do not last in a shared cache from one run to the next.
constexpr size_t kMostCachedWeights = 8 << 20;

std::map<std::string, double> features_of(const Binding& kernel, const Kernel& lowered, const Run& run) {
  const auto number = [&](const Dim& size) { return static_cast<double>(run.at(size).value_or(1)); };
  const Binding& head = main_call(kernel);
  const Expr& result = head.result();
  const double elements = number(volume(result.shape()));
  const double columns = result.rank() > 0 ? number(result.dim(-1)) : 1;
  std::map<std::string, double> features{{"operator " + head.op->name, 1},
                                         {"fused calls", static_cast<double>(kernel.bodies[0]->bindings.size())},
                                         {"flops", number(lowered.flops)},
                                         {"depth", number(lowered.flops) / elements},
                                         {"rows", elements / columns},
                                         {"columns", columns},
                                         {"width", result.rank() > 1 ? number(result.dim(-2)) : 1}};
  if (!lowered.launches.empty()) features["on a GPU"] = 1;
  for (size_t i = 0; i < std::min<size_t>(head.args.size(), 2); ++i)
    features[fmt::format("operand {} bytes", i)] =
        number(volume(head.args[i].shape())) * byte_size(head.args[i].dtype());
  return features;
}

std::string name_of(const Binding& kernel, const std::string& operators, const Run& run) {
  const Binding& head = main_call(kernel);
  std::vector<std::string> shapes;
  for (size_t i = 0; i < std::min<size_t>(head.args.size(), 2); ++i) {
    if (head.args[i].rank() > 0) shapes.push_back(fmt::format("{}", fmt::join(run.at(head.args[i].shape()), "x")));
  }
  return fmt::format("{} {}", operators, fmt::join(shapes, " * "));
}

Trace trace_of(const Choice& choice) {
  Trace trace{.algorithm = choice.algorithm, .is_approximate = true};
  for (const auto& [name, value] : choice.knobs) trace.knobs.push_back({.name = name, .value = value});
  return trace;
}

Candidate candidate_of(const Kernel& kernel) {
  Candidate candidate{
      .choice = {.algorithm = kernel.trace.algorithm}, .trace = to_string(kernel.trace), .code = kernel.symbol};
  for (const Knob& knob : kernel.trace.knobs) {
    candidate.choice.knobs[knob.name] = knob.value;
    candidate.ranges.push_back({knob.name, knob.choices});
  }
  return candidate;
}

/// A kernel's name in a profile is its operators and then, after a dot, its algorithm.
std::string operators_of(const std::string& kernel_name) { return kernel_name.substr(0, kernel_name.find('.')); }

Task make_task(const std::shared_ptr<const LibrarySpec>& model, LoneKernel lone, const Kernel& standard,
               const fs::path& candidate_cache) {
  const auto kernel = std::make_shared<const LoneKernel>(std::move(lone));
  Task task{.algorithms = kernel->algorithms(), .is_on_gpu = !standard.launches.empty()};
  task.schedule = [kernel](const Choice& choice) { return candidate_of(kernel->lower(trace_of(choice))); };
  task.build = [kernel, model, candidate_cache, default_choice = candidate_of(standard).choice](
                   const Choice& choice, const fs::path& library) {
    LibrarySpec spec = kernel->library(trace_of(choice));
    spec.prefix = model->prefix;
    spec.cache = choice == default_choice ? model->cache : candidate_cache;
    build_library(spec, library);
  };
  return task;
}

/// Goes by the text of each trace, as a compile with the log will.
void build_lineup(LibrarySpec spec, const std::map<std::string, size_t>& task_indices, const Lineup& lineup,
                  const fs::path& candidate_cache, const fs::path& library) {
  const ObjectCache candidates(candidate_cache), kept(spec.cache);
  for (const Candidate* candidate : lineup) {
    if (kept.find(candidate->code)) continue;
    if (const auto object = candidates.find(candidate->code)) kept.store(candidate->code, *object);
  }
  spec.schedules = [&](const std::string& workload, const Target&) -> std::optional<ChosenSchedule> {
    const auto found = task_indices.find(workload);
    if (found == task_indices.end()) return std::nullopt;
    return ChosenSchedule{parse_trace(lineup[found->second]->trace, "a candidate")};
  };
  build_library(spec, library);
}

}  // namespace

Subject model_subject(LibrarySpec model, const GivenShapes& shapes, const fs::path& scratch) {
  const auto spec = std::make_shared<LibrarySpec>(std::move(model));
  const std::vector<Run> runs = runs_of(*spec, shapes);
  const fs::path candidate_cache = scratch / "kernels";
  if (spec->cache.empty()) spec->cache = candidate_cache;
  spec->progress = nullptr;
  const auto& [code, target, is_alternative] = spec->versions.front();

  Subject subject{.target = target.processor_name(), .has_gpu = target.has_gpu()};
  for (const Run& run : runs) subject.input_shapes.push_back(run.input_shapes);
  std::map<std::string, size_t> task_indices;
  std::map<std::string, Kernel> standards;
  // A profile names a kernel by its operators and nodes. Those that share both are told apart by their order.
  std::map<KernelKey, std::deque<std::optional<size_t>>> tasks_by_key;
  size_t weight_bytes = 0;
  for (const Binding* call : working_kernels(code.function)) {
    const std::string workload = workload_of(*call, code.placements, target);
    if (!standards.contains(workload)) {
      Kernel& standard = standards[workload] = lower_kernel(*call, code.placements, target);
      standard.compile = nullptr;
      std::optional<LoneKernel> lone = LoneKernel::of(*call, code.placements, target, runs);
      if (lone && is_static(runs.front().at(standard.scalars))) {
        task_indices[workload] = subject.tasks.size();
        Task& task = subject.tasks.emplace_back(make_task(spec, std::move(*lone), standard, candidate_cache));
        task.workload = workload;
        task.name = name_of(*call, operators_of(standard.name), runs.front());
        task.features = features_of(*call, standard, runs.front());
        subject.kernel_counts.push_back(0);
      }
    }
    const Kernel& standard = standards.at(workload);
    for (const KernelBuffer& buffer : standard.buffers)
      weight_bytes +=
          buffer.value && buffer.value.is_constant() ? buffer.value.bytes().view.size() : buffer.packed.bytes_read();

    KernelKey key{operators_of(standard.name)};
    for (const auto& node : call->span) key.push_back(node->name);
    std::optional<size_t>& task = tasks_by_key[key].emplace_back();
    if (task_indices.contains(workload)) ++subject.kernel_counts[task.emplace(task_indices.at(workload))];
  }
  for (Task& task : subject.tasks) task.cold_weights = !task.is_on_gpu && weight_bytes > kMostCachedWeights;

  subject.build = [=](const Lineup& lineup, const fs::path& library) {
    build_lineup(*spec, task_indices, lineup, candidate_cache, library);
  };
  subject.tasks_of = [tasks_by_key](const std::vector<KernelKey>& kernels) {
    auto left = tasks_by_key;
    std::vector<std::optional<size_t>> tasks;
    for (KernelKey key : kernels) {
      key.front() = operators_of(key.front());
      auto& queue = left[key];
      tasks.push_back(queue.empty() ? std::nullopt : queue.front());
      if (!queue.empty()) queue.pop_front();
    }
    return tasks;
  };
  return subject;
}

}  // namespace kiln::tune
