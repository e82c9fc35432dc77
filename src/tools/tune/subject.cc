#include "tools/tune/subject.h"

#include <algorithm>
#include <deque>
#include <map>
#include <memory>
#include <unordered_set>

#include "codegen/object_cache.h"
#include "driver/workloads.h"
#include "ir/op.h"
#include "passes/gpu/choose.h"

namespace kiln::tune {
namespace {

namespace fs = std::filesystem;
using KernelKey = std::vector<std::string>;

/// Weights beyond this do not last in a shared cache from one run to the next.
constexpr size_t kMostCachedWeights = 8 << 20;

void require_fixed_inputs(const LibrarySpec& spec) {
  std::vector<std::string> types, flags;
  auto param = spec.versions.front().code.function.params.begin();
  for (const Port& port : spec.inputs) {
    param += port.tensor_count();
    const Expr& value = param[-1];
    if (port.is_sequence) {
      throw error("cannot tune a model whose input {} is a sequence", quote(port.name))
          .help("start the graph after it, with --inputs");
    }
    if (is_static(value.shape())) continue;
    Ints guess;
    for (const Dim& size : value.shape()) guess.push_back(size.value_or(guess.empty() ? 1 : 224));
    types.push_back(fmt::format("{} is {}", quote(port.name), value.type()));
    flags.push_back(fmt::format("--shape {}={}", port.name, fmt::join(guess, "x")));
  }
  if (types.empty()) return;
  throw error("tuning needs inputs of fixed sizes, but {}", fmt::join(types, ", "))
      .help(
          fmt::format("give the sizes that matter, both here and to `kiln compile`, as in {}", fmt::join(flags, " ")));
}

/// The call as a function of its own, with its strides and offsets; none if any of them or of its sizes is dynamic.
std::optional<PlacedFunction> isolate(const Binding& call, const Placements& placements, bool is_on_gpu) {
  PlacedFunction alone{.function = {.bindings = {call}}};
  Function& function = alone.function;
  std::unordered_set<Expr> seen;
  const auto add = [&](const Expr& value, bool is_result) {
    if (value.is_constant() || !seen.insert(value).second) return true;
    if (!is_static(value.shape())) return false;
    std::vector<Expr>& ports = is_result ? function.results : function.params;
    // A contest cannot poison a GPU's memory. So a result is written over a made-up input, which shows an element that
    // is left out, and gives the gaps in a view the same values for every contestant.
    const bool overwrites = is_result && is_on_gpu;
    const auto placed = placements.find(value);
    if (placed == placements.end() && !overwrites) {
      ports.push_back(value);
      return true;
    }
    auto [base, view] =
        placed != placements.end() ? placed->second : Placement{value, {.strides = dense_strides(value.shape())}};
    if (!view.offset.is_static() || !is_static(view.strides)) return false;
    if (!base.is_constant()) {
      Dim end = view.offset + 1;
      for (int axis = 0; axis < value.rank(); ++axis) end = end + max(0, (value.dim(axis) - 1) * view.strides[axis]);
      base = ports.emplace_back(Expr::variable({value.dtype(), {end}}));
      if (overwrites) function.params.push_back(base);
    }
    alone.placements[value] = {base, view};
    return true;
  };
  if (!std::ranges::all_of(call.args, [&](const Expr& arg) { return add(arg, false); }) ||
      !std::ranges::all_of(call.results, [&](const Expr& result) { return add(result, true); }))
    return std::nullopt;
  if (!is_on_gpu) return alone;
  alone.on_gpu.insert(function.params.begin(), function.params.end());
  for (const auto& [value, placement] : alone.placements) {
    if (!placement.base.is_constant()) alone.on_gpu.insert(value);
  }
  return alone;
}

std::map<std::string, double> features_of(const Binding& kernel, const Kernel& lowered) {
  const auto number = [](const Dim& size) { return static_cast<double>(size.value_or(1)); };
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

std::string name_of(const Binding& kernel, const std::string& operators) {
  const Binding& head = main_call(kernel);
  std::vector<std::string> shapes;
  for (size_t i = 0; i < std::min<size_t>(head.args.size(), 2); ++i) {
    if (head.args[i].rank() > 0) shapes.push_back(fmt::format("{}", fmt::join(head.args[i].shape(), "x")));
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

Task make_task(const std::shared_ptr<const LibrarySpec>& model, PlacedFunction code, const Kernel& standard,
               const fs::path& candidate_cache) {
  Target target = model->versions.front().target;
  // So that the trials of a kernel that stays on the CPU need not start the GPU.
  if (target.has_gpu() && !runs_on_gpu(code.function.bindings.front(), target)) target = target.host();
  auto alone = std::make_shared<LibrarySpec>(LibrarySpec{.prefix = model->prefix});
  for (size_t i = 0; i < code.function.params.size(); ++i) alone->inputs.push_back({fmt::format("in{}", i)});
  for (size_t i = 0; i < code.function.results.size(); ++i) alone->outputs.push_back({fmt::format("out{}", i)});
  const Version& version = alone->versions.emplace_back(std::move(code), target);
  const Binding& call = version.code.function.bindings.front();

  Task task{.name = name_of(call, operators_of(standard.name)),
            .algorithms = algorithms_for(call, version.code.placements, target),
            .features = features_of(call, standard),
            .is_on_gpu = runs_on_gpu(call, target)};
  // On a CPU, the reference computes take a hundred times as long as an algorithm that was written for the operator.
  // On a GPU they have a thread for each element, which can beat tiles where a layer is small.
  if (task.algorithms.size() > 1 && !task.is_on_gpu) std::erase(task.algorithms, kReferenceAlgorithm);
  const auto lower = [alone](const Choice& choice) {
    const auto& [code, target, is_alternative] = alone->versions.front();
    const Trace wanted = trace_of(choice);
    return lower_kernel(code.function.bindings.front(), code.placements, target, &wanted);
  };
  task.schedule = [lower](const Choice& choice) { return candidate_of(lower(choice)); };
  task.build = [alone, model, candidate_cache, default_choice = candidate_of(standard).choice](
                   const Choice& choice, const fs::path& library) {
    LibrarySpec spec = *alone;
    spec.cache = choice == default_choice ? model->cache : candidate_cache;
    spec.schedules = [&](const std::string&, const Target&) { return ChosenSchedule{trace_of(choice)}; };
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

Subject model_subject(LibrarySpec model, const fs::path& scratch) {
  const auto spec = std::make_shared<LibrarySpec>(std::move(model));
  require_fixed_inputs(*spec);
  const fs::path candidate_cache = scratch / "kernels";
  if (spec->cache.empty()) spec->cache = candidate_cache;
  spec->progress = nullptr;
  const auto& [code, target, is_alternative] = spec->versions.front();

  Subject subject{.target = target.name(), .has_gpu = target.has_gpu()};
  std::map<std::string, size_t> task_indices;
  std::map<std::string, Kernel> standards;
  // A profile names a kernel by its operators and nodes. Those that share both are told apart by their order.
  std::map<KernelKey, std::deque<std::optional<size_t>>> tasks_by_key;
  size_t weight_bytes = 0;
  for (const Binding* call : working_kernels(code.function)) {
    const std::string workload = workload_of(*call, code.placements);
    if (!standards.contains(workload)) {
      Kernel& standard = standards[workload] = lower_kernel(*call, code.placements, target);
      standard.compile = nullptr;
      if (std::optional<PlacedFunction> alone = isolate(*call, code.placements, runs_on_gpu(*call, target))) {
        task_indices[workload] = subject.tasks.size();
        subject.tasks.emplace_back(make_task(spec, std::move(*alone), standard, candidate_cache)).workload = workload;
        subject.kernel_counts.push_back(0);
      }
    }
    const Kernel& standard = standards.at(workload);
    for (const KernelBuffer& buffer : standard.buffers)
      weight_bytes +=
          buffer.value && buffer.value.is_constant() ? buffer.value.bytes().view.size() : buffer.packed.size;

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
