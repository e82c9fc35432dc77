// A user's operator is a model of one call, so it becomes an ordinary library.

#include "api/dsl/operator.h"

#include <algorithm>
#include <set>

#include "api/dsl/schedule.h"
#include "driver/errors.h"
#include "passes/gpu/choose.h"
#include "passes/kernel_call.h"

namespace kiln {
namespace {

/// A call learns an open size from an axis that has just that size.
void check_sizes_given(const custom::Program& program, const dsl::Tensors& inputs) {
  std::vector<Dim> needed = dsl::symbols_of(program), given;
  for (const dsl::Tensor& input : inputs) {
    for (const Dim& size : input.node().type.shape) {
      given.push_back(size);
      std::ranges::copy(size.symbols(), std::back_inserter(needed));
    }
  }
  for (const Dim& symbol : needed) {
    if (std::ranges::count(given, symbol) > 0) continue;
    throw error("no input has an axis of size {}, so a call could not tell what it is", symbol)
        .help("give an input's axis that size by itself, and work out the other sizes from it");
  }
}

Binding kernel_of(const dsl::Schedule& schedule, const Target& target) {
  Binding kernel = make_kernel({module_of(schedule, placeholders_of(schedule)).main.bindings.back()});
  if (target.has_gpu() && !gpu_obstacle(kernel, target)) mark_for_gpu(kernel);
  return kernel;
}

}  // namespace

Module module_of(const dsl::Schedule& schedule, const dsl::Tensors& inputs) {
  const dsl::FlatCompute& flat = schedule.state().flat;
  Module module;
  Builder builder;
  std::map<const dsl::Tensor::Node*, Expr> parameters;
  std::set<std::string> names;
  for (const dsl::Tensor& input : inputs) {
    if (input.node().element) {
      throw error("{} is a compute, and cannot be an input", quote(input.name()))
          .help("list only placeholders: the outputs are those of the schedule");
    }
    if (!names.insert(input.name()).second) throw error("two inputs are named {}", quote(input.name()));
    parameters[&input.node()] = builder.parameter(input.node().type, input.name());
    module.inputs.push_back({.name = input.name()});
  }
  std::vector<Expr> operands;
  for (const dsl::Tensor& read : flat.inputs) {
    if (!parameters.contains(&read.node())) {
      throw error("the placeholder {} is read, and is not among the inputs", quote(read.name()));
    }
    operands.push_back(parameters.at(&read.node()));
  }
  check_sizes_given(flat.program, inputs);
  for (const dsl::Tensor& output : schedule.state().outputs) module.outputs.push_back({.name = output.name()});
  module.main = builder.finish(builder.call_multi("custom_scheduled", operands, attributes_of(schedule)));
  return module;
}

dsl::Tensors placeholders_of(const dsl::Schedule& schedule) {
  dsl::Tensors inputs = schedule.state().flat.inputs;
  std::ranges::sort(inputs, {}, &dsl::Tensor::name);
  return inputs;
}

Kernel lower_operator(const dsl::Schedule& schedule, const Target& target) try {
  return lower_kernel(kernel_of(schedule, target), {}, target);
} catch (...) {
  rethrow_as_kiln_error();
}

std::string dsl::show(const Schedule& schedule, const std::string& view, const std::string& target) try {
  static const std::map<std::string, KernelView> views = {{"loops", KernelView::kLoops},
                                                          {"compute", KernelView::kCompute},
                                                          {"llvm", KernelView::kLlvm},
                                                          {"assembly", KernelView::kAssembly}};
  if (!views.contains(view)) {
    throw error("there is no view {}", quote(view)).help("choose from loops, compute, llvm, assembly");
  }
  const Target parsed = Target::parse(target);
  return show_kernel(kernel_of(schedule, parsed), {}, parsed, nullptr, views.at(view));
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln
