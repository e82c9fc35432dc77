#pragma once

#include <map>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "codegen/host/emitter.h"
#include "codegen/kernel.h"
#include "runtime/gpu/interface.h"

namespace kiln::host {

/// The PTX or OpenCL C of each kernel with launches, by its symbol.
using GpuSources = std::unordered_map<std::string, std::string_view>;

/// Numbers the sources and the functions that the versions of a library launch, in order of first use.
class GpuCode {
 public:
  GpuCode(Emitter& emitter, const GpuSources& sources) : emitter_(emitter), sources_(sources) {}

  /// The position in GpuInfo::functions.
  int64_t function_of(const Kernel& kernel, const Launch& launch);
  /// The address of a GpuInfo with the functions so far.
  Value describe(const Target& target, int64_t weight_offset, int64_t weight_bytes);

 private:
  Emitter& emitter_;
  const GpuSources& sources_;
  std::unordered_map<std::string, int64_t> source_positions_;
  std::map<std::pair<int64_t, std::string>, int64_t> function_positions_;
  std::vector<Value> texts_;
  std::vector<Record<runtime::GpuFunction>> functions_;
};

}  // namespace kiln::host
