// A run whose states stay in the context, and the calls that read and write those.
#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/context.h"
#include "runtime/cpu.h"
#include "runtime/exports.h"
#include "runtime/states.h"
#include "runtime/validate.h"

namespace kiln::runtime {
namespace {

using Kind = StateUse::Kind;

const TensorInfo& type_of(const StateInfo& state) { return kiln_model_info.input_tensors[state.input]; }

DLTensor describe(const StateInfo& state, int64_t* shape) {
  return {nullptr, {kDLCPU, 0}, type_of(state).rank, to_dlpack(type_of(state).dtype), shape, nullptr, 0};
}

/// Whether the state's input takes this shape.
bool takes(const StateInfo& state, const int64_t* shape) {
  const std::span axes(type_of(state).axes, type_of(state).rank);
  return std::ranges::all_of(axes, [&](const AxisInfo& axis) {
    const int64_t size = *shape++;
    return axis.lower <= size && size <= axis.upper;
  });
}

/// With no `inputs`, the sizes that come from those are 0.
void start_shape(const StateInfo& state, const DLTensor* inputs, int64_t* shape) {
  for (const StartSize& start : std::span(state.start, type_of(state).rank)) {
    const DLTensor* const source = start.input < 0 || inputs == nullptr ? nullptr : &inputs[start.input];
    // An input that lacks the axis is refused later.
    *shape++ = source != nullptr && source->shape != nullptr && start.axis < source->ndim ? source->shape[start.axis]
                                                                                          : start.size;
  }
}

/// Fills States::inputs, but for the states' data.
void gather_inputs(Context& context, const DLTensor* inputs) {
  States& states = context.states;
  std::copy_n(inputs, kiln_model_info.input_tensor_count, states.inputs);
  for (int32_t i = 0; const StateInfo& info : state_infos()) {
    HeldState& state = states.held[i];
    if (!state.has_value) {
      clear_state(context, i);
      start_shape(info, inputs, state.shape);
    }
    states.inputs[info.input] = describe(info, state.shape);
    ++i;
  }
}

/// Whether a state holds a size, such as the batch's, that it would now take otherwise from the inputs.
bool has_stale_size(const Context& context, const DLTensor* inputs) {
  for (int32_t i = 0; const StateInfo& info : state_infos()) {
    const HeldState& state = context.states.held[i++];
    for (int32_t axis = 0; state.has_value && axis < type_of(info).rank; ++axis) {
      const StartSize& start = info.start[axis];
      if (start.input < 0) continue;
      const DLTensor& source = inputs[start.input];
      if (source.shape != nullptr && start.axis < source.ndim && source.shape[start.axis] != state.shape[axis])
        return true;
    }
  }
  return false;
}

void suggest_reset(Context& context, const DLTensor* inputs) {
  if (has_stale_size(context, inputs))
    context.error << "\n  help: the states keep their sizes from step to step, so reset them to change the batch size";
}

bool refuse_to_keep(Context& context, const StateInfo& state) {
  context.fail(KILN_RUN_FAILED) << "the state cannot grow: " << Subject{Side::kInput, state.input} << " must be "
                                << type_of(state) << ", and " << Subject{Side::kOutput, state.output} << " is ";
  return false;
}

constexpr const char* kOpenTheAxis = "\n  help: export and compile the model with the length of its states left open";

bool check_growth_is_possible(Context& context) {
  for (const StateInfo& state : state_infos()) {
    if (state.growing_axis < 0 || type_of(state).axes[state.growing_axis].name != nullptr) continue;
    refuse_to_keep(context, state);
    context.error << kiln_model_info.output_tensors[state.output] << kOpenTheAxis;
    return false;
  }
  return true;
}

/// Whether the run that has succeeded leaves the state as it is. A merged decoder's branch says so by a batch of 0.
bool is_kept(const Context& context, int32_t index) {
  if (context.version->states[index].kind != Kind::kReplaces)
    return context.version->states[index].kind == Kind::kKeeps;
  const StateInfo& info = state_infos()[index];
  return type_of(info).rank > 0 && context.owned_outputs[info.output].shape[0] == 0 &&
         context.states.held[index].shape[0] != 0 && is_merged_decoder();
}

/// Makes the outputs of a run that has succeeded the states: all of them, or none.
bool keep_outputs(Context& context) {
  for (int32_t i = 0; const StateInfo& info : state_infos()) {
    int64_t* const shape = context.owned_outputs[info.output].shape;
    if (is_kept(context, i++) || takes(info, shape)) continue;
    refuse_to_keep(context, info);
    context.error << describe(info, shape) << kOpenTheAxis;
    return false;
  }
  for (int32_t i = 0; i < kiln_model_info.state_count; ++i) {
    if (is_kept(context, i)) continue;
    const StateInfo& info = state_infos()[i];
    HeldState& state = context.states.held[i];
    OwnedOutput& output = context.owned_outputs[info.output];
    if (context.version->states[i].kind == Kind::kReplaces) {
      clear_state(context, i);
      state.data = static_cast<std::byte*>(std::exchange(output.block, nullptr));
    }
    std::copy_n(output.shape, type_of(info).rank, state.shape);
    state.has_value = true;
  }
  return true;
}

/// The context, if it has a state of that number.
Context* begin_call_on_state(KilnContext* handle, int32_t index, const DLTensor* value) {
  Context* const context = begin_call(handle);
  if (context == nullptr) return nullptr;
  if (index < 0 || index >= kiln_model_info.state_count) {
    context->fail(KILN_INVALID_ARGUMENT) << "there is no state " << index << ": the model has "
                                         << kiln_model_info.state_count << ", which are counted from 0";
  } else if (value == nullptr) {
    context->fail(KILN_INVALID_ARGUMENT) << "the state's value is NULL";
  }
  return context->status == KILN_OK ? context : nullptr;
}

}  // namespace

bool bind_step_shapes(Context& context, const DLTensor* inputs) {
  if (!check_growth_is_possible(context)) return false;
  gather_inputs(context, inputs);
  if (bind_input_shapes(context, context.states.inputs, kiln_model_info.input_tensor_count)) return true;
  suggest_reset(context, inputs);
  return false;
}

bool step(Context& context, const DLTensor* inputs, DLTensor* outputs, StepLimits limits) {
  const StandardFloatMode mode;
  if (!bind_step_shapes(context, inputs)) return false;
  DLTensor* const ours = context.states.outputs;
  const int32_t output_count = kiln_model_info.output_tensor_count;
  std::copy_n(outputs, output_count, ours);
  for (const StateInfo& state : state_infos()) ours[state.output] = {};

  context.wanted_rows = limits.rows;
  run_bound(context, context.states.inputs, ours, &limits);
  context.wanted_rows = StepLimits().rows;
  context.room = 0;
  if (context.status == KILN_RUN_FAILED || context.status == KILN_INVALID_ARGUMENT) suggest_reset(context, inputs);
  for (const StateInfo& state : state_infos()) {
    context.owned_outputs[state.output].place = nullptr;
    ours[state.output] = outputs[state.output];
  }
  std::copy_n(ours, output_count, outputs);
  return context.status == KILN_OK && keep_outputs(context);
}

void reserve_for_later_step(Context& context, const DLTensor* inputs, int64_t more, StepLimits limits) {
  const auto lengthen = [&](int64_t change) {
    for (HeldState* state = context.states.held; const StateInfo& info : state_infos()) {
      if (info.growing_axis >= 0) state->shape[info.growing_axis] += change;
      ++state;
    }
  };
  gather_inputs(context, inputs);
  lengthen(more);
  context.wanted_rows = limits.rows;
  const int64_t bytes = prepare(context, context.states.inputs, kiln_model_info.input_tensor_count);
  context.wanted_rows = StepLimits().rows;
  lengthen(-more);
  if (bytes >= 0) reserve_arena(context, bytes);
  context.clear_error();  // If that step is ever reached, it will fail for itself.
}

}  // namespace kiln::runtime

