#include "codegen/host/program.h"

#include <algorithm>
#include <cstddef>
#include <unordered_set>

#include "codegen/host/function_writer.h"
#include "codegen/host/memory_need.h"
#include "codegen/host/state_tables.h"
#include "codegen/machine.h"
#include "codegen/signature.h"
#include "ir/element_limit.h"
#include "ir/ops/host.h"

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

static_assert(runtime::kMaxElements == kMaxElements);

Record<TensorInfo> describe_tensor(Emitter& e, const TensorType& type, bool is_on_gpu) {
  std::vector<Record<AxisInfo>> axes;
  for (const Dim& size : type.shape) {
    axes.push_back({{std::max<int64_t>(size.lower_bound(), 0), std::min(size.upper_bound(), Dim::kMaxExtent)}});
    if (size.is_static()) continue;
    axes.back().point(&AxisInfo::name, e.text(size.kind() == Dim::Kind::kSymbol ? size.name() : to_string(size)));
  }
  Record<TensorInfo> row{
      {.rank = type.rank(), .dtype = static_cast<int32_t>(type.dtype), .is_on_gpu = is_on_gpu ? 1 : 0}};
  return row.point(&TensorInfo::axes, e.table(axes));
}

Value describe_tensors(Emitter& e, const std::vector<Expr>& tensors, const std::unordered_set<Expr>& on_gpu) {
  std::vector<Record<TensorInfo>> rows;
  rows.reserve(tensors.size());
  for (const Expr& tensor : tensors)
    rows.push_back(describe_tensor(e, in_plain_run(tensor.type()), on_gpu.contains(tensor)));
  return e.table(rows);
}

Value describe_types(Emitter& e, const std::vector<TensorType>& types) {
  std::vector<Record<TensorInfo>> rows;
  rows.reserve(types.size());
  for (const TensorType& type : types) rows.push_back(describe_tensor(e, type, false));
  return e.table(rows);
}

/// Whether the function or a body has a guard that is an assumption, other than those in `checked_early`.
bool has_assumptions(const Function& function, const std::vector<const Binding*>& checked_early) {
  return std::ranges::any_of(function.bindings, [&](const Binding& call) {
    if (call.is("guard"))
      return call.attrs.as<GuardAttrs>().is_assumption && std::ranges::count(checked_early, &call) == 0;
    return std::ranges::any_of(call.bodies, [](const FunctionPtr& body) { return has_assumptions(*body, {}); });
  });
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
  Value name_table = e.pointer_table(names);
  std::vector<Record<StepInfo>> rows;
  int64_t first = 0;
  for (const auto& step : steps) {
    rows.push_back({{.node_count = std::ssize(*step.span)}});
    rows.back().point(&StepInfo::name, e.text(step.name));
    rows.back().point(&StepInfo::nodes, e.offset(name_table, first * e.pointer_bytes()));
    first += std::ssize(*step.span);
  }
  return e.table(rows);
}

/// Writes the two entry points of a version, and the row that describes it.
class VersionWriter {
 public:
  VersionWriter(Emitter& emitter, PerSpace<Weights>& weights, DerivedWeights& derived, GpuCode& gpu_code,
                const Version& version, const VersionPlan& plan)
      : emitter_(emitter),
        version_(version),
        plan_(plan),
        program_{emitter, weights, derived, gpu_code, version.code.placements, version.code.on_gpu} {}

  Record<VersionInfo> write(const std::vector<State>& states) {
    Value prepare = write_prepare(!states.empty());
    Value run = write_run();
    Record<VersionInfo> row{{.step_count = static_cast<int32_t>(program_.steps.size()),
                             .cpu_features = required_features(version_.target),
                             .frame_bytes = frame_.bytes(),
                             .arena_bytes = plan_.main.arenas.host.static_bytes,
                             .shared_scratch = plan_.shared_scratch,
                             .task_scratch = plan_.task_scratch,
                             .allocates = program_.allocates ? 1 : 0,
                             .uses_gpu = uses_gpu_ ? 1 : 0,
                             .gpu_arena_bytes = plan_.main.arenas.gpu.static_bytes,
                             .is_alternative = version_.is_alternative ? 1 : 0,
                             .assumes_of_data = has_assumptions(function_, plan_.main.guards) ? 1 : 0,
                             .derivation_count = std::ssize(program_.derivations)}};
    row.point(&VersionInfo::derivations,
              emitter_.data(std::vector(program_.derivations.begin(), program_.derivations.end())));
    row.point(&VersionInfo::target, emitter_.text(version_.target.name()));
    row.point(&VersionInfo::inputs, describe_tensors(emitter_, function_.params, program_.on_gpu));
    row.point(&VersionInfo::outputs, describe_tensors(emitter_, function_.results, program_.on_gpu));
    row.point(&VersionInfo::steps, describe_steps(emitter_, program_.steps));
    row.point(&VersionInfo::states, describe_state_uses(emitter_, states, version_.code));
    return row.point(&VersionInfo::prepare, prepare).point(&VersionInfo::run, run);
  }

