#pragma once

#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "codegen/host/emitter.h"
#include "ir/expr.h"

namespace kiln::host {

/// The variables of one version's host program: hands out slots, evaluates Dims into them, and checks them.
///
/// Code is emitted where the Emitter stands, and what it computes is reused until its Scope ends. So nothing here may
/// be called inside `Emitter::branch` or `repeat`, except through a Scope.
class Frame {
 public:
  /// Forgets, when it ends, the symbols and values that were computed while it lasted.
  class Scope {
   public:
    explicit Scope(Frame& frame) : frame_(frame) { frame_.scopes_.emplace_back(); }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope() { frame_.scopes_.pop_back(); }

   private:
    Frame& frame_;
  };

  explicit Frame(Emitter& emitter) : emitter_(emitter), scopes_(1) {}

  /// The first of `count` new slots.
  Slot reserve(size_t count = 1);
  /// A new slot that holds `value`.
  Slot keep(Value value);
  /// The first of `count` slots that hold nothing from one call of the runtime to the next.
  Slot scratch(size_t count);
  [[nodiscard]] int64_t bytes() const { return next_ * static_cast<int64_t>(sizeof(int64_t)); }

  SlotSum slot_sum(const Dim& dim);
  std::vector<SlotSum> slot_sums(const std::vector<Dim>& dims);
  Value value(const Dim& dim) { return emitter_.load(slot_sum(dim)); }
  /// Whether every symbol in `dims` is defined.
  [[nodiscard]] bool knows(const std::vector<Dim>& dims) const;

  /// A value that a Dim is found to have. Its slot must not change while the present Scope lasts.
  struct Observation {
    Dim dim;
    Slot slot;
  };
  /// Defines the bare symbols that are not yet defined, and checks that every other Dim agrees.
  void bind(const std::vector<Observation>& observations, const Span& span);

  /// Stops the run unless `condition` is not 0. See kiln_rt_fail.
  void check(Value condition, const std::string& message, const std::vector<SlotSum>& numbers,
             const std::string& trailer);
  /// Stops the run unless a tensor can have this shape.
  void check_shape(const Shape& shape, const Span& span);

 private:
  struct Known {
    std::unordered_map<Dim, Slot> values;
    std::unordered_map<std::string, Slot> symbols;
    std::unordered_set<Dim> extents;
  };

  /// kZeroSlot if it has not been computed.
  [[nodiscard]] Slot find(const Dim& dim) const;
  [[nodiscard]] SlotSum computed(const Dim& dim) const;
  Value compute(const Dim& dim, const std::vector<Dim>& operands);
  Value compute_wide_sum(const std::vector<Dim>& operands);
  void define(const Dim& symbol, Slot slot, const Span& span);

  Emitter& emitter_;
  std::vector<Known> scopes_;
  Slot next_ = runtime::kFirstFreeSlot;
  Slot scratch_ = runtime::kZeroSlot;
  size_t scratch_size_ = 0;
};

/// The lines of a run-time error that follow its message, as kiln::Error writes them.
std::string error_trailer(const Span& span, const std::string& help = {});

}  // namespace kiln::host
