#pragma once
// Decides what a run does in which order, and where each value lives.

#include <cstdint>
#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "codegen/kernel.h"
#include "ir/space.h"

namespace kiln::host {

/// The memory of a base: a binding's result that has no Placement.
struct Storage {
  enum class Kind : uint8_t {
    kStatic,    ///< At offset `index` in the function's part of the arena.
    kRegion,    ///< In region `index` of the arena, which is sized from the input shapes.
    kHeap,      ///< A block that the host program allocates when it is first used.
    kReturned,  ///< A block that its step allocates: the result of a body, or one whose size depends on data.
    kOutput,    ///< The caller's buffer for output `index`.
  };
  Kind kind = Kind::kStatic;
  int64_t index = 0;
  /// Each has an arena and blocks of its own.
  Space space = Space::kHost;
};

/// A function's part of an arena.
struct ArenaPlan {
  int64_t static_bytes = 0;
  /// As DynamicArena::regions. A body has none.
  std::vector<std::vector<Dim>> regions;
};

struct FunctionPlan;

/// A binding that takes work.
struct Step {
  const Binding* call = nullptr;
  std::optional<Kernel> kernel;
  std::vector<FunctionPlan> bodies;
  /// Where the bodies' part of each arena starts in that of this function.
  PerSpace<int64_t> body_offset;
  /// The bases whose storage starts before this step, and those whose storage ends after it.
  std::vector<Expr> starting, ending;
  /// The guards whose last symbol this step defines.
  std::vector<const Binding*> guards;
};

struct FunctionPlan {
  const Function* function = nullptr;
  /// The guards that can be checked on entry.
  std::vector<const Binding*> guards;
  std::vector<Step> steps;
  std::unordered_map<Expr, Storage> storage;
  /// For each result, whether it has to be copied out. If not, its base is the output buffer, or in a body a block that
  /// passes to the caller.
  std::vector<bool> copied;
  /// The bases whose storage ends once the results are copied.
  std::vector<Expr> ending;
  PerSpace<ArenaPlan> arenas;
};

/// `lower` is called for each kernel that may have work to do, in order. The plan points into `code`.
FunctionPlan plan_function(const PlacedFunction& code, const std::function<Kernel(const Binding&)>& lower);

const Expr& base_of(const Expr& value, const Placements& placements);
Dim bytes_of(const Expr& value);

}  // namespace kiln::host