 private:
  Value write_prepare(bool has_states) {
    Emitter& e = emitter_;
    const Slot output_sizes = frame_.reserve();
    Value procedure = e.procedure([&] {
      bind_input_sizes();
      if (has_states) bind_step_symbols();
      writer_.write_guards(plan_.main.guards);
      check_shapes();
      report_output_sizes(output_sizes);
      lay_out_regions(Space::kHost);
      if (uses_gpu_) lay_out_regions(Space::kGpu);
    });
    return e.entry_point(Prototype(VersionInfo().prepare), [&](const std::vector<Value>& arguments) {
      e.store(runtime::kZeroSlot, e.number(0));
      e.store(runtime::kContextSlot, arguments[0]);
      e.store(inputs_, arguments[2]);
      e.store(output_sizes, arguments[3]);
      Value succeeded = e.call_procedure(procedure);
      return e.select(succeeded, e.load(arena_bytes_.host), e.number(-1));
    });
  }

  Value write_run() {
    Emitter& e = emitter_;
    Value procedure = e.procedure([&] {
      if (uses_gpu_) find_gpu_memory();
      for (const Space space : kSpaces) find_regions(space);
      std::vector<SlotSum> params;
      for (size_t i = 0; i < function_.params.size(); ++i) {
        params.push_back({.first = frame_.keep(input_field(i, offsetof(Tensor, data)))});
        e.split_point();
      }
      writer_.write_main(params);
    });
    return e.entry_point(Prototype(VersionInfo().run), [&](const std::vector<Value>& arguments) {
      e.store(runtime::kContextSlot, arguments[0]);
      e.store(inputs_, arguments[2]);
      e.store(program_.memory.host.arena, arguments[3]);
      e.store(runtime::kProfileSlot, arguments[4]);
      // Through a table, since a program with several models may have more than 2 GB between code and weights.
      e.store(program_.memory.host.weights, read_pointer(e.pointer_table({e.weights()})));
      e.store(program_.derived_address, e.call("kiln_rt_derived_weights", {}));
      return e.compare(Comparison::kEqual, e.call_procedure(procedure), e.number(0));
    });
  }

  void find_gpu_memory() {
    Emitter& e = emitter_;
    Value context = e.load(runtime::kContextSlot);
    program_.memory.gpu.weights = frame_.keep(e.require(e.call("kiln_gpu_weights", {context})));
    program_.memory.gpu.arena = frame_.keep(e.require(e.call("kiln_gpu_arena", {context, e.load(arena_bytes_.gpu)})));
  }

  void find_regions(Space space) {
    Program::Memory& memory = program_.memory[space];
    const std::vector<Slot>& offsets = region_offsets_[space];
    memory.regions = frame_.reserve(offsets.size());
    for (size_t i = 0; i < offsets.size(); ++i) {
      emitter_.store(memory.regions + static_cast<Slot>(i), emitter_.load(SlotSum{memory.arena, offsets[i]}));
      emitter_.split_point();
    }
  }

  Value read_pointer(Value address) {
    return emitter_.read(address, version_.target.pointer_bits(), /*is_signed=*/false);
  }

