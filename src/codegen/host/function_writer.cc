#include "codegen/host/function_writer.h"

#include <algorithm>

#include "ir/ops/host.h"
#include "ir/ops/transfer.h"

namespace kiln::host {

using Kind = Storage::Kind;
using runtime::kContextSlot;

template <typename Source>
SlotSum FunctionWriter::weights_address(const Source& weights, Space space) {
  const Slot stored = program_.memory[space].weights;
  if (space == Space::kGpu) return {.first = stored, .constant = program_.weights.gpu.add(weights)};
  const DerivedWeights::Place place = program_.derived_weights.add(weights);
  if (place.derivation) program_.derivations.insert(*place.derivation);
  return {.first = place.derivation ? program_.derived_address : stored, .constant = place.offset};
}

void FunctionWriter::write_guards(const std::vector<const Binding*>& guards) {
  for (const Binding* guard : guards) {
    const auto& attrs = guard->attrs.as<GuardAttrs>();
    const std::vector<SlotSum> numbers = frame_.slot_sums(attrs.numbers);
    Value holds = frame_.value(attrs.condition);
    if (attrs.is_assumption) emitter_.call("kiln_rt_assume", {emitter_.load(kContextSlot), holds});
    frame_.check(holds, attrs.message, numbers, error_trailer(guard->span, attrs.help));
    emitter_.split_point();
  }
}

void FunctionWriter::write_main(const std::vector<SlotSum>& params) {
  write_steps(params);
  const std::vector<Expr>& results = plan_.function->results;
  for (size_t i = 0; i < results.size(); ++i) {
    if (plan_.copied[i]) copy(output_buffer(static_cast<int64_t>(i)), results[i]);
    emitter_.split_point();
  }
  end_storage(plan_.ending);
}

void FunctionWriter::write_steps(const std::vector<SlotSum>& params) {
  for (size_t i = 0; i < params.size(); ++i) addresses_.emplace(plan_.function->params[i], params[i]);
  for (const Step& step : plan_.steps) {
    const Binding& call = *step.call;
    for (const Expr& result : call.results) {
      if (frame_.knows(result.shape())) frame_.check_shape(result.shape(), call.span);
    }
    for (const Expr& base : step.starting) start_storage(base, call.span);
    if (step.kernel) {
      if (std::ranges::count(appends_, &call, &Append::copy) == 0) write_kernel(step);
    } else {
      flush();
      if (call.is("read_dims")) {
        write_read_dims(call);
      } else if (call.is("if")) {
        write_if(step);
      } else if (call.is("loop")) {
        write_loop(step);
      } else if (is_transfer(call)) {
        write_transfer(call);
      } else {
        write_runtime_op(call);
      }
    }
    write_guards(step.guards);
    end_storage(step.ending);
    emitter_.split_point();
  }
  flush();
}

// Sizes and allocations are emitted at once, and so run before the kernels that are still gathered. That is safe
// because they depend on no kernel: whatever reads a tensor or gives back memory flushes first.
void FunctionWriter::write_kernel(const Step& step) {
  using runtime::KernelStep;
  const Kernel& kernel = *step.kernel;
  const Space space = kernel.launches.empty() ? Space::kHost : Space::kGpu;
  if (space == Space::kGpu ? !gathered_.empty() : !gathered_for_gpu_.empty()) flush();
  std::vector<SlotSum> arguments;
  Dim bytes;
  for (const KernelBuffer& buffer : kernel.buffers) {
    if (buffer.value) {
      frame_.check_shape(buffer.value.shape(), step.call->span);
      arguments.push_back(address(buffer.value, space));
      bytes = bytes + bytes_of(buffer.value);
    } else {
      arguments.push_back(weights_address(buffer.packed, space));
      bytes = bytes + static_cast<int64_t>(buffer.packed.bytes_read());
    }
  }
  for (const Dim& scalar : kernel.scalars) arguments.push_back(frame_.slot_sum(scalar));
  Dim elements;
  for (const Expr& result : step.call->results) elements = elements + volume(result.shape());

  Record<KernelStep> row{{.buffer_count = static_cast<int32_t>(kernel.buffers.size()),
                          .scalar_count = static_cast<int32_t>(kernel.scalars.size()),
                          .scratch = frame_.scratch(arguments.size()),
                          .result_elements = frame_.slot_sum(elements),
                          .cost = add_profiled_step(kernel.name, *step.call, kernel.flops, bytes)}};
  if (space == Space::kGpu) return gather_gpu_kernel(kernel, row.fields, emitter_.data(arguments));
  row.point(&KernelStep::function, emitter_.function_address(kernel.symbol));
  row.point(&KernelStep::arguments, emitter_.data(arguments));
  gathered_.push_back(std::move(row));
}

void FunctionWriter::flush() {
  Emitter& e = emitter_;
  const auto run = [&](const char* function, auto& rows) {
    if (rows.empty()) return;
    e.require(e.call(function, {e.frame(), e.table(rows), e.number(std::ssize(rows))}));
    rows.clear();
  };
  run("kiln_host_run_kernels", gathered_);
  run("kiln_gpu_run_kernels", gathered_for_gpu_);
}

void FunctionWriter::write_read_dims(const Binding& call) {
  const DType dtype = call.args.at(0).dtype();
  const int bits = dtype == DType::kBool ? 8 : bit_width(dtype);
  SlotSum element = address(call.args[0]);
  std::vector<Frame::Observation> observations;
  for (const Dim& symbol : call.attrs.as<ReadDimsAttrs>().symbols) {
    Value value = emitter_.read(emitter_.load(element), bits, is_signed_integer(dtype));
    if (dtype == DType::kBool) value = emitter_.compare(Comparison::kNotEqual, value, emitter_.number(0));
    observations.push_back({symbol, frame_.keep(value)});
    element.constant += byte_size(dtype);
    emitter_.split_point();
  }
  frame_.bind(observations, call.span);
}

void FunctionWriter::write_runtime_op(const Binding& call) {
  using runtime::OpOperand;
  using runtime::OpStep;
  ensure(static_cast<bool>(call.op->runtime_rule), "the host program cannot run " + call.op->name);
  const RuntimeCall rule = call.op->runtime_rule(call);
  Emitter& e = emitter_;
  program_.allocates = true;

  std::vector<Record<OpOperand>> operands;
  Dim bytes;
  const auto add_operand = [&](const Expr& value, TensorSlots slots, bool has_storage) {
    std::vector<SlotSum> shape;
    for (const Dim& size : value.shape()) shape.push_back(frame_.slot_sum(frame_.knows({size}) ? size : Dim(-1)));
    if (has_storage) {
      frame_.check_shape(value.shape(), call.span);
      bytes = bytes + bytes_of(value);
    }
    operands.push_back({{.data = has_storage ? address(value) : SlotSum{},
                         .rank = value.rank(),
                         .dtype = static_cast<int32_t>(value.dtype()),
                         .element_bytes = byte_size(value.dtype()),
                         .slots = slots.address}});
    operands.back().point(&OpOperand::shape, e.data(shape));
  };
  const std::vector<TensorSlots> inputs = reserve_slots(call.args);
  const std::vector<TensorSlots> results = reserve_slots(call.results);
  for (size_t i = 0; i < inputs.size(); ++i) add_operand(call.args[i], inputs[i], true);
  for (size_t i = 0; i < results.size(); ++i) {
    add_operand(call.results[i], results[i], plan_.storage.at(call.results[i]).kind != Kind::kReturned);
  }

  constexpr size_t kSlotsPerTensor = sizeof(runtime::Tensor) / sizeof(int64_t);
  Record<OpStep> row{{.input_count = static_cast<int32_t>(inputs.size()),
                      .result_count = static_cast<int32_t>(results.size()),
                      .integer_count = static_cast<int32_t>(rule.integers.size()),
                      .real_count = static_cast<int32_t>(rule.reals.size()),
                      .scratch = frame_.scratch(inputs.size() * kSlotsPerTensor + rule.integers.size()),
                      .cost = add_profiled_step(call.op->name, call, 0, bytes)}};
  row.point(&OpStep::function, e.function_address("kiln_op_" + rule.function));
  row.point(&OpStep::operands, e.table(operands)).point(&OpStep::integers, e.data(frame_.slot_sums(rule.integers)));
  row.point(&OpStep::reals, e.data(rule.reals)).point(&OpStep::trailer, e.text(error_trailer(call.span)));
  e.require(e.call("kiln_host_run_op", {e.frame(), e.table<OpStep>({row})}));
  // The runtime has checked the results whose shapes were known.
  std::vector<Expr> returned;
  std::vector<TensorSlots> returned_slots;
  for (size_t i = 0; i < results.size(); ++i) {
    if (plan_.storage.at(call.results[i]).kind != Kind::kReturned) continue;
    returned.push_back(call.results[i]);
    returned_slots.push_back(results[i]);
  }
  accept(returned, returned_slots, call.span);
}

runtime::StepCost FunctionWriter::add_profiled_step(std::string name, const Binding& call, const Dim& flops,
                                                    const Dim& bytes) {
  program_.steps.push_back({std::move(name), &call.span});
  return {std::ssize(program_.steps) - 1, frame_.slot_sum(flops), frame_.slot_sum(bytes)};
}

SlotSum FunctionWriter::address(const Expr& value, Space reader) {
  const Space space = value.is_constant() ? reader : space_of(value, program_.on_gpu);
  const auto placed = program_.placements.find(value);
  if (placed == program_.placements.end()) return base_address(value, space);
  // An empty view may lie past the end of its base, where no element can be read.
  const Dim offset = select(equal(volume(value.shape()), 0), 0, placed->second.view.offset);
  const SlotSum bytes = frame_.slot_sum(offset * byte_size(value.dtype()));
  const SlotSum base = base_address(placed->second.base, space);
  return {base.first, bytes.first, base.constant + bytes.constant};
}

SlotSum FunctionWriter::base_address(const Expr& base, Space space) {
  if (base.is_constant()) return weights_address(base, space);
  if (const auto found = addresses_.find(base); found != addresses_.end()) return found->second;
  const Storage& storage = plan_.storage.at(base);
  const Program::Memory& memory = program_.memory[storage.space];
  if (storage.kind == Kind::kRegion) return {.first = memory.regions + static_cast<Slot>(storage.index)};
  ensure(storage.kind == Kind::kStatic, "a value is used before it has storage");
  return {.first = memory.arena, .constant = arena_offset_[storage.space] + storage.index};
}

void FunctionWriter::start_storage(const Expr& base, const Span& span) {
  const Storage& storage = plan_.storage.at(base);
  if (storage.kind != Kind::kHeap && storage.kind != Kind::kOutput) return;
  frame_.check_shape(base.shape(), span);
  Emitter& e = emitter_;
  Value block = nullptr;
  if (const auto append = std::ranges::find(appends_, base, &Append::base); append != appends_.end()) {
    Value used = frame_.value(bytes_of(append->past)), bytes = frame_.value(bytes_of(base));
    block = e.require(e.call(
        "kiln_rt_extend", {e.load(kContextSlot), e.load(address(append->past)), e.load(earlier_trips_), used, bytes}));
  } else if (storage.kind == Kind::kHeap) {
    block = allocate(frame_.value(bytes_of(base)), storage.space);
  } else {
    block = output_buffer(storage.index);
  }
  addresses_[base] = {.first = frame_.keep(block)};
}

void FunctionWriter::end_storage(const std::vector<Expr>& bases) {
  for (const Expr& base : bases) {
    const Storage& storage = plan_.storage.at(base);
    if (storage.kind != Kind::kHeap && storage.kind != Kind::kReturned) continue;
    flush();
    release(emitter_.load(addresses_.at(base)), storage.space);
  }
}

Value FunctionWriter::output_buffer(int64_t index) {
  const Expr& result = plan_.function->results[index];
  frame_.check_shape(result.shape(), {});
  const TensorSlots slots = reserve_slots({result})[0];
  store_sizes(slots, result.shape());
  Emitter& e = emitter_;
  Value shape = e.offset(e.frame(), slots.size(0) * static_cast<int64_t>(sizeof(int64_t)));
  return e.require(
      e.call("kiln_rt_output", {e.load(kContextSlot), e.number(index), shape, frame_.value(bytes_of(result))}));
}

Value FunctionWriter::allocate(Value bytes, Space space) {
  program_.allocates |= space == Space::kHost;
  const char* function = space == Space::kGpu ? "kiln_gpu_allocate" : "kiln_rt_allocate";
  return emitter_.require(emitter_.call(function, {emitter_.load(kContextSlot), bytes}));
}

void FunctionWriter::release(Value block, Space space) {
  emitter_.call(space == Space::kGpu ? "kiln_gpu_release" : "kiln_rt_release", {emitter_.load(kContextSlot), block});
}

void FunctionWriter::copy(Value destination, const Expr& source) {
  Emitter& e = emitter_;
  Value from = e.load(address(source));
  Value bytes = frame_.value(bytes_of(source));
  if (program_.on_gpu.contains(source)) {
    e.require(e.call("kiln_gpu_copy", {e.frame(), destination, from, bytes}));
  } else {
    // A state that passes through a step is its own destination.
    e.branch(e.compare(Comparison::kNotEqual, destination, from),
             [&] { e.call("memcpy", {destination, from, bytes}); });
  }
}

std::vector<TensorSlots> FunctionWriter::reserve_slots(const std::vector<Expr>& tensors) {
  std::vector<TensorSlots> slots;
  slots.reserve(tensors.size());
  for (const Expr& tensor : tensors) slots.push_back({frame_.reserve(1 + tensor.shape().size())});
  return slots;
}

void FunctionWriter::accept(const std::vector<Expr>& values, const std::vector<TensorSlots>& slots, const Span& span) {
  std::vector<Frame::Observation> sizes;
  for (size_t i = 0; i < values.size(); ++i) {
    addresses_[values[i]] = {.first = slots[i].address};
    for (int axis = 0; axis < values[i].rank(); ++axis) sizes.push_back({values[i].dim(axis), slots[i].size(axis)});
  }
  frame_.bind(sizes, span);
}

}  // namespace kiln::host
