#include "codegen/schedule_chooser.h"

#include <algorithm>

namespace kiln {
namespace {

/// A convolution's packed weights, if a second copy of them would matter.
const PackedWeights* large_filters(const Kernel& kernel) {
  constexpr size_t kFewestBytes = 128 << 10;
  const auto found = std::ranges::find_if(kernel.buffers, [](const KernelBuffer& buffer) {
    return !buffer.value && buffer.packed.size >= kFewestBytes && buffer.packed.source.rank() == 4;
  });
  return found == kernel.buffers.end() ? nullptr : &found->packed;
}

bool are_alike(const PackedWeights& a, const PackedWeights& b) {
  return a.format == b.format && a.bytes_read() == b.bytes_read();
}

/// The part of a trace that decides how weights are arranged.
Trace layout_of(const Trace& trace) {
  Trace layout{.algorithm = trace.algorithm, .knobs = trace.knobs, .is_approximate = true};
  std::erase_if(layout.knobs, [](const Knob& knob) { return knob.name != "size" && knob.name != "vectors"; });
  return layout;
}

}  // namespace

Kernel ScheduleChooser::lower(const Binding& call, const Version& version) {
  const auto lower_with = [&](const Trace* trace) {
    return lower_kernel(call, version.code.placements, version.target, trace);
  };
  if (spec_.lower) return spec_.lower(call);
  if (!spec_.schedules) return lower_by_default(call, version);
  const Key key{workload_of(call, version.code.placements, version.target), version.target.name()};
  const std::optional<ChosenSchedule> chosen = spec_.schedules(key.first, version.target);
  if (!chosen || dropped_.contains(key)) return lower_by_default(call, version);
  if (chosen->is_required) {
    Kernel kernel = lower_with(&chosen->trace);
    if (spec_.warn && !chosen->trace.algorithm.empty() && kernel.trace.algorithm != chosen->trace.algorithm) {
      spec_.warn(fmt::format("{} would be inaccurate with the weights of {}, which gets the default schedule",
                             chosen->trace.algorithm, describe(call.span)));
    }
    return kernel;
  }
  try {
    Kernel kernel = lower_with(&chosen->trace);
    kernel.compile = [this, key, span = call.span, compile = std::move(kernel.compile)] {
      try {
        return compile();
      } catch (const Error& fault) {
        const std::lock_guard lock(mutex_);
        drop(key, span, fault);
        has_failures_ = true;
        return KernelObject();
      }
    };
    return kernel;
  } catch (const Error& fault) {
    drop(key, call.span, fault);
    return lower_by_default(call, version);
  }
}

/// A detector runs one head on every level of a pyramid. The smaller levels take little time, so they read the filters
/// as the larger has arranged them, and not from copies that suit each best.
Kernel ScheduleChooser::lower_sharing_filters(const Binding& call, const Version& version) {
  Kernel kernel = lower_kernel(call, version.code.placements, version.target);
  const PackedWeights* filters = large_filters(kernel);
  if (filters == nullptr || !kernel.flops.is_static()) return kernel;
  Reader& largest = readers_[{&version, filters->source.bytes().view.data()}];
  if (kernel.flops.value() >= largest.flops) largest = {kernel.flops.value(), *filters, layout_of(kernel.trace)};
  if (are_alike(*filters, largest.filters) ||
      !std::ranges::count(algorithms_for(call, version.code.placements, version.target), largest.layout.algorithm))
    return kernel;
  Kernel follower = lower_kernel(call, version.code.placements, version.target, &largest.layout);
  const PackedWeights* shared = large_filters(follower);
  return shared != nullptr && are_alike(*shared, largest.filters) ? follower : kernel;
}

Kernel ScheduleChooser::lower_by_default(const Binding& call, const Version& version) {
  Kernel kernel = lower_sharing_filters(call, version);
  if (const auto refusal = refusals_.find(kernel.symbol); refusal != refusals_.end())
    kernel = lower_to_plain_loops(call, version.code.placements, version.target, refusal->second);
  if (spec_.warn && !kernel.warning.empty()) spec_.warn(kernel.warning);
  if (!kernel.is_automatic) return kernel;
  kernel.compile = [this, symbol = kernel.symbol, compile = std::move(kernel.compile)] {
    try {
      return compile();
    } catch (const InternalError& refusal) {
      const std::lock_guard lock(mutex_);
      refusals_.emplace(symbol, refusal.what());
      has_failures_ = true;
      return KernelObject();
    }
  };
  return kernel;
}

void ScheduleChooser::drop(const Key& key, const Span& span, const Error& fault) {
  dropped_.insert(key);
  if (!spec_.warn) return;
  spec_.warn(
      fmt::format("the tuned schedule of {} cannot be used, so it gets the default: {}", describe(span), fault.what()));
}

}  // namespace kiln
