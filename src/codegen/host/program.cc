#include "codegen/host/program.h"

#include <cstddef>
#include <unordered_set>

#include "codegen/host/function_writer.h"
#include "codegen/machine.h"

namespace kiln::host {
namespace {

using runtime::AxisInfo;
using runtime::kAlignment;
using runtime::ModelInfo;
using runtime::PortInfo;
using runtime::StepInfo;
using runtime::Tensor;
using runtime::TensorInfo;
using runtime::VersionInfo;

constexpr int64_t kWordBytes = sizeof(int64_t);

Value describe_tensors(Emitter& e, const std::vector<Expr>& tensors) {
  std::vector<Record<TensorInfo>> rows;
  for (const Expr& tensor : tensors) {
    std::vector<Record<AxisInfo>> axes;
    for (const Dim& size : tensor.shape()) {
      axes.push_back({{std::max<int64_t>(size.lower_bound(), 0), std::min(size.upper_bound(), Dim::kMaxExtent)}});
      if (size.is_static()) continue;
      axes.back().point(&AxisInfo::name, e.text(size.kind() == Dim::Kind::kSymbol ? size.name() : to_string(size)));
    }
    rows.push_back({{.rank = tensor.rank(), .dtype = static_cast<int32_t>(tensor.dtype())}});
    rows.back().point(&TensorInfo::axes, e.table(axes));
  }
  return e.table(rows);
}

Value describe_ports(Emitter& e, const std::vector<Port>& ports, size_t tensor_count) {
  std::vector<Record<PortInfo>> rows;
  int32_t first = 0;
  for (const Port& port : ports) {
    rows.push_back({{nullptr, first, port.tensor_count(), port.is_sequence ? 1 : 0, port.is_optional ? 1 : 0}});
    rows.back().point(&PortInfo::name, e.text(port.name));
    first += port.tensor_count();
  }
  ensure(static_cast<size_t>(first) == tensor_count, "the ports do not cover the model's tensors");
  return e.table(rows);
}

Value describe_steps(Emitter& e, const std::vector<Program::ProfiledStep>& steps) {
  std::vector<Value> names;
  for (const auto& step : steps) {
    for (const auto& node : *step.span) names.push_back(e.text(node->name));
  }
  Value name_table = e.word_table(names);
  std::vector<Record<StepInfo>> rows;
  int64_t first = 0;
  for (const auto& step : steps) {
    rows.push_back({{.node_count = std::ssize(*step.span)}});
    rows.back().point(&StepInfo::name, e.text(step.name));
    rows.back().point(&StepInfo::nodes, e.offset(name_table, first * kWordBytes));
    first += std::ssize(*step.span);
  }
  return e.table(rows);
}

/// Writes the two entry points of a version, and the row that describes it.
class VersionWriter {
 public:
  VersionWriter(Emitter& emitter, Weights& weights, const Version& version, const VersionPlan& plan)
      : emitter_(emitter), version_(version), plan_(plan), program_{emitter, weights, version.code.placements} {}

  Record<VersionInfo> write() {
    Value prepare = write_prepare();
    Value run = write_run();
    Record<VersionInfo> row{{.step_count = static_cast<int32_t>(program_.steps.size()),
                             .cpu_features = required_features(version_.target),
                             .frame_bytes = frame_.bytes(),
                             .arena_bytes = plan_.main.static_bytes,
                             .shared_scratch = plan_.shared_scratch,
                             .task_scratch = plan_.task_scratch,
                             .allocates = program_.allocates ? 1 : 0}};
    row.point(&VersionInfo::target, emitter_.text(version_.target.name()));
    row.point(&VersionInfo::inputs, describe_tensors(emitter_, function_.params));
    row.point(&VersionInfo::outputs, describe_tensors(emitter_, function_.results));
    row.point(&VersionInfo::steps, describe_steps(emitter_, program_.steps));
    return row.point(&VersionInfo::prepare, prepare).point(&VersionInfo::run, run);
  }

 private:
  Value write_prepare() {
    Emitter& e = emitter_;
    const Slot output_sizes = frame_.reserve();
    Slot arena_bytes = runtime::kZeroSlot;
    Value procedure = e.procedure([&] {
      bind_input_sizes();
      writer_.write_guards(plan_.main.guards);
      check_shapes();
      report_output_sizes(output_sizes);
      arena_bytes = lay_out_regions();
    });
    return e.entry_point(4, [&](const std::vector<Value>& arguments) {
      e.store(runtime::kZeroSlot, e.number(0));
      e.store(runtime::kContextSlot, arguments[0]);
      e.store(inputs_, arguments[2]);
      e.store(output_sizes, arguments[3]);
      Value succeeded = e.call_procedure(procedure);
      return e.select(succeeded, e.load(arena_bytes), e.number(-1));
    });
  }

