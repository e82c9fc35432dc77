#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "runtime/gpu/blocks.h"
#include "runtime/gpu/driver.h"
#include "runtime/gpu/recordings.h"

namespace kiln::runtime {

// The fixed blocks of a session. Two for each Transfer follow them.
inline constexpr int64_t kWeightsBlock = 1;
inline constexpr int64_t kArenaBlock = 2;
/// Stands for every empty input and output.
inline constexpr int64_t kEmptyBlock = 3;
inline constexpr int64_t kFirstTransferBlock = 4;

/// How one input or output tensor gets between where the caller has it and where the version does.
struct Transfer {
  /// One of the two is set, unless the tensor is empty.
  struct End {
    void* host = nullptr;
    int64_t address = 0;
    bool operator==(const End&) const = default;
  };

  /// The number of the block that stands for the caller's memory on the GPU.
  int64_t callers_block = 0;
  /// Room for a copy on either side, if the tensor has a static shape there.
  int64_t staging_block = 0;
  std::span<std::byte> host_staging;

  // For the current run.
  End callers, ours;
  int64_t bytes = 0;
  Access access = Access::kInPlace;
};

/// The part of a Context that serves a GPU.
struct GpuSession {
  GpuQueue queue;
  Resident* resident = nullptr;
  GpuBlocks blocks;
  Recordings recordings;
  std::span<Transfer> inputs, outputs;
};

/// Records an error if the driver cannot be called in this process.
bool check_not_forked(Context& context);

// GpuHooks' functions for a run.
bool begin_gpu_run(Context& context, const DLTensor* inputs);
bool stage_gpu_inputs(Context& context);
void* gpu_output(Context& context, int32_t index, const int64_t* shape, int64_t bytes, void* owned);
void end_gpu_run(Context& context);

}  // namespace kiln::runtime
