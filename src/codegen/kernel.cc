#include "codegen/kernel.h"

#include <xxhash.h>

#include <algorithm>

#include "codegen/accel/tensorize.h"
#include "codegen/flops.h"
#include "codegen/kernel_builder.h"
#include "codegen/kernel_object.h"
#include "ir/ops/offload.h"
#include "schedule/apply.h"
#include "schedule/display.h"
#include "topi/accel/offload.h"

namespace kiln {
namespace {

/// Part of every kernel's symbol. Raise it when the same pipeline and trace come to give other code.
constexpr int kCodeGeneratorRevision = 5;

struct ScheduledPipeline {
  explicit ScheduledPipeline(Trace wanted) : schedule(pipeline, std::move(wanted)) {}

  Pipeline pipeline;
  Schedule schedule;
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

Trace finish_schedule(Schedule& schedule, const std::string& variant, const Binding& call, const Placements& placements,
                      const Target& target) {
  const std::string algorithm = variant.empty() ? std::string(kReferenceAlgorithm) : variant;
  if (const Trace& wanted = schedule.wanted(); !wanted.algorithm.empty() && wanted.algorithm != algorithm) {
    const SourceLine& source = wanted.algorithm_source;
    throw error_at(source, source.name_column(),
                   fmt::format("this kernel has no algorithm {}", quote(wanted.algorithm)))
        .help(fmt::format("choose from {}", fmt::join(algorithms_for(call, placements, target), ", ")));
  }
  reporting_halide_errors(call.span, [&] { schedule.finish(); });
  const OffloadAttrs* offload = offload_of(call);
  accel::check_steps(schedule, target, offload != nullptr ? offload->intrinsic : "");
  return {.algorithm = algorithm, .knobs = schedule.knobs(), .steps = schedule.steps()};
}

KernelBitcode bitcode_of(const ScheduledPipeline& code, const Target& target, const Span& span) {
  return reporting_halide_errors(span, [&] {
    try {
      return emit_bitcode(code.pipeline, code.schedule, target);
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
  if (offload_of(call) != nullptr) return {topi::kAcceleratorAlgorithm};
  Names names;
  for (const Binding& inner : call.bodies.at(0)->bindings) {
    for (const topi::Variant* variant : topi::Variant::candidates(inner, runs_on_gpu(call, target))) {
      ScheduledPipeline code({.algorithm = variant->name});
      KernelBuilder builder(call, placements, target, code.pipeline, code.schedule);
      if (!reporting_halide_errors(call.span, [&] { return builder.build(); }).empty()) names.push_back(variant->name);
    }
  }
  names.emplace_back(kReferenceAlgorithm);
  return names;
}

Kernel lower_kernel(const Binding& call, const Placements& placements, const Target& target, const Trace* wanted) {
  const auto code = std::make_shared<ScheduledPipeline>(wanted != nullptr ? *wanted : Trace());
  KernelBuilder builder(call, placements, target, code->pipeline, code->schedule);
  const std::string variant = reporting_halide_errors(call.span, [&] { return builder.build(); });
  const Trace trace = finish_schedule(code->schedule, variant, call, placements, target);

  // The other kernels of a model are the same code with an accelerator as without.
  Target cpu = target;
  cpu.accelerator.clear();
  const std::string identity =
      accel::device_identity(code->schedule, target) +
      fmt::format("{} halide {}.{} {}\n{}{}", kCodeGeneratorRevision, HALIDE_VERSION_MAJOR, HALIDE_VERSION_MINOR,
                  cpu.name(), code->pipeline.text(), to_string(Trace{.steps = trace.steps})) +
      std::to_string(code->pipeline.scalars().size());
  const XXH128_hash_t hash = XXH3_128bits(identity.data(), identity.size());
  Kernel kernel{.symbol = fmt::format("kiln_kernel_{:016x}{:016x}", hash.high64, hash.low64),
                .name = name_of(*call.bodies[0], variant),
                .buffers = builder.buffers(),
                .trace = trace};
  for (const auto& scalar : code->pipeline.scalars()) kernel.scalars.push_back(scalar.first);
  for (const Binding& inner : call.bodies[0]->bindings) kernel.flops = kernel.flops + flops_of(inner);
  kernel.compile = [code, target, symbol = kernel.symbol, span = call.span] {
    return assemble_kernel(bitcode_of(*code, target, span), symbol, target);
  };
  return kernel;
}

std::string show_kernel(const Binding& call, const Placements& placements, const Target& target, const Trace* wanted,
                        KernelView view) {
  ScheduledPipeline code(wanted != nullptr ? *wanted : Trace());
  KernelBuilder builder(call, placements, target, code.pipeline, code.schedule);
  finish_schedule(code.schedule, reporting_halide_errors(call.span, [&] { return builder.build(); }), call, placements,
                  target);
  if (view == KernelView::kCompute) return compute_text(code.pipeline);
  if (view == KernelView::kLoops) return loop_nest_text(code.pipeline, code.schedule.steps());
  return assemble_kernel(bitcode_of(code, target, call.span), "kernel", target, view).bytes;
}

}  // namespace kiln
