#include "runtime/overlap.h"

#include <algorithm>
#include <tuple>

#include "runtime/dtype.h"
#include "runtime/gpu/driver.h"
#include "runtime/validate.h"

namespace kiln::runtime {
namespace {

using Owner = Extent::Owner;

/// 0 for a tensor that other checks will refuse.
uint64_t bytes_of(const Context& context, const DLTensor& tensor, const TensorInfo& info) {
  // The description has an output's highest rank, and the inputs have been checked.
  const bool has_shape = tensor.ndim == 0 || (tensor.ndim > 0 && tensor.ndim <= info.rank && tensor.shape != nullptr);
  if (tensor.data == nullptr || !has_shape || !same_type(tensor.dtype, to_dlpack(info.dtype))) return 0;
  uint64_t count = 1;
  for (const int64_t size : std::span(tensor.shape, tensor.ndim))
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > INT32_MAX) return 0;
  return context.packs(info) ? (count * tensor.dtype.bits + 7) / 8 : count * element_bytes(tensor.dtype);
}

std::span<Extent> gather_extents(Context& context, const DLTensor* inputs) {
  Extent* next = context.extents;
  const auto add = [&](const DLTensor& tensor, const TensorInfo& info, Owner owner, int32_t index) {
    const uint64_t bytes = bytes_of(context, tensor, info);
    if (bytes == 0) return;
    GpuPlace start = {.offset = reinterpret_cast<int64_t>(tensor.data)};
    if (tensor.device.device_type != kDLCPU && context.gpu != nullptr) start = driver().start_of(tensor);
    const uint64_t begin = start.offset + tensor.byte_offset;
    *next++ = {start.memory, begin, begin + bytes, owner, index};
  };
  for (int32_t i = 0; i < kiln_model_info.output_tensor_count; ++i) {
    const OwnedOutput& last = context.owned_outputs[i];
    const auto block = reinterpret_cast<uint64_t>(last.block);
    if (block != 0 && last.bytes != 0) *next++ = {0, block, block + last.bytes, Owner::kLastResult, i};
    if (context.outputs[i].data != last.block)
      add(context.outputs[i], kiln_model_info.output_tensors[i], Owner::kOutput, i);
  }
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i)
    add(inputs[i], context.version->inputs[i], Owner::kInput, i);
  return {context.extents, next};
}

void refuse(Context& context, const Extent& output, const Extent& other) {
  const auto shared = static_cast<int64_t>(std::min(output.end, other.end) - std::max(output.begin, other.begin));
  context.fail(KILN_INVALID_ARGUMENT) << "the buffer for " << Subject{Side::kOutput, output.index} << " shares "
                                      << shared << " bytes with "
                                      << (other.owner == Owner::kLastResult ? "the context's memory for " : "")
                                      << Subject{other.owner == Owner::kInput ? Side::kInput : Side::kOutput,
                                                 other.index}
                                      << "\n  help: give it a buffer of its own, or NULL data for the context's memory";
}

}  // namespace

bool check_no_overlap(Context& context, const DLTensor* inputs) {
  const std::span extents = gather_extents(context, inputs);
  std::ranges::sort(extents, {},
                    [](const Extent& extent) { return std::tuple(extent.base, extent.begin, extent.owner); });
  // Of those that begin earlier, the one that ends last. If any of them is an output that reaches this far, it is that.
  const Extent* furthest = nullptr;
  for (const Extent& extent : extents) {
    if (furthest == nullptr || furthest->base != extent.base || furthest->end <= extent.begin) {
      furthest = &extent;
    } else if (extent.owner == Owner::kOutput || furthest->owner == Owner::kOutput) {
      extent.owner == Owner::kOutput ? refuse(context, extent, *furthest) : refuse(context, *furthest, extent);
      return false;
    } else if (extent.end > furthest->end) {
      furthest = &extent;
    }
  }
  return true;
}

}  // namespace kiln::runtime
