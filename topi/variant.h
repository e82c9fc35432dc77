#pragma once

#include <dmlc/registry.h>

#include <functional>
#include <string>

#include "ir/op.h"
#include "schedule/schedule.h"
#include "target/target.h"
#include "topi/panel_layout.h"

namespace kiln::topi {

/// A kernel as a variant sees it: one heavy call, and the elementwise calls fused after it.
class FusedCall {
 public:
  virtual ~FusedCall() = default;

  [[nodiscard]] virtual const Binding& head() const = 0;
  [[nodiscard]] virtual const Target& target() const = 0;
  [[nodiscard]] virtual bool is_on_gpu() const = 0;
  virtual Pipeline& pipeline() = 0;
  virtual Schedule& schedule() = 0;
  /// Whether a trace asks for the variant by name. It must then take any call that it can, however slow it expects to
  /// be.
  bool is_named_by_trace() { return !schedule().wanted().algorithm.empty(); }

  virtual Tensor operand(int index) = 0;
  [[nodiscard]] virtual Shape operand_strides(int index) const = 0;
  /// Rearranges a constant float32 operand at compile time. `format` names the arrangement, and `pack` fills all of it.
  using Pack = std::function<void(const float* source, float* packed)>;
  virtual Tensor packed_operand(int index, const std::string& format, const Ints& shape, Pack pack) = 0;
  /// The same for any types. `format` must tell apart all that `write` depends on, but for the operand's own bytes.
  virtual Tensor packed_bytes(int index, const std::string& format, const TensorType& type,
                              std::function<void(std::byte* packed)> write) = 0;
  /// `write` fills `layout.stored`, and `type` is that of what the kernel reads.
  virtual Tensor packed_panels(int index, const PanelLayout& layout, const TensorType& type,
                               std::function<void(std::byte* packed)> write) = 0;

  /// Whether the result's axes [first, last] are evenly spaced in every buffer that the epilogue touches, so that they
  /// can be addressed as one (see merged_position).
  [[nodiscard]] virtual bool axes_merge(int first, int last) const = 0;
  /// The kernel's result at `at`, given the head's.
  virtual Value epilogue(const Value& head_value, const Indices& at) = 0;
  /// Defines the stage "out", as Pipeline::tiled_output does. The value of `write` is the head's. A second call defines
  /// "out_2", another path to the same result: for any sizes, the domain of one of the two must be empty.
  virtual void tiled_output(const Axes& domain, const std::function<Write(const Indices&)>& write) = 0;
};

/// The position in `shape` of the element with the row-major number `flat`. Where the axes are known to merge, it all
/// goes into one index, which then overruns its axis to the right address, and no division is needed.
Indices merged_position(Pipeline& pipeline, const Shape& shape, const Value& flat, bool axes_merge);
/// Whether a buffer's axes [first, last] are evenly spaced.
bool evenly_spaced(const Shape& shape, const Shape& strides, int first, int last);

/// Stages and a schedule for one operator that are faster than its reference compute, for the calls that they suit.
/// The function either defines the whole kernel, or touches nothing (no knob either) and gives false.
struct Variant : dmlc::FunctionRegEntryBase<Variant, std::function<bool(FusedCall&)>> {
  std::string op;
  /// An operator's variants are tried in rising order of this.
  int position = 0;
  bool is_for_float32_alone = true;
  bool is_for_gpu = false;

  /// Offers the variant calls with results of any type.
  Variant& of_any_type() {
    is_for_float32_alone = false;
    return *this;
  }

  /// Offers it the calls that run on a GPU, and no others.
  Variant& on_gpu() {
    is_for_gpu = true;
    return *this;
  }

  static Variant& declare(const std::string& op, const std::string& name, int position,
                          std::function<bool(FusedCall&)> build);
  /// Those that may take the call, in order.
  static std::vector<const Variant*> candidates(const Binding& call, bool is_on_gpu);
  /// The one that took the call, or null. If the schedule wants an algorithm, no other is tried.
  static const Variant* apply(FusedCall& call);
};

}  // namespace kiln::topi

#define KILN_VARIANT(op, name, position, build) \
  KILN_REGISTRATION = ::kiln::topi::Variant::declare(op, name, position, build)
