#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

#include "kiln/abi.h"
#include "runtime/cpu_features.h"
#include "runtime/dtype.h"
#include "runtime/generation.h"
#include "runtime/host_interface.h"
#include "runtime/memory.h"
#include "runtime/message.h"
#include "runtime/overlap.h"
#include "runtime/packing.h"
#include "runtime/pool.h"
#include "runtime/states.h"
#include "runtime/worker.h"

namespace kiln::runtime {

inline std::span<const VersionInfo> versions() {
  return {kiln_model_info.versions, static_cast<size_t>(kiln_model_info.version_count)};
}

/// With a byte or more for each element; 0 if its shape is not static.
int64_t static_bytes(const TensorInfo& tensor);

struct GpuSession;

/// An output tensor whose memory the context provides.
struct OwnedOutput {
  void* block = nullptr;
  /// The run before's, while that may be an input of this one.
  void* retired = nullptr;
  /// In a step, the memory of a state that stays where it is. There is no block then.
  void* place = nullptr;
  int64_t bytes = 0;
  int64_t *shape = nullptr, *strides = nullptr;
  bool is_wanted = false;
};

struct Context {
  /// First, because the host program passes the context as a kernel's `user_context`.
  Worker caller;
  KilnOptions options = {};
  /// Those that some version needs and this machine has.
  CpuFeatures cpu_features = 0;
  /// False if `create` failed.
  bool is_usable = false;
  /// Whether `create` found no usable GPU, and settled for the versions that need none.
  bool lacks_gpu = false;
  /// Once `create` has chosen it, the best that it can run. Only its weights are derived.
  const char* target = nullptr;
  /// Null unless a GPU is open.
  GpuSession* gpu = nullptr;

  KilnStatus status = KILN_OK;
  /// The size of a kernel's temporary that could not be had. Set by any thread.
  std::atomic<size_t> refused_scratch = 0;

  /// Holds this struct and its arrays.
  Region tables;
  /// Holds the scratch stacks and the arena of static shapes.
  Region workspace;
  std::span<std::byte> static_arena;
  Region grown_arena;
  BlockCache blocks;

  Pool pool;
  Pool::Slot* slots = nullptr;
  Worker* workers = nullptr;

  /// The first version for the shapes in `inputs`, or null.
  const VersionInfo* first_fit = nullptr;
  /// That, or the alternative to it that is being tried.
  const VersionInfo* version = nullptr;
  /// Whether `version` has failed only because the inputs are another case's.
  bool is_other_case = false;
  Tensor* inputs = nullptr;
  int64_t* input_sizes = nullptr;
  void* frame = nullptr;

  /// The caller's, during a run.
  DLTensor* outputs = nullptr;
  OwnedOutput* owned_outputs = nullptr;
  /// The sizes of all outputs end to end: for the current run, for what `output_shapes` last gave, and for
  /// OwnedOutput::shape. Callers hold pointers into the last two.
  int64_t *prepared_sizes = nullptr, *promised_sizes = nullptr, *owned_sizes = nullptr;
  /// The strides that go with those two.
  int64_t *promised_strides = nullptr, *owned_strides = nullptr;

  Extent* extents = nullptr;
  Packing packing;

  States states;
  Generation generation;
  /// What kiln_rt_room and kiln_rt_wanted_rows give.
  int64_t room = 0, wanted_rows = StepLimits().rows;

  /// Whether the run is in an odd trip of a loop.
  bool is_odd_trip = false;

  /// How many times a random operator has run, which is its place in a seed's series.
  uint64_t random_draws = 0;

  /// One of each for every step of every version; null unless profiling.
  StepRecord* records = nullptr;
  KilnKernelProfile* profile = nullptr;

  Message error;

  [[nodiscard]] bool can_run(const VersionInfo& code) const {
    return includes(cpu_features, code.cpu_features) && (code.uses_gpu == 0 || !lacks_gpu) &&
           (target == nullptr || code.target == target);
  }

  /// Whether the caller has several of the tensor's elements in a byte.
  [[nodiscard]] bool packs(const TensorInfo& tensor) const {
    return options.pads_sub_byte_types == 0 && to_dlpack(tensor.dtype).bits < 8;
  }

  /// Gives false, with the error recorded, if the caller wants the run to end.
  bool may_go_on() {
    if (options.cancel.is_requested == nullptr || options.cancel.is_requested(options.cancel.user) == 0) return true;
    fail(KILN_CANCELLED) << "the run was cancelled";
    return false;
  }

  void clear_error() {
    status = KILN_OK;
    error.clear();
  }
  /// Starts the error's text.
  Message& fail(KilnStatus reason) {
    error.clear();
    status = reason;
    return error;
  }
  void fail_for_memory(uint64_t bytes);
};

/// Finds the version and the arena size for these inputs, and fills `prepared_sizes`; -1 after an error.
int64_t prepare(Context& context, const DLTensor* inputs, int32_t input_count);

/// The context, cleared for a new call, or null if `create` did not succeed.
Context* begin_call(KilnContext* handle);

/// Follows bind_input_shapes. `limits` is null for a plain run.
void run_bound(Context& context, const DLTensor* inputs, DLTensor* outputs, const StepLimits* limits);

/// Gives null after an error.
void* reserve_arena(Context& context, uint64_t bytes);

/// Fills `strides`, which DLPack requires since version 1.2, unless a size is not known.
DLTensor describe_output(const TensorInfo& info, void* data, int64_t* shape, int64_t* strides);

}  // namespace kiln::runtime
