#pragma once
// Whether an accelerator takes a call.

#include <string>

#include "ir/expr.h"
#include "target/accel/device.h"

namespace kiln::topi {

struct Acceptance {
  /// Null if the call stays on the CPU.
  const accel::Recipe* recipe = nullptr;
  /// The constraint that it missed, with the numbers.
  std::string reason;
  /// Whether it is the kind of work that the accelerator is for, whatever became of it.
  bool is_eligible = false;
};

Acceptance accept(const Binding& call, const accel::Device& device);

/// The name under which a description lists the call's operator: an integer convolution is a "conv" too.
std::string_view described_name(const Binding& call);

}  // namespace kiln::topi