  Value write_run() {
    Emitter& e = emitter_;
    Value procedure = e.procedure([&] {
      program_.regions = frame_.reserve(region_offsets_.size());
      for (size_t i = 0; i < region_offsets_.size(); ++i) {
        e.store(program_.regions + static_cast<Slot>(i), e.load(Term{program_.arena, region_offsets_[i]}));
        e.split_point();
      }
      std::vector<Term> params;
      for (size_t i = 0; i < function_.params.size(); ++i) {
        params.push_back({.first = frame_.keep(input_field(i, offsetof(Tensor, data)))});
        e.split_point();
      }
      writer_.write_main(params);
    });
    return e.entry_point(5, [&](const std::vector<Value>& arguments) {
      e.store(runtime::kContextSlot, arguments[0]);
      e.store(inputs_, arguments[2]);
      e.store(program_.arena, arguments[3]);
      e.store(runtime::kProfileSlot, arguments[4]);
      e.store(program_.weight_base, e.weights());
      return e.compare(Comparison::kEqual, e.call_procedure(procedure), e.number(0));
    });
  }

  Value input_field(size_t input, size_t field) {
    return emitter_.read(emitter_.offset(emitter_.load(inputs_), static_cast<int64_t>(input * sizeof(Tensor) + field)));
  }

  void bind_input_sizes() {
    Emitter& e = emitter_;
    std::vector<Frame::Observation> sizes;
    for (size_t i = 0; i < function_.params.size(); ++i) {
      const Expr& param = function_.params[i];
      for (int axis = 0; axis < param.rank(); ++axis) {
        if (param.dim(axis).is_static()) continue;
        Value size = e.read(e.offset(input_field(i, offsetof(Tensor, shape)), axis * kWordBytes));
        sizes.push_back({param.dim(axis), frame_.keep(size)});
      }
      e.split_point();
    }
    frame_.bind(sizes, {});
  }

  /// Covers every block of every region, so that laying them out cannot overflow.
  void check_shapes() {
    for (const Binding& call : function_.bindings) {
      for (const Expr& result : call.results) {
        if (frame_.knows(result.shape())) frame_.check_shape(result.shape(), call.span);
      }
      emitter_.split_point();
    }
  }

  void report_output_sizes(Slot destination) {
    Emitter& e = emitter_;
    int64_t position = 0;
    for (const Expr& result : function_.results) {
      for (const Dim& size : result.shape()) {
        Value value = frame_.value(frame_.knows({size}) ? size : Dim(-1));
        e.write(e.offset(e.load(destination), kWordBytes * position++), value);
      }
      e.split_point();
    }
  }

  /// Puts the regions after the static part. Gives the slot that holds the arena's size.
  Slot lay_out_regions() {
    Emitter& e = emitter_;
    Slot end = frame_.keep(e.number(plan_.main.static_bytes));
    for (const std::vector<Dim>& blocks : plan_.main.regions) {
      region_offsets_.push_back(end);
      const Slot largest = frame_.keep(e.number(kAlignment));
      std::unordered_set<Dim> seen;
      for (const Dim& block : blocks) {
        if (!seen.insert(block).second) continue;
        Value bytes = frame_.value(block);
        Value so_far = e.load(largest);
        e.store(largest, e.select(e.compare(Comparison::kLess, so_far, bytes), bytes, so_far));
        e.split_point();
      }
      end = frame_.keep(e.apply(Arithmetic::kAnd, e.load(Term{end, largest, kAlignment - 1}), e.number(-kAlignment)));
    }
    return end;
  }

  Emitter& emitter_;
  const Version& version_;
  const Function& function_ = version_.code.function;
  const VersionPlan& plan_;
  Program program_;
  Frame& frame_ = program_.frame;
  FunctionWriter writer_{program_, plan_.main, 0};
  Slot inputs_ = frame_.reserve();
  std::vector<Slot> region_offsets_;
};

}  // namespace

std::string compile_host_program(const LibrarySpec& spec, const std::vector<VersionPlan>& plans, Weights& weights) {
  Emitter e(spec.versions.back().target);
  std::vector<Record<VersionInfo>> versions;
  for (size_t i = 0; i < plans.size(); ++i) {
    versions.push_back(VersionWriter(e, weights, spec.versions[i], plans[i]).write());
  }
  const Function& general = spec.versions.back().code.function;
  Record<ModelInfo> model{{.weight_bytes = weights.size(),
                           .input_count = static_cast<int32_t>(spec.inputs.size()),
                           .output_count = static_cast<int32_t>(spec.outputs.size()),
                           .input_tensor_count = static_cast<int32_t>(general.params.size()),
                           .output_tensor_count = static_cast<int32_t>(general.results.size()),
                           .version_count = std::ssize(versions)}};
  model.point(&ModelInfo::prefix, e.text(spec.prefix));
  model.point(&ModelInfo::inputs, describe_ports(e, spec.inputs, general.params.size()));
  model.point(&ModelInfo::outputs, describe_ports(e, spec.outputs, general.results.size()));
  model.point(&ModelInfo::versions, e.table(versions)).point(&ModelInfo::weights, e.weights());
  e.table<ModelInfo>({model}, "kiln_model_info");
  return e.finish();
}

}  // namespace kiln::host
