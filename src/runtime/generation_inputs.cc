// Makes a decoder's inputs for each step: its tokens, mask and positions.
#include <algorithm>

#include "runtime/context.h"

namespace kiln::runtime {
namespace {

bool is_made(InputRole role) { return role != InputRole::kCallers && role != InputRole::kState; }

int64_t element_count(const DLTensor& tensor) { return Tensor{nullptr, tensor.shape, tensor.ndim, 0}.count(); }

size_t bytes_of(const DLTensor& tensor) { return round_up(element_count(tensor) * element_bytes(tensor.dtype) + 1); }

/// Makes every row `value(0), value(1), ...`. A float16 one may hold only zeros and ones.
template <typename Value>
void fill(const DLTensor& tensor, const Value& value) {
  const auto fill_as = [&]<typename T>(T one) {
    const int64_t width = tensor.ndim == 0 ? 1 : tensor.shape[tensor.ndim - 1];
    auto* const first = static_cast<T*>(tensor.data);
    for (T *row = first, *end = first + element_count(tensor); row != end; row += width) {
      for (int64_t i = 0; i < width; ++i) row[i] = static_cast<T>(static_cast<T>(value(i)) * one);
    }
  };
  constexpr uint16_t kHalfOne = 0x3c00;
  if (tensor.dtype.bits == 64) return fill_as(int64_t{1});
  if (tensor.dtype.bits == 16) return fill_as(kHalfOne);
  if (tensor.dtype.bits == 8) return fill_as(uint8_t{1});
  tensor.dtype.code == KILN_FLOAT ? fill_as(1.0F) : fill_as(int32_t{1});
}

}  // namespace

void lay_out_generation(Context& context, Layout& layout) {
  const ModelInfo& model = kiln_model_info;
  if (model.logits < 0) return;
  size_t axes = 0;
  for (const TensorInfo& input : std::span(model.input_tensors, model.input_tensor_count)) axes += input.rank;
  context.generation.inputs = layout.take<DLTensor>(model.input_tensor_count);
  context.generation.outputs = layout.take<DLTensor>(model.output_tensor_count);
  context.generation.sizes = layout.take<int64_t>(axes);
}

const AxisInfo* length_axis(InputRole role) {
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    const TensorInfo& input = kiln_model_info.input_tensors[i];
    if (kiln_model_info.roles[i] == role) return &input.axes[input.rank - 1];
  }
  return nullptr;
}

bool is_merged_decoder() {
  const std::span roles(kiln_model_info.roles, kiln_model_info.input_tensor_count);
  return std::ranges::count(roles, InputRole::kHasPast) > 0;
}

size_t shape_feeds(Generation& generation, int64_t past, int64_t count) {
  size_t bytes = 0;
  int64_t* sizes = generation.sizes;
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    const InputRole role = kiln_model_info.roles[i];
    if (!is_made(role)) continue;
    const TensorInfo& info = kiln_model_info.input_tensors[i];
    const bool is_flag = role == InputRole::kHasPast || role == InputRole::kOnes;
    const int64_t length = is_flag ? 1 : role == InputRole::kMask ? past + count : count;
    generation.inputs[i] = {nullptr, {kDLCPU, 0}, info.rank, to_dlpack(info.dtype), sizes, nullptr, 0};
    for (int32_t axis = 0; axis < info.rank; ++axis)
      *sizes++ = info.axes[axis].name == nullptr ? info.axes[axis].lower : axis + 1 == info.rank ? length : 1;
    bytes += bytes_of(generation.inputs[i]);
  }
  return bytes;
}

// An input of fixed length is padded at its end, which no earlier token of a causal model can see.
void fill_feeds(Generation& generation, int64_t past, int64_t count) {
  const int64_t* const tokens = generation.tokens() + past;
  std::byte* next = generation.feeds.data;
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    const InputRole role = kiln_model_info.roles[i];
    if (!is_made(role)) continue;
    DLTensor& input = generation.inputs[i];
    input.data = next;
    next += bytes_of(input);
    const int64_t flag = role == InputRole::kOnes || (role == InputRole::kHasPast && past > 0) ? 1 : 0;
    if (role == InputRole::kTokens)
      fill(input, [&](int64_t at) { return at < count ? tokens[at] : 0; });
    else if (role == InputRole::kMask)
      fill(input, [&](int64_t at) { return at < past + count ? 1 : 0; });
    else if (role == InputRole::kPositions)
      fill(input, [&](int64_t at) { return past + at; });
    else
      fill(input, [&](int64_t) { return flag; });
  }
}

}  // namespace kiln::runtime
