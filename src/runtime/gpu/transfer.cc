// Brings a run's inputs to the side on which its version reads them, and its outputs to where the caller wants them.
#include <algorithm>

#include "runtime/dtype.h"
#include "runtime/gpu/session.h"
#include "runtime/validate.h"

namespace kiln::runtime {
namespace {

/// Sets the caller's end of a transfer whose `bytes` is known.
bool locate(GpuSession& session, Transfer& transfer, Subject subject, const DLTensor& tensor) {
  Context& context = *session.queue.context;
  if (transfer.bytes == 0 || tensor.device.device_type == kDLCPU) {
    transfer.callers = {.host = checked_data(context, subject, tensor)};
    return transfer.callers.host != nullptr;
  }
  if (!check_layout(context, subject, tensor)) return false;
  Message fault;
  if (tensor.byte_offset > static_cast<uint64_t>(GpuBlocks::kLargestBlock - transfer.bytes)) {
    fault << " has a byte_offset beyond any GPU's memory";
    transfer.access = Access::kRefused;
  } else {
    transfer.access = driver().inspect(session.queue, tensor, transfer.bytes, subject.side == Side::kOutput, fault);
  }
  if (transfer.access == Access::kRefused) {
    context.fail(KILN_INVALID_ARGUMENT) << subject << fault.c_str();
    return false;
  }
  session.blocks[transfer.callers_block].memory = reinterpret_cast<GpuMemory>(tensor.data);
  transfer.callers = {.address =
                          GpuBlocks::address_of(transfer.callers_block) + static_cast<int64_t>(tensor.byte_offset)};
  return true;
}

int64_t room_on_gpu(GpuSession& session, const Transfer& transfer) {
  if (transfer.bytes == 0) return GpuBlocks::address_of(kEmptyBlock);
  if (transfer.callers.address != 0 && transfer.access == Access::kInPlace && transfer.bytes % kGpuAlignment == 0)
    return transfer.callers.address;
  if (transfer.bytes <= session.blocks[transfer.staging_block].bytes)
    return GpuBlocks::address_of(transfer.staging_block);
  return session.blocks.allocate(session.queue, transfer.bytes);
}

void* room_on_host(GpuSession& session, const Transfer& transfer) {
  if (transfer.callers.host != nullptr) return transfer.callers.host;
  if (transfer.bytes <= std::ssize(transfer.host_staging)) return transfer.host_staging.data();
  return kiln_rt_allocate(session.queue.context, transfer.bytes);
}

/// Sets our end of a transfer, and gives it as the host program takes it; null after an error.
void* find_room(GpuSession& session, Transfer& transfer, const TensorInfo& info) {
  if (info.is_on_gpu != 0) {
    transfer.ours = {.address = room_on_gpu(session, transfer)};
    return to_pointer<void>(transfer.ours.address);
  }
  transfer.ours = {.host = room_on_host(session, transfer)};
  return transfer.ours.host;
}

bool send(GpuSession& session, Transfer::End to, Transfer::End from, int64_t bytes) {
  if (bytes == 0 || to == from) return true;
  const GpuPlace destination = session.blocks.place_of(to.address), source = session.blocks.place_of(from.address);
  if (from.host != nullptr) return driver().upload(session.queue, destination, from.host, bytes);
  if (to.host != nullptr) return driver().download(session.queue, to.host, source, bytes);
  return driver().copy(session.queue, destination, source, bytes);
}

bool locate_inputs(Context& context, const DLTensor* inputs) {
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    Transfer& transfer = context.gpu->inputs[i];
    transfer.bytes = context.inputs[i].count() * element_bytes(inputs[i].dtype);
    if (!locate(*context.gpu, transfer, {Side::kInput, i}, inputs[i])) return false;
    context.inputs[i].data = transfer.callers.host;
  }
  return true;
}

}  // namespace

bool begin_gpu_run(Context& context, const DLTensor* inputs) {
  if (!check_not_forked(context) || !driver().enter(context.gpu->queue)) return false;
  if (locate_inputs(context, inputs)) return true;
  driver().leave(context.gpu->queue);
  return false;
}

bool stage_gpu_inputs(Context& context) {
  GpuSession& session = *context.gpu;
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    Transfer& transfer = session.inputs[i];
    context.inputs[i].data = find_room(session, transfer, context.version->inputs[i]);
    if (context.inputs[i].data == nullptr || !send(session, transfer.ours, transfer.callers, transfer.bytes))
      return false;
  }
  const auto is_download = [](const Transfer& input) {
    return input.ours.host != nullptr && input.callers.address != 0;
  };
  return std::ranges::none_of(session.inputs, is_download) || driver().finish(session.queue);
}

void* gpu_output(Context& context, int32_t index, const int64_t* shape, int64_t bytes, void* owned) {
  GpuSession& session = *context.gpu;
  Transfer& transfer = session.outputs[index];
  transfer.bytes = bytes;
  if (owned != nullptr) {
    transfer.callers = {.host = owned};
  } else if (!check_output_buffer(context, index, shape) ||
             !locate(session, transfer, {Side::kOutput, index}, context.outputs[index])) {
    return nullptr;
  }
  return find_room(session, transfer, context.version->outputs[index]);
}

void end_gpu_run(Context& context) {
  GpuSession& session = *context.gpu;
  for (const Transfer& output : session.outputs)
    if (context.status == KILN_OK) send(session, output.callers, output.ours, output.bytes);
  driver().finish(session.queue);
  session.blocks.end_run(session.queue);
  driver().leave(session.queue);
}

}  // namespace kiln::runtime