using namespace kiln::runtime;

KilnStatus kiln_export_step(KilnContext* handle, const DLTensor* inputs, int32_t input_count, DLTensor* outputs,
                            int32_t output_count) {
  Context* const context = begin_call(handle);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  if (check_output_count(*context, outputs, output_count) && check_input_count(*context, inputs, input_count) &&
      step(*context, inputs, outputs, {}))
    context->generation.forget();
  return context->status;
}

KilnStatus kiln_export_reset_states(KilnContext* handle) {
  Context* const context = begin_call(handle);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  clear_states(*context);
  context->generation.forget();
  return KILN_OK;
}

KilnStatus kiln_export_get_state(KilnContext* handle, int32_t index, DLTensor* value) {
  Context* const context = begin_call_on_state(handle, index, value);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  const StateInfo& info = state_infos()[index];
  const HeldState& state = context->states.held[index];
  if (!state.has_value) {
    clear_state(*context, index);
    start_shape(info, nullptr, state.shape);
  }
  const int32_t rank = type_of(info).rank;
  const size_t header = round_up(2 * sizeof(int64_t) * rank);
  const size_t bytes = header + dense_bytes(index, state.shape) + kAlignment;
  Region& copy = context->states.copy;
  if (copy.size < bytes && !copy.reset(context->options.allocator, bytes)) {
    context->fail_for_memory(bytes);
    return context->status;
  }
  auto* const shape = reinterpret_cast<int64_t*>(copy.data);
  std::copy_n(state.shape, rank, shape);
  copy_densely(*context, index, copy.data + header);
  *value = describe_output(type_of(info), copy.data + header, shape, shape + rank);
  return KILN_OK;
}

KilnStatus kiln_export_set_state(KilnContext* handle, int32_t index, const DLTensor* value) {
  Context* const context = begin_call_on_state(handle, index, value);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  const StateInfo& info = state_infos()[index];
  const Subject subject{Side::kInput, info.input};
  if (!has_type_and_rank(*value, type_of(info)) || !takes(info, value->shape)) {
    context->fail(KILN_INVALID_ARGUMENT) << subject << " must be " << type_of(info) << ", but is " << *value;
    return context->status;
  }
  const void* const source = checked_data(*context, subject, *value);
  if (source == nullptr) return context->status;
  const int64_t bytes = dense_bytes(index, value->shape);
  void* const block = bytes == 0 ? nullptr : kiln_rt_allocate(context, bytes);
  if (context->status != KILN_OK) return context->status;

  clear_state(*context, index);
  context->generation.forget();
  if (block == nullptr) return KILN_OK;
  BlockCache::keep(block);
  HeldState& state = context->states.held[index];
  state.data = static_cast<std::byte*>(std::memcpy(block, source, bytes));
  std::copy_n(value->shape, value->ndim, state.shape);
  state.has_value = true;
  return KILN_OK;
}
