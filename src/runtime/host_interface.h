#pragma once
// The contract between the host program that the compiler generates for a model, and the runtime linked beside it.
// Both sides are built from one source tree, so it carries no version.
//
// The runtime is the static library `kiln_runtime`, which the compiler embeds. Only the parts that a model uses are
// linked. It is built for the baseline of each architecture, position independent, with hidden visibility and a section
// for each function, and uses no exceptions, RTTI or libstdc++: only os/os.h, and the C functions that
// src/codegen/stubs/functions.cmake lists.
// A function of it named `kiln_export_NAME` is exported as `<prefix>_NAME`.

#include <cstdint>
#include <initializer_list>

namespace kiln::runtime {

/// The runtime's state for one caller. It is also the `user_context` that kernels are given.
struct Context;
struct Derivation;
struct GpuInfo;
struct StateInfo;
struct StateUse;
enum class InputRole : int32_t;

inline constexpr int64_t kAlignment = 64;
/// As in ir/element_limit.h.
inline constexpr int64_t kMaxElements = 2'147'000'000;

// The compiler fills in the tables below with its own, 64-bit layout. KILN_WORD starts a member on a multiple of 8
// bytes, and goes on what follows a pointer, so that a 32-bit runtime has that layout too.
#define KILN_WORD alignas(8)

/// Dense and row-major. `data` is aligned to the element size and never null: one element must be readable there even
/// if the tensor has none.
struct Tensor {
  void* data;
  KILN_WORD const int64_t* shape;
  KILN_WORD int32_t rank;
  /// Numbered as in ONNX's TensorProto. A type narrower than a byte takes a byte.
  int32_t dtype;

  template <typename T>
  [[nodiscard]] T* as() const {
    return static_cast<T*>(data);
  }
  [[nodiscard]] int64_t count() const {
    int64_t product = 1;
    for (int32_t axis = 0; axis < rank; ++axis) product *= shape[axis];
    return product;
  }
};
static_assert(sizeof(Tensor) == 24);

// The tables that describe a model.

struct AxisInfo {
  /// The sizes that it may have. They are equal for a static axis.
  int64_t lower, upper;
  /// Null for a static axis, else a symbol's name or an expression as text. Input axes of one name must be equal.
  const char* name;
};
static_assert(sizeof(AxisInfo) == 24);

struct TensorInfo {
  const AxisInfo* axes;
  KILN_WORD int32_t rank;
  int32_t dtype;
  /// Not 0 if the version reads or writes it in a GPU's memory. See gpu/interface.h.
  int64_t is_on_gpu;
};
static_assert(sizeof(TensorInfo) == 24);

/// An input or output, carried by consecutive tensors as `Port` in ir/module.h describes.
struct PortInfo {
  const char* name;
  KILN_WORD int32_t first_tensor;
  int32_t tensor_count;
  int32_t is_sequence, is_optional;
};
static_assert(sizeof(PortInfo) == 24);

/// A kernel call or a runtime operator.
struct StepInfo {
  const char* name;
  /// The names of the model's nodes that it came from.
  KILN_WORD const char* const* nodes;
  int64_t node_count;
};
static_assert(sizeof(StepInfo) == 24);

/// A profiled run adds to these: a step in a loop runs many times, and one with empty results not at all.
struct StepRecord {
  int64_t calls, nanoseconds, flops, bytes;
};

/// The model compiled for one target and one family of input shapes.
struct VersionInfo {
  const TensorInfo* inputs;
  KILN_WORD const TensorInfo* outputs;
  KILN_WORD const StepInfo* steps;
  /// As `--target` spells it. The versions of one target are consecutive.
  KILN_WORD const char* target;
  KILN_WORD int32_t step_count;
  /// The CpuFeature bits that its code needs.
  uint32_t cpu_features;
  /// The host program's variables.
  int64_t frame_bytes;
  /// The part of the arena that does not depend on input shapes: all of it, if they are static.
  int64_t arena_bytes;
  /// The largest of KernelObject's figures of these names.
  int64_t shared_scratch, task_scratch;
  /// Not 0 if a run may also call `kiln_rt_allocate`, for control flow or for sizes that depend on data.
  int64_t allocates;
  /// Not 0 if it needs ModelInfo::gpu, and then as `arena_bytes`, for the arena in the GPU's memory.
  int64_t uses_gpu, gpu_arena_bytes;
  /// Not 0 if it is another case of the version before it, whose ranks may differ. A run goes on to it if that fails.
  int32_t is_alternative;
  /// Not 0 if only `run` can tell whether this is the inputs' case.
  int32_t assumes_of_data;

