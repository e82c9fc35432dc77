#include "runtime/packing.h"

#include <algorithm>

#include "runtime/dtype.h"
#include "runtime/validate.h"

namespace kiln::runtime {
namespace {

void unpack(const uint8_t* packed, uint8_t* padded, int64_t count, int bits) {
  unsigned window = 0;
  for (int held = 0; uint8_t& element : std::span(padded, count)) {
    if (held < bits) window |= unsigned{*packed++} << held, held += 8;
    element = window & ((1U << bits) - 1);
    window >>= bits, held -= bits;
  }
}

/// Never writes ahead of what it has read, so it works in place.
void pack(const uint8_t* padded, uint8_t* packed, int64_t count, int bits) {
  unsigned window = 0;
  int held = 0;
  for (const uint8_t element : std::span(padded, count)) {
    window |= (element & ((1U << bits) - 1)) << held, held += bits;
    if (held >= 8) *packed++ = window, window >>= 8, held -= 8;
  }
  if (held > 0) *packed = window;
}

std::span<std::byte> take_room(const Context& context, Layout& layout, const TensorInfo* VersionInfo::* side,
                               int32_t index) {
  size_t bytes = 0;
  for (const VersionInfo& version : versions()) {
    const TensorInfo& tensor = (version.*side)[index];
    if (context.packs(tensor)) bytes = std::max<size_t>(bytes, static_bytes(tensor));
  }
  return {layout.take<std::byte>(bytes), bytes};
}

void* room_for(Context& context, std::span<std::byte> reserved, int64_t count) {
  return count != 0 && count <= std::ssize(reserved) ? reserved.data() : kiln_rt_allocate(&context, count);
}

void* packed_data(Context& context, Subject subject, const DLTensor& tensor) {
  if (tensor.device.device_type == kDLCPU || context.gpu == nullptr) return checked_data(context, subject, tensor);
  context.fail(KILN_INVALID_ARGUMENT)
      << subject << " is packed " << name_of(tensor.dtype)
      << " in a GPU's memory, where kernels take a byte for each element"
      << "\n  help: pass it in CPU memory, or pad it and set KilnOptions.pads_sub_byte_types";
  return nullptr;
}

}  // namespace

void lay_out_packing(Context& context, Layout& layout) {
  const std::span inputs(kiln_model_info.input_tensors, kiln_model_info.input_tensor_count);
  const std::span outputs(kiln_model_info.output_tensors, kiln_model_info.output_tensor_count);
  const auto packs = [&](const TensorInfo& tensor) { return context.packs(tensor); };
  if (std::ranges::none_of(inputs, packs) && std::ranges::none_of(outputs, packs)) return;
  Packing& packing = context.packing;
  packing = {layout.take<DLTensor>(inputs.size()), layout.take<std::span<std::byte>>(inputs.size()),
             layout.take<Packing::Output>(outputs.size())};
  for (int32_t i = 0; i < std::ssize(inputs); ++i) {
    const std::span room = take_room(context, layout, &VersionInfo::inputs, i);
    if (packing.inputs != nullptr) packing.input_rooms[i] = room;
  }
  for (int32_t i = 0; i < std::ssize(outputs); ++i) {
    const std::span room = take_room(context, layout, &VersionInfo::outputs, i);
    if (packing.inputs != nullptr) packing.outputs[i] = {.room = room};
  }
}

const DLTensor* unpack_inputs(Context& context, const DLTensor* inputs) {
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    DLTensor& input = context.packing.inputs[i] = inputs[i];
    if (!context.packs(context.version->inputs[i])) continue;
    const int64_t count = context.inputs[i].count();
    const void* const packed = packed_data(context, {Side::kInput, i}, input);
    input.data = packed == nullptr ? nullptr : room_for(context, context.packing.input_rooms[i], count);
    if (input.data == nullptr) return nullptr;
    input.byte_offset = 0;
    unpack(static_cast<const uint8_t*>(packed), static_cast<uint8_t*>(input.data), count, input.dtype.bits);
  }
  return context.packing.inputs;
}

void* room_for_packed_output(Context& context, int32_t index, const int64_t* shape, int64_t count, void* owned) {
  Packing::Output& output = context.packing.outputs[index];
  output.count = count;
  if (owned != nullptr) return output.padded = output.packed = owned;
  if (!check_output_buffer(context, index, shape)) return nullptr;
  output.packed = packed_data(context, {Side::kOutput, index}, context.outputs[index]);
  return output.padded = output.packed == nullptr ? nullptr : room_for(context, output.room, count);
}

void pack_outputs(Context& context) {
  for (int32_t i = 0; i < kiln_model_info.output_tensor_count; ++i) {
    const TensorInfo& info = context.version->outputs[i];
    if (!context.packs(info)) continue;
    const Packing::Output& output = context.packing.outputs[i];
    pack(static_cast<const uint8_t*>(output.padded), static_cast<uint8_t*>(output.packed), output.count,
         to_dlpack(info.dtype).bits);
  }
}

}  // namespace kiln::runtime
