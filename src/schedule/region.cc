#include "schedule/region.h"

#include <algorithm>

#include "schedule/expression.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

std::vector<Value> expressions_of(const StageDefinition& stage, bool initial) {
  std::vector<Value> all{stage.initial};
  if (!initial && stage.update) {
    all = stage.update->at;
    all.insert(all.end(), {stage.update->value, stage.update->condition});
  }
  std::erase_if(all, [](const Value& value) { return !value.defined(); });
  return all;
}

class CallFinder : public hi::IRGraphVisitor {
 public:
  explicit CallFinder(std::string name) : name_(std::move(name)) {}

  bool found = false;

 private:
  using IRGraphVisitor::visit;
  void visit(const hi::Call* call) override {
    found |= call->call_type == hi::Call::Halide && call->name == name_;
    IRGraphVisitor::visit(call);
  }

  std::string name_;
};

/// Follows the reads back from the iteration's stage, as Halide's bounds inference will.
class Regions {
 public:
  Regions(Pipeline& pipeline, const Iteration& iteration) : pipeline_(pipeline), iteration_(iteration) {}

  /// Innermost axis first.
  const hi::Box& of(const StageDefinition& source) {
    if (const auto known = boxes_.find(&source); known != boxes_.end()) return known->second;
    hi::Box box;
    for (const StageDefinition* reader : readers_of(pipeline_, source)) {
      const hi::Scope<hi::Interval> scope = reader == iteration_.stage ? iteration_scope() : scope_of(*reader);
      for (const bool initial : {true, false}) {
        for (const Value& value : expressions_of(*reader, initial)) {
          hi::merge_boxes(box, hi::box_required(value, source.name, scope));
        }
      }
    }
    for (hi::Interval& range : box.bounds) {
      if (range.is_bounded()) range = {hi::simplify(range.min), hi::simplify(range.max)};
      // Halide knows a single point by its two ends being one object.
      if (range.is_bounded() && hi::equal(range.min, range.max)) range.max = range.min;
    }
    return boxes_[&source] = box;
  }

 private:
  hi::Interval whole(const Axis& axis) {
    return axis.extent.is(1) ? hi::Interval::single_point(0) : hi::Interval(0, pipeline_.index(axis.extent) - 1);
  }

  hi::Scope<hi::Interval> iteration_scope() {
    hi::Scope<hi::Interval> scope;
    for (const Axes* axes : {&iteration_.stage->axes, &iteration_.stage->domain}) {
      for (const Axis& axis : *axes) {
        const auto span = iteration_.spans.find(axis.name);
        const Value first = hi::Variable::make(Halide::Int(32), "first." + axis.name);
        if (span == iteration_.spans.end() || span->second >= axis.extent.value_or(Dim::kMaxExtent)) {
          scope.push(axis.name, whole(axis));
        } else {
          scope.push(axis.name, {first, span->second == 1 ? first : first + static_cast<int>(span->second - 1)});
        }
      }
    }
    return scope;
  }

  hi::Scope<hi::Interval> scope_of(const StageDefinition& stage) {
    const hi::Box& box = of(stage);
    hi::Scope<hi::Interval> scope;
    const size_t first_whole = box.empty() ? 0 : iteration_.first_whole_axis(stage);
    for (size_t i = 0; i < stage.axes.size(); ++i) {
      scope.push(stage.axes[i].name, i < first_whole ? box[box.size() - 1 - i] : whole(stage.axes[i]));
    }
    for (const Axis& axis : stage.domain) scope.push(axis.name, whole(axis));
    return scope;
  }

  Pipeline& pipeline_;
  const Iteration& iteration_;
  std::map<const StageDefinition*, hi::Box> boxes_;
};

/// At least how far an index ranges, as Halide will see it.
int64_t least_span(const Value& index, const StageDefinition& reader, const std::map<std::string, int64_t>& spans) {
  const Affine form = Affine::of(index);
  int64_t span = 1;
  if (!form.irregular.empty()) return span;
  hi::Scope<hi::Interval> whole_loops;
  for (const Axes* axes : {&reader.axes, &reader.domain}) {
    for (const Axis& axis : *axes) {
      const int64_t own = spans.contains(axis.name) ? spans.at(axis.name) : 1;
      if (form.factors.contains(axis.name) && !form.clamped.contains(axis.name)) span = std::max(span, own);
      if (axis.extent.is(own)) whole_loops.push(axis.name, {0, static_cast<int>(own - 1)});
    }
  }
  const hi::Interval range = hi::bounds_of_expr_in_scope(hi::simplify(index), whole_loops);
  if (!range.is_bounded()) return span;
  return std::max(span, hi::as_const_int(hi::simplify(range.max - range.min + 1)).value_or(1));
}

}  // namespace

bool reads(const StageDefinition& reader, bool initial, const StageDefinition& source) {
  CallFinder finder(source.name);
  for (const Value& value : expressions_of(reader, initial)) value.accept(&finder);
  return finder.found;
}

std::vector<const StageDefinition*> readers_of(const Pipeline& pipeline, const StageDefinition& source) {
  const auto reads_another = [](const StageDefinition& reader, const StageDefinition& other) {
    return &reader != &other && (reads(reader, true, other) || reads(reader, false, other));
  };
  const auto is_needed = [&](const StageDefinition& stage) {
    return std::ranges::count(pipeline.outputs(), stage.name, &BufferDefinition::stage) > 0 ||
           std::ranges::any_of(pipeline.stages(),
                               [&](const StageDefinition& other) { return reads_another(other, stage); });
  };
  std::vector<const StageDefinition*> readers;
  for (const StageDefinition& stage : pipeline.stages()) {
    if (reads_another(stage, source) && is_needed(stage)) readers.push_back(&stage);
  }
  return readers;
}

Ints least_extents_read(const StageDefinition& reader, const std::map<std::string, int64_t>& spans,
                        const StageDefinition& source) {
  // Halide may find that a read is idle, or that a condition rules it out. So only what holds for each one counts.
  const bool may_skip = (reader.update && reader.update->condition.defined()) ||
                        std::ranges::any_of(spans, [](const auto& span) { return span.second == 0; });
  Ints least(source.axes.size(), may_skip ? 0 : Dim::kMaxExtent);
  for (const bool initial : {true, false}) {
    for (const Value& value : expressions_of(reader, initial)) {
      walk(hi::substitute_in_all_lets(value), [&](const Value& part) {
        const hi::Call* read = as_read(part);
        if (read == nullptr || read->name != source.name) return true;
        for (size_t axis = 0; const Value& index : indices_of(*read)) {
          least[axis] = std::min(least[axis], least_span(index, reader, spans));
          ++axis;
        }
        return true;
      });
    }
  }
  return least;
}

std::vector<std::optional<int64_t>> extents_read(Pipeline& pipeline, const StageDefinition& source,
                                                 const Iteration& iteration) {
  const hi::Box box = Regions(pipeline, iteration).of(source);
  std::vector<std::optional<int64_t>> extents(source.axes.size());
  for (size_t i = 0; i < box.size(); ++i) {
    if (!box[i].is_bounded()) continue;
    const Value most = hi::find_constant_bound(hi::simplify(box[i].max - box[i].min + 1), hi::Direction::Upper);
    if (most.defined()) extents[box.size() - 1 - i] = hi::as_const_int(most);
  }
  return extents;
}

}  // namespace kiln
