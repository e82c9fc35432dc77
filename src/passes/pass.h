#pragma once

#include <dmlc/registry.h>

#include <functional>
#include <string>
#include <vector>

#include "codegen/kernel.h"
#include "ir/expr.h"

namespace kiln {

/// A rewrite of the IR that keeps its meaning, so any one can be switched off.
struct Pass : dmlc::FunctionRegEntryBase<Pass, std::function<Function(const Function&, const Target&)>> {
  /// Passes run in rising order of this.
  int position = 0;

  static Pass& declare(const std::string& name, int position,
                       std::function<Function(const Function&, const Target&)> run);
  static std::vector<const Pass*> in_order();
};

/// The last step before code generation: wraps each call that no pass fused in a kernel of its own, and decides where
/// each value lives. With `use_views` off, every value is dense in storage of its own. For a target with a GPU, it
/// also adds the copies to and from that.
PlacedFunction place(const Function& function, bool use_views, const Target& target = {});

}  // namespace kiln

/// `KILN_PASS("fold-constants", 100, fold_constants).describe("...");`
#define KILN_PASS(name, position, run) KILN_REGISTRATION = ::kiln::Pass::declare(name, position, run)
