#pragma once

#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "codegen/host/appends.h"
#include "codegen/host/frame.h"
#include "codegen/host/gpu_code.h"
#include "codegen/host/plan.h"
#include "codegen/link/derived_weights.h"

namespace kiln::host {

/// What the functions of one version share while they are written.
struct Program {
  Emitter& emitter;
  PerSpace<Weights>& weights;
  DerivedWeights& derived_weights;
  GpuCode& gpu_code;
  const Placements& placements;
  const std::unordered_set<Expr>& on_gpu;
  Frame frame{emitter};

  /// The slots that hold the addresses in one space.
  struct Memory {
    Slot arena = runtime::kZeroSlot, weights = runtime::kZeroSlot;
    /// The first of those of the arena's regions.
    Slot regions = runtime::kZeroSlot;
  };
  PerSpace<Memory> memory{.host = {frame.reserve(), frame.reserve()}};
  Slot derived_address = frame.reserve();
  /// The indices of those whose weights the version reads.
  std::set<int64_t> derivations;

  struct ProfiledStep {
    std::string name;
    const Span* span;
  };
  std::vector<ProfiledStep> steps;
  bool allocates = false;
};

/// Consecutive slots that hold a tensor's address and then its sizes.
struct TensorSlots {
  Slot address;

  [[nodiscard]] Slot size(int axis) const { return address + 1 + axis; }
};

/// Writes the code of one FunctionPlan where the Emitter stands.
class FunctionWriter {
 public:
  /// The function's part of each arena starts at `arena_offset`.
  FunctionWriter(Program& program, const FunctionPlan& plan, PerSpace<int64_t> arena_offset)
      : program_(program), plan_(plan), arena_offset_(arena_offset) {}

  void write_guards(const std::vector<const Binding*>& guards);
  /// Runs the steps and fills the caller's output buffers. The parameters' symbols are defined, and the guards on entry
  /// checked, already.
  void write_main(const std::vector<SlotSum>& params);

 private:
  // Steps and storage, in function_writer.cc.
  void write_steps(const std::vector<SlotSum>& params);
  void write_kernel(const Step& step);
  void write_read_dims(const Binding& call);
  void write_runtime_op(const Binding& call);
  /// Runs the kernels that have been gathered into a table so far.
  void flush();
  runtime::StepCost add_profiled_step(std::string name, const Binding& call, const Dim& flops, const Dim& bytes);
  /// A constant is read in the space of `reader`.
  SlotSum address(const Expr& value, Space reader = Space::kHost);
  SlotSum base_address(const Expr& base, Space space);
  /// For a constant or PackedWeights.
  template <typename Source>
  SlotSum weights_address(const Source& weights, Space space);
  void start_storage(const Expr& base, const Span& span);
  void end_storage(const std::vector<Expr>& bases);
  Value output_buffer(int64_t index);
  Value allocate(Value bytes, Space space = Space::kHost);
  void release(Value block, Space space = Space::kHost);
  /// Within the space of `source`.
  void copy(Value destination, const Expr& source);
  std::vector<TensorSlots> reserve_slots(const std::vector<Expr>& tensors);
  /// Makes `values` the tensors that `slots` hold.
  void accept(const std::vector<Expr>& values, const std::vector<TensorSlots>& slots, const Span& span);

  // In gpu_steps.cc.
  void gather_gpu_kernel(const Kernel& kernel, const runtime::KernelStep& common, Value arguments);
  void write_transfer(const Binding& call);

  // `if` and `loop`, in control_flow.cc.
  struct Loop;
  void write_if(const Step& step);
  void write_loop(const Step& step);
  void write_trip(const Loop& loop, Value body);
  void stack_scanned(const Loop& loop, size_t index);
  /// A procedure that runs a body on `params` and leaves blocks that its caller then owns in `results`.
  Value body_procedure(const Step& step, const FunctionPlan& body, const std::vector<TensorSlots>& params,
                       const std::vector<TensorSlots>& results, const Loop* loop = nullptr);
  void store_tensor(TensorSlots slots, const Expr& value, Space reader);
  void store_sizes(TensorSlots slots, const Shape& shape);

  Program& program_;
  Emitter& emitter_ = program_.emitter;
  Frame& frame_ = program_.frame;
  const FunctionPlan& plan_;
  PerSpace<int64_t> arena_offset_;
  /// Of the parameters, and of the bases outside the arena.
  std::unordered_map<Expr, SlotSum> addresses_;
  /// In a loop's body. `earlier_trips` is 0 while the parameters are borrowed from outside the loop.
  std::vector<Append> appends_;
  Slot earlier_trips_ = runtime::kZeroSlot;
  /// At most one of these has rows.
  std::vector<Record<runtime::KernelStep>> gathered_;
  std::vector<Record<runtime::GpuStep>> gathered_for_gpu_;
};

}  // namespace kiln::host