  /// Checks what the graph requires of the input sizes, and gives the bytes of arena that a run needs, or -1 after
  /// `kiln_rt_fail`. The caller has checked the inputs against `inputs`, and that none has over kMaxElements.
  /// Reads only their shapes. Writes the sizes of every output tensor's axes end to end to `output_sizes`, with -1
  /// for one that depends on data. `frame` holds `frame_bytes` and is aligned to 8; its contents do not matter.
  KILN_WORD int64_t (*prepare)(Context* context, void* frame, const Tensor* inputs, int64_t* output_sizes);
  /// Follows a `prepare` of the same frame and inputs. `arena` is aligned to kAlignment. `profile` is null or has one
  /// record for each step. Gives 0, or 1 after `kiln_rt_fail`.
  KILN_WORD int32_t (*run)(Context* context, void* frame, const Tensor* inputs, void* arena, StepRecord* profile);

  /// One for each of ModelInfo::states.
  KILN_WORD const StateUse* states;
  /// The indices of those of ModelInfo::derivations whose weights it reads.
  KILN_WORD const int64_t* derivations;
  int64_t derivation_count;
};
static_assert(sizeof(VersionInfo) == 144);

struct ModelInfo {
  const char* prefix;
  KILN_WORD const PortInfo* inputs;
  KILN_WORD const PortInfo* outputs;
  /// As `describe` gives them.
  KILN_WORD const TensorInfo *input_tensors, *output_tensors;
  /// A run starts with the first that the CPU and the input shapes fit. The most general come last.
  KILN_WORD const VersionInfo* versions;
  /// Mapped read-only from the library's file, starting on a page.
  KILN_WORD const void* weights;
  int64_t weight_bytes;
  const Derivation* derivations;
  int64_t derivation_count, derived_bytes;
  int32_t input_count, output_count;
  int32_t input_tensor_count, output_tensor_count;
  int64_t version_count;
  /// Null if no version uses a GPU.
  const GpuInfo* gpu;

