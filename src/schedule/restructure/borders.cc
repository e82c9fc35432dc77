// Halide peels a loop's borders only where an expression says which side of a test is the usual one. A template says so
// itself. For any other compute, that is the side that is not clamped.
#include "schedule/restructure.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

class BorderMarker {
 public:
  explicit BorderMarker(std::string axis) : axis_(std::move(axis)) {}

  Value mark(const Value& value) {
    return replaced(value, [&](const Value& part) {
      if (const auto* min = part.as<hi::Min>()) return clamp<hi::Min>(min->a, min->b);
      if (const auto* max = part.as<hi::Max>()) return clamp<hi::Max>(max->a, max->b);
      return Value();
    });
  }

 private:
  bool is_index(const Value& value) {
    const Dependencies::Facts& facts = dependencies_(value);
    return !value.type().is_float() && facts.reads.empty() && facts.loops.contains(axis_);
  }

  template <typename Bound>
  Value clamp(const Value& a, const Value& b) {
    if (is_index(a) && !dependencies_(b).loops.contains(axis_)) return Bound::make(Halide::likely(mark(a)), b);
    if (is_index(b) && !dependencies_(a).loops.contains(axis_)) return Bound::make(a, Halide::likely(mark(b)));
    return {};
  }

  std::string axis_;
  Dependencies dependencies_;
};

}  // namespace

bool lacks_marks(const StageDefinition& stage) {
  return !stage.update && !hi::has_likely_tag(stage.initial, hi::Scope<>::empty_scope());
}

void mark_borders(Stages& stages, const Step& step, const std::string& axis) {
  StageDefinition& stage = stages.stage_of(step);
  if (lacks_marks(stage)) body_of(stage) = BorderMarker(axis).mark(body_of(stage));
}

}  // namespace kiln
