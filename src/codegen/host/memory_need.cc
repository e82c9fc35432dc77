#include "codegen/host/memory_need.h"

#include <algorithm>

#include "runtime/context.h"

namespace kiln::host {
namespace {

using runtime::VersionInfo;

/// The runtime's tables have a few rows for each input and output, and a few numbers for each of its axes.
constexpr int64_t kBytesForTensor = 512, kBytesForAxis = 128;
/// `memory_needed` makes a context of its own. The rest is for rounding up each table.
constexpr int64_t kFixedBytes = 2 * sizeof(runtime::Context) + 8192;

}  // namespace

MemoryNeed memory_need(const Signature& signature, const runtime::ModelInfo& model,
                       const std::vector<Record<VersionInfo>>& versions) {
  const auto most = [&](int64_t VersionInfo::* figure) {
    int64_t largest = 0;
    for (const auto& version : versions) largest = std::max(largest, version.fields.*figure);
    return largest;
  };
  MemoryNeed need{kFixedBytes + model.derived_bytes + model.derivation_count + 2 * most(&VersionInfo::frame_bytes) +
                      most(&VersionInfo::arena_bytes) + most(&VersionInfo::shared_scratch) +
                      most(&VersionInfo::task_scratch),
                  most(&VersionInfo::allocates) != 0 || model.state_count != 0};
  for (const auto* side : {&signature.inputs, &signature.outputs}) {
    for (const TensorType& type : *side) {
      need.may_grow |= !is_static(type.shape);
      const int64_t bytes = volume(type.shape).value_or(0) * byte_size(type.dtype);
      need.bytes += 2 * (kBytesForTensor + kBytesForAxis * type.rank());
      if (type.dtype != DType::kBool && bit_width(type.dtype) < 8) need.bytes += bytes;
      // The context may hold an output, in a block of up to a quarter more.
      if (side == &signature.outputs) need.bytes += bytes + bytes / 4;
    }
  }
  return need;
}

}  // namespace kiln::host
