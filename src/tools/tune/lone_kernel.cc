#include "tools/tune/lone_kernel.h"

#include <algorithm>

namespace kiln::tune {

std::optional<LoneKernel> LoneKernel::of(const Binding& call, const Placements& placements, const Target& target,
                                         std::span<const Run> runs) {
  LoneKernel kernel;
  kernel.call_ = call;
  const bool is_on_gpu = runs_on_gpu(call, target);
  // So that the trials of a kernel that stays on the CPU need not start the GPU.
  kernel.target_ = target.has_gpu() && !is_on_gpu ? target.host() : target;
  bool is_open = false;
  for (const std::vector<Expr>* values : {&call.args, &call.results}) {
    for (const Expr& value : *values) {
      is_open |= !is_static(value.shape());
      if (placements.contains(value)) kernel.placements_.emplace(value, placements.at(value));
    }
  }
  for (const Run& run : is_open ? runs : runs.first(1)) {
    if (!kernel.add_call(run)) return std::nullopt;
  }
  if (!is_on_gpu) return kernel;

  PlacedFunction& code = kernel.code_;
  code.on_gpu.insert(code.function.params.begin(), code.function.params.end());
  for (const auto& [value, placement] : code.placements) {
    if (!placement.base.is_constant()) code.on_gpu.insert(value);
  }
  return kernel;
}

bool LoneKernel::add_call(const Run& run) {
  Instance& instance = instances_.emplace_back(run);
  Binding& call = code_.function.bindings.emplace_back(call_);
  for (std::vector<Expr>* values : {&call.args, &call.results}) {
    for (Expr& value : *values) {
      if (value.is_constant()) continue;
      if (!instance.twins.contains(value) && !add_twin(instance, value, values == &call.results)) return false;
      value = instance.twins.at(value);
    }
  }
  return true;
}

bool LoneKernel::add_twin(Instance& instance, const Expr& value, bool is_result) {
  const Shape shape = instance.run.at(value.shape());
  if (!is_static(shape)) return false;
  const Expr twin = instance.twins[value] = Expr::variable({value.dtype(), shape});
  std::vector<Expr>& ports = is_result ? code_.function.results : code_.function.params;
  // A contest cannot poison a GPU's memory. So a result is written over a made-up input, which shows an element that
  // is left out, and gives the gaps in a view the same values for every contestant.
  const bool overwrites = is_result && runs_on_gpu(call_, target_);
  const auto placed = placements_.find(value);
  if (placed == placements_.end() && !overwrites) {
    ports.push_back(twin);
    return true;
  }
  auto [base, view] = placed != placements_.end() ? placed->second : Placement{twin, {.strides = dense_strides(shape)}};
  view = {instance.run.at(view.offset), instance.run.at(view.strides)};
  if (!view.offset.is_static() || !is_static(view.strides)) return false;
  if (!base.is_constant()) {
    Dim end = view.offset + 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) end = end + max(0, (shape[axis] - 1) * view.strides[axis]);
    base = ports.emplace_back(Expr::variable({value.dtype(), {end}}));
    if (overwrites) code_.function.params.push_back(base);
  }
  code_.placements[twin] = {base, view};
  return true;
}

LibrarySpec LoneKernel::library(const Trace& trace) const {
  LibrarySpec spec{.versions = {{code_, target_}}};
  for (size_t i = 0; i < code_.function.params.size(); ++i) spec.inputs.push_back({fmt::format("in{}", i)});
  for (size_t i = 0; i < code_.function.results.size(); ++i) spec.outputs.push_back({fmt::format("out{}", i)});
  spec.lower = [this, trace](const Binding& call) {
    const Instance& instance = *std::ranges::find(
        instances_, call.results.front(), [&](const Instance& each) { return each.twins.at(call_.results.front()); });
    const Run& run = instance.run;
    Kernel kernel = lower(trace);
    for (KernelBuffer& buffer : kernel.buffers) {
      Expr& value = buffer.value;
      if (!value || value.is_constant()) continue;
      value = instance.twins.contains(value) ? instance.twins.at(value)
                                             : Expr::variable({value.dtype(), run.at(value.shape())});
    }
    kernel.scalars = run.at(kernel.scalars);
    kernel.flops = run.at(kernel.flops);
    for (Launch& launch : kernel.launches) launch.blocks = run.at(launch.blocks);
    return kernel;
  };
  return spec;
}

}  // namespace kiln::tune
