#include "codegen/schedule_chooser.h"

namespace kiln {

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

Kernel ScheduleChooser::lower_by_default(const Binding& call, const Version& version) {
  Kernel kernel = lower_kernel(call, version.code.placements, version.target);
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
