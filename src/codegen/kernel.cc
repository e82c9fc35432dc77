#include "codegen/kernel.h"

#include <xxhash.h>

#include <algorithm>

#include "codegen/accel/tensorize.h"
#include "codegen/armv7/products.h"
#include "codegen/compute_text.h"
#include "codegen/flops.h"
#include "codegen/gpu/kernel.h"
#include "codegen/kernel_builder.h"
#include "codegen/kernel_object.h"
#include "ir/ops/offload.h"
#include "schedule/apply.h"
#include "schedule/display.h"
#include "schedule/launch.h"
#include "topi/accel/offload.h"

namespace kiln {
namespace {

/// The checker's answer to the automatic scheduler, where the user asked for nothing.
struct RefusedSchedule : InternalError {
  using InternalError::InternalError;
};

struct ScheduledPipeline {
  explicit ScheduledPipeline(Trace wanted) : schedule(pipeline, std::move(wanted)) {}

  Pipeline pipeline;
  Schedule schedule;
  /// `schedule_kernel` sets the members from here on. The variant's name is empty for the reference compute.
  std::string variant;
  std::vector<KernelBuffer> buffers;
  Trace trace;
  std::optional<gpu::ScheduledKernel> on_gpu;
  bool sums_flush = false;
};

std::string name_of(const Function& body, const std::string& variant) {
  constexpr size_t kMostNamed = 5;
  std::vector<std::string_view> ops;
  for (const Binding& call : body.bindings) {
    if (ops.size() < kMostNamed) ops.emplace_back(call.op->name);
  }
  return fmt::format("{}{}{}", fmt::join(ops, "_"), variant.empty() ? "" : ".", variant);
}

/// Halide's errors are not std::exceptions, and are never the user's fault.
template <typename Action>
auto reporting_halide_errors(const Span& span, const Action& action) {
  try {
    return action();
  } catch (const Halide::Error& failure) {
    throw InternalError(fmt::format("Halide refused the kernel of {}: {}", describe(span), failure.what()));
  }
}

void check_algorithm(const ScheduledPipeline& code, const Binding& call, const Placements& placements,
                     const Target& target) {
  const Trace& wanted = code.schedule.wanted();
  if (wanted.algorithm.empty() || wanted.algorithm == code.trace.algorithm) return;
  throw error_at(wanted.algorithm_source, wanted.algorithm_source.name_column(),
                 fmt::format("this kernel has no algorithm {}", quote(wanted.algorithm)))
      .help(fmt::format("choose from {}", fmt::join(algorithms_for(call, placements, target), ", ")));
}

std::shared_ptr<ScheduledPipeline> schedule_kernel(const Binding& call, const Placements& placements,
                                                   const Target& target, const Trace* wanted) {
  auto code = std::make_shared<ScheduledPipeline>(wanted != nullptr ? *wanted : Trace());
  KernelBuilder builder(call, placements, target, code->pipeline, code->schedule);
  try {
    code->variant = reporting_halide_errors(call.span, [&] { return builder.build(); });
    code->trace.algorithm = code->variant.empty() ? std::string(kReferenceAlgorithm) : code->variant;
    check_algorithm(*code, call, placements, target);
    reporting_halide_errors(call.span, [&] { code->schedule.finish(); });
  } catch (const Error& refusal) {
    if (!code->schedule.automatic().steps || (wanted != nullptr && !to_string(*wanted).empty())) throw;
    throw RefusedSchedule(refusal.what());
  }
  code->buffers = builder.buffers();
  code->sums_flush = target.isa == &kArmV7 && sums_products(*call.bodies[0], code->pipeline);
  code->trace.remarks = code->schedule.automatic().remarks;
  code->trace.knobs = code->schedule.knobs();
  code->trace.steps = code->schedule.steps();
  if (builder.is_on_gpu()) {
    code->on_gpu.emplace(code->pipeline, code->schedule.steps(), code->buffers, placements, target);
  } else {
    refuse_gpu_steps(code->schedule.steps(), target);
    const OffloadAttrs* offload = offload_of(call);
    accel::check_steps(code->schedule, target, offload != nullptr ? offload->intrinsic : "");
  }
  return code;
}

/// Everything that the kernel's code depends on, but for the compiler itself, which the cache adds.
std::string identity_of(ScheduledPipeline& code, const Target& target) {
  // The other kernels of a model are the same code with an accelerator or a GPU as without.
  const std::string machine = code.on_gpu ? code.on_gpu->identity() : target.host().name();
  const std::string device = code.on_gpu ? "" : accel::device_identity(code.schedule, target);
  const std::string definitions = code.pipeline.text();
  return fmt::format("{}{}{}\n{}{}{}", device, machine, code.sums_flush ? " flushing" : "", definitions,
                     to_string(Trace{.steps = code.trace.steps}), code.pipeline.scalars().size());
}

/// Compiles a kernel. With `view`, the result's bytes are that view's text instead of object code.
KernelObject generate(const ScheduledPipeline& code, const std::string& symbol, const Target& target, const Span& span,
                      std::optional<KernelView> view = {}) {
  return reporting_halide_errors(span, [&]() -> KernelObject {
    try {
      if (code.on_gpu) return {.bytes = code.on_gpu->source(symbol, view == KernelView::kLlvm)};
      KernelBitcode bitcode = emit_bitcode(code.pipeline, code.schedule, target);
      bitcode.sums_flush = code.sums_flush;
      return assemble_kernel(bitcode, symbol, target, view);
    } catch (const Halide::Error& refusal) {
      if (!code.schedule.wanted().steps || code.schedule.steps().empty()) throw;
      throw step_error(step_to_blame(code.schedule.steps(), refusal.what()), "no code can be made for this schedule")
          .note(refusal.what());
    } catch (Error& fault) {
      if (span.empty()) throw;
      throw std::move(fault).note("this is the kernel of " + describe(span));
    }
  });
}

}  // namespace

bool runs_on_gpu(const Binding& call, const Target& target) { return target.has_gpu() && offload_of(call) != nullptr; }

Names algorithms_for(const Binding& call, const Placements& placements, const Target& target) {
  if (offload_of(call) != nullptr && !target.has_gpu()) return {topi::kAcceleratorAlgorithm};
  Names names;
  for (const Binding& inner : call.bodies.at(0)->bindings) {
    for (const topi::Variant* variant : topi::Variant::candidates(inner, runs_on_gpu(call, target))) {
      // With steps given, a variant that declines does not start the automatic scheduler.
      ScheduledPipeline code({.algorithm = variant->name, .steps = std::vector<Step>()});
      KernelBuilder builder(call, placements, target, code.pipeline, code.schedule);
      if (!reporting_halide_errors(call.span, [&] { return builder.build(); }).empty()) names.push_back(variant->name);
    }
  }
  names.emplace_back(kReferenceAlgorithm);
  return names;
}

Kernel lower_kernel(const Binding& call, const Placements& placements, const Target& target, const Trace* wanted) try {
  const auto code = schedule_kernel(call, placements, target, wanted);
  const std::string identity = identity_of(*code, target);
  const XXH128_hash_t hash = XXH3_128bits(identity.data(), identity.size());
  const std::string name = name_of(*call.bodies[0], code->variant);
  // A GPU's profilers show the symbol.
  std::string stem = code->on_gpu ? name : "kiln_kernel";
  std::ranges::replace(stem, '.', '_');
  Kernel kernel{.symbol = fmt::format("{}_{:016x}{:016x}", stem, hash.high64, hash.low64),
                .name = name,
                .buffers = std::move(code->buffers),
                .trace = code->trace,
                .is_automatic = code->schedule.automatic().steps.has_value()};
  if (code->on_gpu) code->on_gpu->describe(kernel);
  for (const auto& scalar : code->pipeline.scalars()) kernel.scalars.push_back(scalar.first);
  for (const Binding& inner : call.bodies[0]->bindings) kernel.flops = kernel.flops + flops_of(inner);
  kernel.compile = [code, target, symbol = kernel.symbol, span = call.span] {
    return generate(*code, symbol, target, span);
  };
  return kernel;
} catch (const RefusedSchedule& refusal) {
  return lower_to_plain_loops(call, placements, target, refusal.what());
}

Kernel lower_to_plain_loops(const Binding& call, const Placements& placements, const Target& target,
                            const std::string& refusal) {
  const Trace plain{.algorithm = std::string(kReferenceAlgorithm), .steps = std::vector<Step>()};
  Kernel kernel = lower_kernel(call, placements, target, &plain);
  kernel.warning = fmt::format("no rule schedules the kernel of {}, so it runs as plain loops\n  note: {}",
                               describe(call.span), refusal);
  return kernel;
}

std::string show_kernel(const Binding& call, const Placements& placements, const Target& target, const Trace* wanted,
                        KernelView view) {
  const auto code = schedule_kernel(call, placements, target, wanted);
  if (view == KernelView::kCompute) {
    Names names;
    for (const KernelBuffer& buffer : std::span(code->buffers).first(code->pipeline.inputs().size()))
      names.push_back(buffer.value ? buffer.value.name() : "");
    return compute_text(code->pipeline, names);
  }
  if (view == KernelView::kLoops) return loop_nest_text(code->pipeline, code->schedule.steps());
  return generate(*code, "kernel", target, call.span, view).bytes;
}

}  // namespace kiln
