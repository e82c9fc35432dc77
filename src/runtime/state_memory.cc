// Keeps each state where the version that is about to run wants it.
#include <algorithm>
#include <cstring>
#include <new>

#include "runtime/context.h"
#include "runtime/states.h"
#include "runtime/steps.h"

namespace kiln::runtime {
namespace {

using Kind = StateUse::Kind;

/// Stands for the elements of a state that nothing reads.
alignas(kAlignment) std::byte unread_state[kAlignment];

const TensorInfo& type_of(int32_t index) { return kiln_model_info.input_tensors[state_infos()[index].input]; }

/// A state as `count` runs of slices along one axis.
struct Runs {
  int64_t count = 1, slice_bytes = 0;

  Runs(int32_t index, const int64_t* shape, int32_t axis)
      : slice_bytes(element_bytes(to_dlpack(type_of(index).dtype))) {
    for (int32_t k = 0; k < type_of(index).rank; ++k) {
      int64_t& factor = k < axis ? count : slice_bytes;
      if (k != axis) factor = kiln_host_multiply(factor, shape[k]);
    }
  }

  [[nodiscard]] int64_t bytes(int64_t length) const {
    return kiln_host_multiply(kiln_host_multiply(count, slice_bytes), length);
  }
};

/// Writes the state with its runs `extent` slices apart. If it is in the slab, `axis` must be the one that has room.
void copy_state(const Context& context, int32_t index, int32_t axis, std::byte* destination, int64_t extent) {
  const HeldState& state = context.states.held[index];
  const Runs runs(index, state.shape, axis);
  const int64_t length = state.shape[axis];
  const int64_t old_extent = state.slab_axis < 0 ? length : context.states.room;
  for (int64_t run = 0; length != 0 && run < runs.count; ++run) {
    std::byte* const to = destination + run * extent * runs.slice_bytes;
    if (state.data == nullptr)
      std::memset(to, 0, length * runs.slice_bytes);
    else
      std::memcpy(to, state.data + run * old_extent * runs.slice_bytes, length * runs.slice_bytes);
  }
}

void move(Context& context, HeldState& state, std::byte* data, int32_t slab_axis) {
  if (state.slab_axis < 0) context.blocks.recycle(state.data);
  state.data = data;
  state.slab_axis = slab_axis;
}

bool move_to_block(Context& context, int32_t index) {
  HeldState& state = context.states.held[index];
  auto* const block = static_cast<std::byte*>(kiln_rt_allocate(&context, dense_bytes(index, state.shape)));
  if (block == nullptr) return false;
  BlockCache::keep(block);
  copy_densely(context, index, block);
  move(context, state, block, -1);
  return true;
}

/// The shape that `prepare` has found for the state's output. Unless the state is empty, only one axis differs.
const int64_t* next_shape(const Context& context, int32_t index) {
  const int64_t* shape = context.prepared_sizes;
  for (const TensorInfo& earlier : std::span(context.version->outputs, state_infos()[index].output))
    shape += earlier.rank;
  return shape;
}

template <typename Visit>
void for_each_appended(const Context& context, const Visit& visit) {
  for (int32_t i = 0; i < kiln_model_info.state_count; ++i) {
    const StateUse& use = context.version->states[i];
    if (use.kind == Kind::kAppends) visit(i, context.states.held[i], use.axis);
  }
}

/// Lowers `room` to what kernels can index, and gives the bytes of a slab with that.
int64_t slab_bytes(const Context& context, int64_t& room) {
  for_each_appended(context, [&](int32_t index, const HeldState&, int32_t axis) {
    const int64_t elements =
        Runs(index, next_shape(context, index), axis).bytes(1) / element_bytes(to_dlpack(type_of(index).dtype));
    room = std::min(room, kMaxElements / std::max<int64_t>(elements, 1));
  });
  int64_t bytes = kAlignment;  // A vector load may pass the end of the last state.
  for_each_appended(context, [&](int32_t index, const HeldState&, int32_t axis) {
    bytes += static_cast<int64_t>(round_up(Runs(index, next_shape(context, index), axis).bytes(room)));
  });
  return bytes;
}

/// Gives false, with no error, if there is no memory for `room`, or if that is too little for `needed`.
bool move_to_slab(Context& context, int64_t room, int64_t needed) {
  States& states = context.states;
  const auto bytes = static_cast<uint64_t>(slab_bytes(context, room));
  if (room < needed) return false;
  bool is_in_use = false;
  for_each_appended(context, [&](int32_t, const HeldState& state, int32_t axis) {
    is_in_use |= state.slab_axis >= 0 && state.shape[axis] != 0;
  });
  const bool is_new = is_in_use || states.slab.size < bytes;
  Region slab = is_new ? Region() : states.slab;
  if (is_new && !slab.reset(context.options.allocator, bytes)) return false;

  std::byte* next = slab.data;
  for_each_appended(context, [&](int32_t index, HeldState& state, int32_t axis) {
    copy_state(context, index, axis, next, room);
    move(context, state, next, axis);
    next += round_up(Runs(index, next_shape(context, index), axis).bytes(room));
  });
  if (is_new) states.slab.release(context.options.allocator);
  states.slab = slab;
  states.room = room;
  return true;
}

bool make_room(Context& context, int64_t least_room) {
  constexpr int64_t kSmallestRoom = 32;
  int64_t needed = -1;
  bool are_in_slab = true;
  for_each_appended(context, [&](int32_t index, const HeldState& state, int32_t axis) {
    needed = std::max({needed, int64_t{1}, next_shape(context, index)[axis]});
    are_in_slab &= state.slab_axis == axis && state.shape[axis] != 0;
  });
  if (needed < 0) return true;
  const bool fits = are_in_slab && needed <= context.states.room;
  int64_t room = needed <= least_room ? least_room : std::max(2 * needed, kSmallestRoom);
  if (fits && least_room <= context.states.room) return true;
  slab_bytes(context, room);
  if (fits && room <= context.states.room) return true;
  if (move_to_slab(context, room, needed) || fits || move_to_slab(context, needed, needed)) return true;

  room = needed;
  const int64_t bytes = slab_bytes(context, room);
  Message& message = context.fail(KILN_OUT_OF_MEMORY) << "the states cannot grow to a length of " << needed << ": ";
  if (room < needed)
    message << "a tensor holds at most " << kMaxElements << " elements";
  else
    message << "out of memory: cannot allocate " << bytes << " bytes";
  return false;
}

}  // namespace

void lay_out_states(Context& context, Layout& layout) {
  States& states = context.states;
  states.inputs = layout.take<DLTensor>(kiln_model_info.input_tensor_count);
  states.outputs = layout.take<DLTensor>(kiln_model_info.output_tensor_count);
  states.held = layout.take<HeldState>(kiln_model_info.state_count);
  for (int32_t i = 0; i < kiln_model_info.state_count; ++i) {
    auto* const shape = layout.take<int64_t>(type_of(i).rank);
    if (states.held != nullptr) new (&states.held[i]) HeldState{shape};
  }
}

void release_states(Context& context) {
  clear_states(context);
  context.states.slab.release(context.options.allocator);
  context.states.copy.release(context.options.allocator);
}

void clear_state(Context& context, int32_t index) {
  move(context, context.states.held[index], nullptr, -1);
  context.states.held[index].has_value = false;
}

void clear_states(Context& context) {
  for (int32_t i = 0; i < kiln_model_info.state_count; ++i) clear_state(context, i);
}

int64_t dense_bytes(int32_t index, const int64_t* shape) { return Runs(index, shape, -1).bytes(1); }

void copy_densely(const Context& context, int32_t index, std::byte* destination) {
  const HeldState& state = context.states.held[index];
  if (state.slab_axis >= 0)
    copy_state(context, index, state.slab_axis, destination, state.shape[state.slab_axis]);
  else if (state.data != nullptr)
    std::memcpy(destination, state.data, dense_bytes(index, state.shape));
  else
    std::memset(destination, 0, dense_bytes(index, state.shape));
}

bool arrange_states(Context& context, int64_t least_room) {
  for (int32_t i = 0; i < kiln_model_info.state_count; ++i) {
    const StateUse& use = context.version->states[i];
    HeldState& state = context.states.held[i];
    const bool is_read = use.reads != 0 || context.gpu != nullptr;  // Every input is uploaded.
    if (!state.has_value && !is_read) clear_state(context, i);
    const bool leaves_slab = state.slab_axis >= 0 && (use.kind != Kind::kAppends || use.axis != state.slab_axis);
    const bool needs_zeros = state.data == nullptr && is_read && use.kind != Kind::kAppends;
    if ((leaves_slab || needs_zeros) && !move_to_block(context, i)) return false;
  }
  return make_room(context, least_room);
}

void point_at_states(Context& context) {
  for (int32_t i = 0; const StateInfo& info : state_infos()) {
    const Kind kind = context.version->states[i].kind;
    std::byte* const held = context.states.held[i++].data;
    std::byte* const data = held != nullptr ? held : unread_state;
    context.states.inputs[info.input].data = data;
    context.owned_outputs[info.output].place = kind == Kind::kReplaces ? nullptr : data;
  }
}

}  // namespace kiln::runtime