  Value input_field(size_t input, size_t field) {
    return read_pointer(emitter_.offset(emitter_.load(inputs_), static_cast<int64_t>(input * sizeof(Tensor) + field)));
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

  void bind_step_symbols() {
    const auto ask = [&](const char* function) {
      return frame_.keep(emitter_.call(function, {emitter_.load(runtime::kContextSlot)}));
    };
    frame_.bind({{room_symbol(), ask("kiln_rt_room")}, {wanted_rows_symbol(), ask("kiln_rt_wanted_rows")}}, {});
  }

  /// Checks the shape of every tensor that lives in a region, so that adding up their sizes cannot overflow.
  void check_shapes() {
    for (const Binding& call : function_.bindings) {
      for (const Expr& result : call.results) {
        if (frame_.knows(result.shape())) frame_.check_shape(result.shape(), call.span);
      }
      emitter_.split_point();
    }
    // The temporaries between a GPU kernel's launches are no binding's results, so the loop above missed them.
    for (const Step& step : plan_.main.steps) {
      for (const Expr& base : step.starting) {
        if (plan_.main.storage.at(base).kind == Storage::Kind::kRegion)
          frame_.check_shape(base.shape(), step.call->span);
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

  /// Puts the regions after the static part.
  void lay_out_regions(Space space) {
    Emitter& e = emitter_;
    Slot end = frame_.keep(e.number(plan_.main.arenas[space].static_bytes));
    for (const std::vector<Dim>& blocks : plan_.main.arenas[space].regions) {
      region_offsets_[space].push_back(end);
      const Slot largest = frame_.keep(e.number(kAlignment));
      std::unordered_set<Dim> seen;
      for (const Dim& block : blocks) {
        if (!seen.insert(block).second) continue;
        Value bytes = frame_.value(block);
        Value so_far = e.load(largest);
        e.store(largest, e.select(e.compare(Comparison::kLess, so_far, bytes), bytes, so_far));
        e.split_point();
      }
      end =
          frame_.keep(e.apply(Arithmetic::kAnd, e.load(SlotSum{end, largest, kAlignment - 1}), e.number(-kAlignment)));
    }
    arena_bytes_[space] = end;
  }

  Emitter& emitter_;
  const Version& version_;
  const Function& function_ = version_.code.function;
  bool uses_gpu_ = version_.target.has_gpu();
  const VersionPlan& plan_;
  Program program_;
  Frame& frame_ = program_.frame;
  FunctionWriter writer_{program_, plan_.main, {}};
  Slot inputs_ = frame_.reserve();
  /// The slots that `prepare` leaves these figures in.
  PerSpace<std::vector<Slot>> region_offsets_;
  PerSpace<Slot> arena_bytes_;
};

/// Null if no version has a GPU.
const Target* gpu_target(const LibrarySpec& spec) {
  const auto found = std::ranges::find_if(spec.versions, &Target::has_gpu, &Version::target);
  return found == spec.versions.end() ? nullptr : &found->target;
}

}  // namespace

HostProgram compile_host_program(const LibrarySpec& spec, const std::vector<VersionPlan>& plans,
                                 const GpuSources& sources, PerSpace<Weights>& weights) {
  Emitter e(spec.versions.back().target);
  GpuCode gpu_code(e, sources);
  DerivedWeights derived(weights.host);
  std::vector<Record<VersionInfo>> versions;
  for (size_t i = 0; i < plans.size(); ++i) {
    versions.push_back(VersionWriter(e, weights, derived, gpu_code, spec.versions[i], plans[i]).write(spec.states));
  }
  const Signature signature = signature_of(spec);
  Record<ModelInfo> model{{.weight_bytes = weight_bytes(spec, weights),
                           .derivation_count = std::ssize(derived.derivations()),
                           .derived_bytes = derived.size(),
                           .input_count = static_cast<int32_t>(spec.inputs.size()),
                           .output_count = static_cast<int32_t>(spec.outputs.size()),
                           .input_tensor_count = static_cast<int32_t>(signature.inputs.size()),
                           .output_tensor_count = static_cast<int32_t>(signature.outputs.size()),
                           .version_count = std::ssize(versions),
                           .state_count = static_cast<int32_t>(spec.states.size()),
                           .logits = spec.decoder.logits}};
  model.point(&ModelInfo::prefix, e.text(spec.prefix));
  model.point(&ModelInfo::inputs, describe_ports(e, spec.inputs, signature.inputs.size()));
  model.point(&ModelInfo::outputs, describe_ports(e, spec.outputs, signature.outputs.size()));
  model.point(&ModelInfo::input_tensors, describe_types(e, signature.inputs));
  model.point(&ModelInfo::output_tensors, describe_types(e, signature.outputs));
  model.point(&ModelInfo::versions, e.table(versions)).point(&ModelInfo::weights, e.weights());
  model.point(&ModelInfo::derivations, e.data(derived.derivations()));
  model.point(&ModelInfo::states, describe_states(e, spec.states)).point(&ModelInfo::roles, e.data(spec.decoder.roles));
  if (const Target* target = gpu_target(spec))
    model.point(&ModelInfo::gpu, gpu_code.describe(*target, weights.host.size(), weights.gpu.size()));
  e.table<ModelInfo>({model}, "kiln_model_info");
  return {e.finish(), memory_need(signature, model.fields, versions)};
}

int64_t weight_bytes(const LibrarySpec& spec, const PerSpace<Weights>& weights) {
  return weights.host.size() + (gpu_target(spec) != nullptr ? weights.gpu.size() : 0);
}

}  // namespace kiln::host
