// Presents the host program's tables in the form of the public ABI.
#include <algorithm>
#include <atomic>
#include <cstring>
#include <utility>

#include "runtime/context.h"
#include "runtime/dtype.h"
#include "runtime/exports.h"

namespace kiln::runtime {
namespace {

std::atomic<KilnModelInfo*> description;

/// Fills the arrays only if the layout has memory.
KilnSignature describe_side(Layout& layout, std::span<const PortInfo> ports, std::span<const TensorInfo> tensors) {
  size_t axes = 0;
  for (const TensorInfo& tensor : tensors) axes += tensor.rank;
  auto* const public_ports = layout.take<KilnPort>(ports.size());
  auto* const public_tensors = layout.take<KilnTensorInfo>(tensors.size());
  auto* sizes = layout.take<int64_t>(axes);
  auto* names = layout.take<const char*>(axes);
  if (public_ports == nullptr) return {};

  for (KilnPort* next = public_ports; const PortInfo& port : ports) {
    *next++ = {port.name, port.is_sequence, port.is_optional, port.first_tensor, port.tensor_count};
    for (int32_t i = port.first_tensor; i < port.first_tensor + port.tensor_count; ++i) {
      public_tensors[i] = {port.name, to_dlpack(tensors[i].dtype), tensors[i].rank, sizes, names};
      for (const AxisInfo& axis : std::span(tensors[i].axes, tensors[i].rank)) {
        *sizes++ = axis.name == nullptr ? axis.lower : -1;
        *names++ = axis.name == nullptr ? "" : axis.name;
      }
    }
  }
  return {static_cast<int32_t>(ports.size()), static_cast<int32_t>(tensors.size()), public_ports, public_tensors};
}

const char* describe_targets(Layout& layout) {
  size_t capacity = 1;
  for (const VersionInfo& version : versions()) capacity += std::strlen(version.target) + 2;
  char* const text = layout.take<char>(capacity);
  if (text == nullptr) return nullptr;
  const char* previous = "";
  char* end = text;
  for (const VersionInfo& version : versions()) {
    if (std::strcmp(std::exchange(previous, version.target), version.target) == 0) continue;
    if (end != text) end = std::copy_n(", ", 2, end);
    end = std::copy_n(version.target, std::strlen(version.target), end);
  }
  *end = '\0';
  return text;
}

const KilnState* describe_states(Layout& layout) {
  auto* const states = layout.take<KilnState>(kiln_model_info.state_count);
  if (states == nullptr) return nullptr;
  for (KilnState* next = states; const StateInfo& state : state_infos())
    *next++ = {state.input, state.output, static_cast<int32_t>(state.growing_axis)};
  return states;
}

KilnModelInfo* describe(Layout& layout) {
  const ModelInfo& model = kiln_model_info;
  auto* const place = layout.take<KilnModelInfo>(1);
  const KilnModelInfo info = {
      KILN_ABI_VERSION,
      describe_side(layout, std::span(model.inputs, model.input_count),
                    std::span(model.input_tensors, model.input_tensor_count)),
      describe_side(layout, std::span(model.outputs, model.output_count),
                    std::span(model.output_tensors, model.output_tensor_count)),
      describe_targets(layout),
      model.state_count,
      describe_states(layout),
  };
  if (place != nullptr) *place = info;
  return place;
}

size_t description_bytes() {
  Layout measure;
  describe(measure);
  return measure.size();
}

__attribute__((destructor)) void free_description() {
  if (KilnModelInfo* const made = description.exchange(nullptr)) os::release(made, description_bytes());
}

}  // namespace
}  // namespace kiln::runtime

using namespace kiln::runtime;

const KilnModelInfo* kiln_export_describe() {
  KilnModelInfo* existing = description.load();
  if (existing != nullptr) return existing;
  Layout layout(os::allocate(description_bytes()));
  KilnModelInfo* const made = describe(layout);
  if (description.compare_exchange_strong(existing, made)) return made;
  if (made != nullptr) os::release(made, description_bytes());
  return existing;
}

const KilnApi* kiln_export_tensorkiln_api() {
  static constexpr KilnApi kApi = {
      .abi_version = KILN_ABI_VERSION,
      .describe = kiln_export_describe,
      .create = kiln_export_create,
      .run = kiln_export_run,
      .last_error = kiln_export_last_error,
      .destroy = kiln_export_destroy,
      .output_shapes = kiln_export_output_shapes,
      .memory_needed = kiln_export_memory_needed,
      .profile = kiln_export_profile,
      .gpu_name = kiln_export_gpu_name,
      .step = kiln_export_step,
      .reset_states = kiln_export_reset_states,
      .get_state = kiln_export_get_state,
      .set_state = kiln_export_set_state,
      .generate = kiln_export_generate,
      .begin_generation = kiln_export_begin_generation,
      .next_token = kiln_export_next_token,
  };
  return &kApi;
}
