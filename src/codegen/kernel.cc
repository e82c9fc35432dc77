#include "codegen/kernel.h"

#include <xxhash.h>

#include <algorithm>

#include "codegen/kernel_builder.h"
#include "codegen/kernel_object.h"
#include "ir/custom/program.h"
#include "ir/ops/custom.h"
#include "ir/ops/linear.h"
#include "schedule/apply.h"
#include "schedule/display.h"

namespace kiln {
namespace {

/// Part of every kernel's symbol. Raise it when the same pipeline and trace come to give other code.
constexpr int kCodeGeneratorRevision = 5;

struct ScheduledPipeline {
  explicit ScheduledPipeline(Trace wanted) : schedule(pipeline, std::move(wanted)) {}

  Pipeline pipeline;
  Schedule schedule;
};

Dim flops_of(const Binding& call) {
  if (is_custom(call)) return custom::flops(custom::parse_program(call.attrs.as<CustomAttrs>().compute));
  const Dim elements = volume(call.result().shape());
  if (call.is("matmul") || call.is("integer_matmul")) return 2 * elements * call.args[0].dim(-1);
  if (call.is("conv") || call.is("integer_conv")) {
    return 2 * elements * volume({call.args[1].shape().begin() + 1, call.args[1].shape().end()});
  }
  if (call.is("pool")) return elements * volume(to_shape(call.attrs.as<PoolAttrs>().window));
  if (call.op->fusion_class == Fusion::kAnchor) return volume(call.args[0].shape());
  return call.op->fusion_class == Fusion::kElementwise && !call.is("copy") ? elements : Dim(0);
}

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
    throw error_at(source, source.name_columns.empty() ? 0 : source.name_columns.front(),
                   fmt::format("this kernel has no algorithm {}", quote(wanted.algorithm)))
        .help(fmt::format("choose from {}", fmt::join(algorithms_for(call, placements, target), ", ")));
  }
  reporting_halide_errors(call.span, [&] { schedule.finish(); });
  return {.algorithm = algorithm, .knobs = schedule.knobs(), .steps = schedule.steps()};
}

KernelBitcode bitcode_of(const ScheduledPipeline& code, const Target& target, const Span& span) {
  return reporting_halide_errors(span, [&] {
    try {
      return emit_bitcode(code.pipeline, code.schedule, target);
    } catch (const Halide::Error& refusal) {
      if (!code.schedule.wanted().steps || code.schedule.steps().empty()) throw;
      throw step_error(step_to_blame(code.schedule.steps(), refusal.what()), "no code can be made for this schedule").note(refusal.what());
    }
  });
}

}  // namespace

Names algorithms_for(const Binding& call, const Placements& placements, const Target& target) {
  Names names;
  for (const Binding& inner : call.bodies.at(0)->bindings) {
    for (const topi::Variant* variant : topi::Variant::candidates(inner)) {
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

  const std::string identity =
      fmt::format("{} halide {}.{} {}\n{}{}", kCodeGeneratorRevision, HALIDE_VERSION_MAJOR, HALIDE_VERSION_MINOR,
                  target.name(), code->pipeline.text(), to_string(Trace{.steps = trace.steps})) +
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
  finish_schedule(code.schedule, reporting_halide_errors(call.span, [&] { return builder.build(); }), call, placements, target);
  if (view == KernelView::kCompute) return compute_text(code.pipeline);
  if (view == KernelView::kLoops) return loop_nest_text(code.pipeline, code.schedule.steps());
  return assemble_kernel(bitcode_of(code, target, call.span), "kernel", target, view).bytes;
}

}  // namespace kiln
