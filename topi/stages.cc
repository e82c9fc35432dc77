#include "topi/stages.h"

#include <algorithm>

namespace kiln::topi {
namespace {

namespace hi = Halide::Internal;

/// Finds out whether a stage is read, and whether only at the reader's own position.
class Reads : public hi::IRGraphVisitor {
 public:
  Reads(const StageDefinition& reader, const StageDefinition& source) : reader_(reader), source_(source) {
    if (reader.initial.defined()) reader.initial.accept(this);
    if (!reader.update) return;
    reader.update->value.accept(this);
    for (const Value& index : reader.update->at) index.accept(this);
    if (reader.update->condition.defined()) reader.update->condition.accept(this);
  }

  bool any = false;
  bool only_in_place = true;

 private:
  using IRGraphVisitor::visit;
  void visit(const hi::Call* call) override {
    IRGraphVisitor::visit(call);
    if (call->call_type != hi::Call::Halide || call->name != source_.name) return;
    any = true;
    only_in_place &= call->args.size() == reader_.axes.size();
    for (size_t i = 0; only_in_place && i < call->args.size(); ++i) {
      const Axis& axis = reader_.axes[reader_.axes.size() - 1 - i];
      const auto* variable = call->args[i].as<hi::Variable>();
      only_in_place = axis.extent == source_.axes[source_.axes.size() - 1 - i].extent &&
                      (axis.extent.is(1) || (variable != nullptr && variable->name == axis.name));
    }
  }

  const StageDefinition& reader_;
  const StageDefinition& source_;
};

}  // namespace

Names names_of(const Axes& axes) {
  Names names;
  for (const Axis& axis : axes) names.push_back(axis.name);
  return names;
}

const StageDefinition* private_reduction(const Pipeline& pipeline, const StageDefinition& reader) {
  for (const StageDefinition& source : pipeline.stages()) {
    if (source.kind != StageDefinition::Kind::kReduce || source.axes.empty()) continue;
    const Reads reads(reader, source);
    const bool shared = std::ranges::any_of(pipeline.stages(), [&](const StageDefinition& other) {
      return &other != &reader && &other != &source && Reads(other, source).any;
    });
    if (reads.any && reads.only_in_place && !shared) return &source;
  }
  return nullptr;
}

int contiguous_axis(const Pipeline& pipeline, const StageDefinition& stage) {
  const auto output = std::ranges::find(pipeline.outputs(), stage.name, &BufferDefinition::stage);
  int innermost = -1;
  for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
    if (stage.axes[axis].extent.is(1)) continue;
    if (output != pipeline.outputs().end() && output->strides[axis].is(1)) return axis;
    innermost = axis;
  }
  return innermost;
}

}  // namespace kiln::topi
