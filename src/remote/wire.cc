#include "remote/wire.h"

#include <algorithm>
#include <new>

#include "kiln/error.h"

namespace kiln::remote {
namespace {

constexpr std::align_val_t kAlignment{64};

Error damaged() { return Error("a message between tensorkiln and its runner is damaged"); }

uint64_t byte_size(const DLTensor& tensor) {
  const std::span shape(tensor.shape, tensor.ndim);
  if (std::ranges::find(shape, 0) != shape.end()) return 0;
  uint64_t bytes = (tensor.dtype.bits + 7) / 8;
  for (const int64_t size : shape) {
    if (size < 0 || __builtin_mul_overflow(bytes, size, &bytes)) throw Error("a tensor has an impossible size");
  }
  return bytes;
}

}  // namespace

std::string_view bytes_of(const DLTensor& tensor) {
  return {static_cast<const char*>(tensor.data) + tensor.byte_offset, static_cast<size_t>(byte_size(tensor))};
}

Writer& Writer::text(std::string_view text) {
  put<uint64_t>(text.size());
  bytes_ += text;
  return *this;
}

Writer& Writer::tensors(std::span<const DLTensor> tensors, bool with_data) {
  put(static_cast<int32_t>(tensors.size()));
  for (const DLTensor& tensor : tensors) {
    const bool has_data = with_data && tensor.data != nullptr;
    put(tensor.dtype).list(std::span<const int64_t>(tensor.shape, tensor.ndim)).put<uint8_t>(has_data);
    if (has_data) text(bytes_of(tensor));
  }
  return *this;
}

void Writer::signature(const KilnSignature& side) {
  put(side.port_count);
  for (const KilnPort& port : std::span(side.ports, side.port_count))
    text(port.name).put(port.is_sequence).put(port.is_optional).put(port.first_tensor).put(port.tensor_count);
  put(side.tensor_count);
  for (const KilnTensorInfo& tensor : std::span(side.tensors, side.tensor_count)) {
    text(tensor.name).put(tensor.dtype).list(std::span(tensor.shape, tensor.ndim)).put(tensor.ndim);
    for (const char* name : std::span(tensor.dim_names, tensor.ndim)) text(name);
  }
}

Writer& Writer::description(const KilnModelInfo& info) {
  put(info.abi_version);
  signature(info.inputs);
  signature(info.outputs);
  text(info.targets);
  const std::span states =
      info.abi_version < 4 ? std::span<const KilnState>() : std::span(info.states, info.state_count);
  put(static_cast<int32_t>(states.size()));
  for (const KilnState& state : states) put(state.input).put(state.output).put(state.growing_axis);
  return *this;
}

Writer& Writer::generation(const KilnGeneration& wanted) {
  list(std::span(wanted.prompt, wanted.prompt_length)).list(std::span(wanted.stop, wanted.stop_count));
  list(std::span(wanted.suppress, wanted.suppress_count)).put(wanted.input_count);
  for (const char* name : std::span(wanted.input_names, wanted.input_count)) text(name);
  tensors(std::span(wanted.inputs, wanted.input_count), true);
  put(wanted.max_new_tokens).put(wanted.temperature).put(wanted.top_k).put(wanted.top_p);
  return put(wanted.seed).put(wanted.reuses_cache);
}

Writer& Writer::kernels(std::span<const KilnKernelProfile> kernels) {
  put(static_cast<int32_t>(kernels.size()));
  for (const KilnKernelProfile& kernel : kernels) {
    text(kernel.kernel).put(static_cast<int32_t>(kernel.node_count));
    for (const char* node : std::span(kernel.nodes, kernel.node_count)) text(node);
    put(kernel.calls).put(kernel.nanoseconds).put(kernel.flops).put(kernel.bytes);
  }
  return *this;
}

std::string_view Reader::take(uint64_t count) {
  if (count > payload_.size() - position_) throw damaged();
  position_ += count;
  return std::string_view(payload_).substr(position_ - count, count);
}

std::string_view Reader::text() { return take(get<uint64_t>()); }

int32_t Reader::count() {
  const auto count = get<int32_t>();
  if (count < 0 || static_cast<size_t>(count) > payload_.size() - position_) throw damaged();
  return count;
}

char* Reader::keep(std::string_view bytes) {
  const std::shared_ptr<void> block(operator new(bytes.size() + 1, kAlignment),
                                    [](void* memory) { operator delete(memory, kAlignment); });
  auto* const copy = static_cast<char*>(kept_.emplace_back(block).get());
  *std::ranges::copy(bytes, copy).out = '\0';
  return copy;
}

template <typename Item, typename Read>
std::span<Item> Reader::items(Read read) {
  const auto result = std::make_shared<std::vector<Item>>();
  for (int32_t left = count(); left > 0; --left) result->push_back(read());
  kept_.push_back(result);
  return *result;
}

std::span<DLTensor> Reader::tensors() {
  return items<DLTensor>([&] {
    const auto dtype = get<DLDataType>();
    const std::span shape = list<int64_t>();
    DLTensor tensor{nullptr, {kDLCPU, 0}, static_cast<int32_t>(shape.size()), dtype, shape.data(), nullptr, 0};
    if (get<uint8_t>() == 0) return tensor;
    const std::string_view data = text();
    if (data.size() != byte_size(tensor)) throw damaged();
    tensor.data = keep(data);
    return tensor;
  });
}

KilnSignature Reader::signature() {
  const std::span ports = items<KilnPort>(
      [&] { return KilnPort{keep(text()), get<int32_t>(), get<int32_t>(), get<int32_t>(), get<int32_t>()}; });
  const std::span tensors = items<KilnTensorInfo>([&] {
    const char* const name = keep(text());
    const auto dtype = get<DLDataType>();
    const std::span shape = list<int64_t>();
    const std::span dim_names = items<const char*>([&] { return keep(text()); });
    if (dim_names.size() != shape.size()) throw damaged();
    return KilnTensorInfo{name, dtype, static_cast<int32_t>(shape.size()), shape.data(), dim_names.data()};
  });
  for (const KilnPort& port : ports) {
    if (port.first_tensor < 0 || port.tensor_count < 1 || port.tensor_count > std::ssize(tensors) - port.first_tensor)
      throw damaged();
  }
  return {static_cast<int32_t>(ports.size()), static_cast<int32_t>(tensors.size()), ports.data(), tensors.data()};
}

const KilnModelInfo& Reader::description() {
  const auto info =
      std::make_shared<KilnModelInfo>(KilnModelInfo{get<uint32_t>(), signature(), signature(), keep(text())});
  kept_.push_back(info);
  const std::span states = items<KilnState>([&] { return KilnState{get<int32_t>(), get<int32_t>(), get<int32_t>()}; });
  for (const KilnState& state : states) {
    if (state.input < 0 || state.input >= info->inputs.tensor_count || state.output < 0 ||
        state.output >= info->outputs.tensor_count)
      throw damaged();
  }
  info->state_count = static_cast<int32_t>(states.size());
  info->states = states.data();
  return *info;
}

KilnGeneration Reader::generation() {
  const std::span prompt = list<int64_t>(), stop = list<int64_t>(), suppress = list<int64_t>();
  const std::span names = items<const char*>([&] { return keep(text()); });
  const std::span inputs = tensors();
  if (names.size() != inputs.size()) throw damaged();
  return {.size = sizeof(KilnGeneration),
          .prompt = prompt.data(),
          .prompt_length = std::ssize(prompt),
          .max_new_tokens = get<int64_t>(),
          .stop = stop.data(),
          .stop_count = std::ssize(stop),
          .suppress = suppress.data(),
          .suppress_count = std::ssize(suppress),
          .temperature = get<double>(),
          .top_k = get<int64_t>(),
          .top_p = get<double>(),
          .seed = get<uint64_t>(),
          .input_names = names.data(),
          .inputs = inputs.data(),
          .input_count = static_cast<int32_t>(inputs.size()),
          .reuses_cache = get<int32_t>()};
}

std::span<const KilnKernelProfile> Reader::kernels() {
  return items<KilnKernelProfile>([&] {
    const char* const name = keep(text());
    const std::span nodes = items<const char*>([&] { return keep(text()); });
    return KilnKernelProfile{name,           nodes.data(),   std::ssize(nodes), get<int64_t>(),
                             get<int64_t>(), get<int64_t>(), get<int64_t>()};
  });
}

}  // namespace kiln::remote