  /// See state_tables.h.
  KILN_WORD const StateInfo* states;
  /// One for each input tensor, if there are logits.
  KILN_WORD const InputRole* roles;
  KILN_WORD int32_t state_count;
  /// The output tensor that generation chooses tokens by, or -1.
  int32_t logits;
};
static_assert(sizeof(ModelInfo) == 144);

// What the host program defines.
extern "C" __attribute__((visibility("hidden"))) const ModelInfo kiln_model_info;

// What the runtime defines, beside Halide's hooks (see KernelObject). The host program calls these on the thread that
// called it. One that gives null has recorded the error.
extern "C" {

/// A block aligned to kAlignment, of at least that size even if `bytes` is 0. Released blocks are kept for reuse, so
/// that repeated runs do not reach the allocator. The runtime takes back what a failed run leaves unreleased.
void* kiln_rt_allocate(Context* context, int64_t bytes);
/// A block of `bytes` that starts with the `used` bytes at `past`. If `is_block`, that is one from kiln_rt_allocate,
/// and is itself given where it has room. Sizes are rounded up by a share of themselves, so it usually has.
void* kiln_rt_extend(Context* context, void* past, int64_t is_block, int64_t used, int64_t bytes);
/// Ignores null.
void kiln_rt_release(Context* context, void* block);

/// Where output tensor `index` is to be written: the caller's buffer or the runtime's. Called once for each output in a
/// run that succeeds, in any order. `shape` is valid only during the call. Like Tensor::data, it is not null when
/// empty.
void* kiln_rt_output(Context* context, int32_t index, const int64_t* shape, int64_t bytes);

/// See derivation.h.
const void* kiln_rt_derived_weights();

/// The values of the two symbols of ir/state.h.
int64_t kiln_rt_room(Context* context);
int64_t kiln_rt_wanted_rows(Context* context);

/// Gives 0 if the run is cancelled.
int64_t kiln_rt_may_go_on(Context* context);

/// Comes before each trip of a loop, and after the last with 0.
void kiln_rt_set_trip(Context* context, int64_t trip);

/// Comes before a guard that only tells one case of the model from another, so that its failure explains no error.
void kiln_rt_assume(Context* context, int64_t holds);

/// Records an error, unless this run has one already: `message` with its first `count` "{}" replaced by `numbers`, and
/// then `trailer` as it is (the lines that name the node and the remedy).
void kiln_rt_fail(Context* context, const char* message, const int64_t* numbers, int32_t count, const char* trailer);
}

/// What a runtime operator is given. See `Op::runtime_rule`.
///
///   KILN_RUNTIME_OP(nonzero) {   // RuntimeCall::function is "nonzero"
///     const Tensor& x = call.inputs[0];
///     auto* indices = call.result<int64_t>(0, {x.rank, found});
///     if (indices == nullptr) return false;
///     ...
///     return true;
///   }
///
/// It is called even when operands are empty, and must obtain every result exactly once unless it fails. An axis of a
/// result that the relation made a fresh symbol takes its size from that; any other must have the relation's size.
struct OpCall {
  Context* context;
  const Tensor* inputs;
  const int64_t* integers;
  const double* reals;
  int32_t input_count, result_count, integer_count, real_count;

  /// Uninitialised storage for a result, or null after an error.
  void* result_storage(int32_t index, const int64_t* shape, int32_t rank);
  template <typename T>
  T* result(int32_t index, std::initializer_list<int64_t> shape) {
    return static_cast<T*>(result_storage(index, shape.begin(), static_cast<int32_t>(shape.size())));
  }

  /// Uninitialised memory that lasts until the operator returns, or null after an error.
  void* temporary_storage(int64_t count, int64_t element_bytes);
  template <typename T>
  T* temporary(int64_t count) {
    return static_cast<T*>(temporary_storage(count, sizeof(T)));
  }

  /// How many parts to share `items` among, if all of them together take about `cycles`. At least 1.
  [[nodiscard]] int parts_for(int64_t items, int64_t cycles) const;
  /// Calls `body(part, item)` for each item, with the parts on several threads at once. It must not use this call.
  template <typename Body>
  void in_parts(int parts, int64_t items, const Body& body) {
    auto share = [&](int part) {
      for (int64_t item = items * part / parts; item < items * (part + 1) / parts; ++item) body(part, item);
    };
    run_parts(parts, &share, [](void* /*worker*/, int part, uint8_t* closure) {
      (*reinterpret_cast<decltype(share)*>(closure))(part);
      return 0;
    });
  }
  void run_parts(int parts, void* closure, int (*task)(void* worker, int part, uint8_t* closure));

  /// `return call.fail("k is {}, but the axis has {} elements", {k, size});` reports under the node's name.
  bool fail(const char* message, std::initializer_list<int64_t> numbers = {});
};

}  // namespace kiln::runtime

/// Defines a runtime operator, which gives false once an error is recorded.
#define KILN_RUNTIME_OP(name) extern "C" bool kiln_op_##name(::kiln::runtime::OpCall& call)
