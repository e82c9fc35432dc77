/* The C interface of a compiled model. Valid C99 and C++. */
#ifndef KILN_ABI_H_
#define KILN_ABI_H_

#include <stddef.h>
#include <stdint.h>

/* Tensors are DLPack's. Where dlpack.h is neither installed nor already included, the same layout is declared here. */
#if !defined(DLPACK_DLPACK_H_) && !defined(KILN_NO_DLPACK_H) && defined(__has_include)
#if __has_include(<dlpack/dlpack.h>)
#include <dlpack/dlpack.h>
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

#ifndef DLPACK_DLPACK_H_
typedef enum { kDLCPU = 1, kDLCUDA = 2, kDLOpenCL = 4 } DLDeviceType;
typedef struct {
  DLDeviceType device_type;
  int32_t device_id;
} DLDevice;
typedef struct {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
} DLDataType;
typedef struct {
  void* data;
  DLDevice device;
  int32_t ndim;
  DLDataType dtype;
  int64_t* shape;
  int64_t* strides;
  uint64_t byte_offset;
} DLTensor;
#endif

/* Rises when the interface grows. Fields and functions are only ever added, at the ends of their structs. */
#define KILN_ABI_VERSION 4

/* DLDataType.code, numbered as in DLPack 1.1. As there, elements of under 8 bits are packed, from the low bits up. */
enum {
  KILN_INT = 0,
  KILN_UINT = 1,
  KILN_FLOAT = 2,
  KILN_BFLOAT = 4,
  KILN_BOOL = 6,
  KILN_FLOAT8_E4M3FN = 10,
  KILN_FLOAT8_E4M3FNUZ = 11,
  KILN_FLOAT8_E5M2 = 12,
  KILN_FLOAT8_E5M2FNUZ = 13,
  KILN_FLOAT8_E8M0FNU = 14,
  KILN_FLOAT4_E2M1FN = 17
};

typedef enum {
  KILN_OK = 0,
  /* A wrong option, or a tensor of the wrong type, shape or layout. */
  KILN_INVALID_ARGUMENT = 1,
  KILN_UNSUPPORTED_CPU = 2,
  KILN_OUT_OF_MEMORY = 3,
  /* A node cannot take the sizes or the values that reached it. */
  KILN_RUN_FAILED = 4,
  /* There is no driver or no device, or the device cannot run the library's code. */
  KILN_UNSUPPORTED_GPU = 5,
  /* KilnOptions.cancel ended the run. */
  KILN_CANCELLED = 6
} KilnStatus;

/* One tensor that `run` takes or gives. */
typedef struct {
  const char* name;
  DLDataType dtype;
  int32_t ndim;
  /* -1 for a size that is not fixed. */
  const int64_t* shape;
  /* For each axis, the name of a size that is not fixed, or "". */
  const char* const* dim_names;
} KilnTensorInfo;

/* An input or output as the ONNX model declares it. A plain one is one tensor. A sequence is two: its items' elements
 * end to end, then their shapes as int64[items, rank], where -1 fills the row of an item of lower rank. An optional is
 * a bool of rank 0, then the tensors of its value. When that is false they hold zeros, and their free sizes are 0. */
typedef struct {
  const char* name;
  int32_t is_sequence;
  int32_t is_optional;
  /* Where its tensors start among the inputs or the outputs. */
  int32_t first_tensor;
  int32_t tensor_count;
} KilnPort;

typedef struct {
  int32_t port_count;
  int32_t tensor_count;
  const KilnPort* ports;
  const KilnTensorInfo* tensors;
} KilnSignature;

/* An output that `step` keeps in the context, as an input of the next step. */
typedef struct {
  /* Among the tensors of the inputs and of the outputs. */
  int32_t input;
  int32_t output;
  /* The axis along which steps make it longer, or -1. */
  int32_t growing_axis;
} KilnState;

typedef struct {
  uint32_t abi_version;
  KilnSignature inputs;
  KilnSignature outputs;
  /* The machines that the library has code for, such as "x86-64-v4, x86-64-v3". */
  const char* targets;

  /* Since version 4. */
  int32_t state_count;
  const KilnState* states;
} KilnModelInfo;

/* Both functions may be called from several threads at once, and `allocate` may give NULL. */
typedef struct {
  void* (*allocate)(void* user, size_t size, size_t alignment);
  void (*release)(void* user, void* memory, size_t size);
  void* user;
} KilnAllocator;

/* `run` calls job(argument, i) once for each i from 0 to count - 1, in any order and on any threads, and returns when
 * all have returned. `count` is at most KilnOptions.threads, and no job waits for another. */
typedef struct {
  void (*run)(void* user, int32_t count, void (*job)(void* argument, int32_t index), void* argument);
  void* user;
} KilnParallelFor;

/* A run calls `is_requested` on its caller's thread before each kernel and each trip of a loop, and ends if that gives
 * nonzero. It should be as quick as reading a flag, which another thread or a signal handler may set. */
typedef struct {
  int (*is_requested)(void* user);
  void* user;
} KilnCancel;

/* Zero is the default of every field. Start from kiln_default_options(). */
typedef struct {
  /* sizeof(KilnOptions), by which a library knows which fields the caller has. */
  size_t size;
  /* Counts the calling thread. By default, the CPUs that affinity and cgroup limits leave to the process. */
  int32_t threads;
  /* Nonzero to time every kernel. */
  int32_t profile;
  /* All the host memory of a context, apart from its threads' stacks and a GPU's driver, comes from here. */
  KilnAllocator allocator;
  /* With this, the context starts no threads. */
  KilnParallelFor parallel_for;
  /* Which GPU to use, counted from 0. A library without code for one ignores this and the next. */
  int64_t gpu;
  /* The caller's CUstream or in-order cl_command_queue, on which runs then follow the work that makes their inputs. It
   * decides the GPU, and must outlive the context. */
  void* gpu_queue;

  /* Since version 3. */
  KilnCancel cancel;
  /* Nonzero if each element of under 8 bits takes a byte, and lies in its low bits, in every tensor of the context. */
  int32_t pads_sub_byte_types;
  /* Contexts with the same number draw the same series from a seeded random operator. */
  int32_t random_series;
} KilnOptions;

/* What one kernel of the model has cost since the context was created. */
typedef struct {
  /* What it does, such as "conv_add_relu". */
  const char* kernel;
  /* The names of the ONNX nodes that it stands for. */
  const char* const* nodes;
  int64_t node_count;
  int64_t calls;
  int64_t nanoseconds;
  int64_t flops;
  /* Read and written. */
  int64_t bytes;
} KilnKernelProfile;

/* What text to go on with, and how to choose its tokens. Start from kiln_default_generation(). */
typedef struct {
  /* sizeof(KilnGeneration), by which a library knows which fields the caller has. */
  size_t size;
  const int64_t* prompt;
  int64_t prompt_length;
  int64_t max_new_tokens;
  /* Ids that end the text. The one that does is not given. */
  const int64_t* stop;
  int64_t stop_count;
  /* Ids that are never chosen. */
  const int64_t* suppress;
  int64_t suppress_count;

  /* 0 takes the likeliest token. Otherwise the logits are divided by it, and a token is drawn: from the `top_k`
   * likeliest, and of those from the fewest whose probabilities add up to `top_p`. For those two, 0 is no limit. */
  double temperature;
  int64_t top_k;
  double top_p;
  uint64_t seed;

  /* The inputs that generation cannot make, such as an encoder's result. Their data must last until it ends. */
  const char* const* input_names;
  const DLTensor* inputs;
  int32_t input_count;
  /* Nonzero to keep what the context's last generation computed, as far as its text starts as this prompt does. */
  int32_t reuses_cache;
} KilnGeneration;

/* The memory and threads of one run at a time. Each thread that runs a model needs a context of its own. */
typedef struct KilnContext KilnContext;

/* A library exports each of these as <prefix>_<name>, and <prefix>_tensorkiln_api(), which gives this table. */
typedef struct {
  uint32_t abi_version;

  /* Lasts as long as the library is loaded. The first call takes memory from malloc, and gives NULL without it. */
  const KilnModelInfo* (*describe)(void);

  /* `options` may be NULL. Even on failure, *context is something to pass to last_error and then to destroy. */
  KilnStatus (*create)(const KilnOptions* options, KilnContext** context);

  /* Tensors come in the order of describe(). They are dense, row-major and aligned to their element size, and may have
   * NULL `strides`. An output that overlaps another tensor is refused. They are in CPU memory, or in that of the
   * context's GPU: kDLCUDA, or kDLOpenCL with a cl_mem of `gpu_queue`'s context as `data`. The outputs are complete
   * when it returns.
   *
   * An output with `data` is the caller's buffer, and must have the type and shape of the result. One whose `data` is
   * NULL is filled in to describe CPU memory of the context, which lasts until the next run and may be an input of it.
   */
  KilnStatus (*run)(KilnContext* context, const DLTensor* inputs, int32_t input_count, DLTensor* outputs,
                    int32_t output_count);

  /* Why the last call with this context failed, or "". Lasts until the next call. */
  const char* (*last_error)(const KilnContext* context);

  /* Takes NULL too. */
  void (*destroy)(KilnContext* context);

  /* Describes the outputs that `run` would give for inputs of these types and shapes, with NULL `data` and -1 for a
   * size that depends on data. Reads no input's data. Shapes and strides last until this is next called. */
  KilnStatus (*output_shapes)(KilnContext* context, const DLTensor* inputs, int32_t input_count, DLTensor* outputs,
                              int32_t output_count);

  /* The bytes that a context with these options takes from its allocator to run on inputs of these types and shapes,
   * with outputs in the caller's buffers; 0 if the model cannot take them. Reads no input's data, so it leaves out
   * tensors whose sizes depend on data. `inputs` may be NULL if all their sizes are fixed. */
  size_t (*memory_needed)(const KilnOptions* options, const DLTensor* inputs, int32_t input_count);

  /* Sets *count and gives the kernels that have run, in order: none unless KilnOptions.profile was set. */
  const KilnKernelProfile* (*profile)(KilnContext* context, int32_t* count);

  /* Since version 2. The driver's name for the GPU that the context runs on, or "" if it uses the CPU alone. Lasts as
   * long as the context. */
  const char* (*gpu_name)(const KilnContext* context);

  /* Since version 4. As `run`, with the same arrays, but the entries of states are neither read nor written: the
   * context supplies those inputs, and keeps those outputs. A step that fails leaves the states as they were. */
  KilnStatus (*step)(KilnContext* context, const DLTensor* inputs, int32_t input_count, DLTensor* outputs,
                     int32_t output_count);

  /* Makes every state as it is in a new context: empty if it grows, and otherwise zeros. Keeps their memory. */
  KilnStatus (*reset_states)(KilnContext* context);

  /* Describes a dense copy of a state, numbered as in describe(), which lasts until this is next called. Before the
   * first step, its sizes that are not fixed are 0. */
  KilnStatus (*get_state)(KilnContext* context, int32_t index, DLTensor* value);

  /* Copies a tensor in CPU memory to a state. An empty one resets it. */
  KilnStatus (*set_state)(KilnContext* context, int32_t index, const DLTensor* value);

  /* Calls `on_token` with each new token as it is made, until that gives nonzero or the text ends. It starts the states
   * afresh, and leaves the text's cache in them. */
  KilnStatus (*generate)(KilnContext* context, const KilnGeneration* generation,
                         int (*on_token)(void* user, int64_t token), void* user);

  /* The two halves of `generate`. The first checks its arguments and runs nothing. The second gives the next token, or
   * -1 once the text has ended. A failure ends the generation, and so does any other change to the states. */
  KilnStatus (*begin_generation)(KilnContext* context, const KilnGeneration* generation);
  KilnStatus (*next_token)(KilnContext* context, int64_t* token);
} KilnApi;

/* NOLINTBEGIN(modernize-use-nullptr) */
static inline KilnOptions kiln_default_options(void) {
  KilnOptions options = {sizeof(KilnOptions), 0, 0, {NULL, NULL, NULL}, {NULL, NULL}, 0, NULL, {NULL, NULL}, 0, 0};
  return options;
}

static inline KilnGeneration kiln_default_generation(void) {
  KilnGeneration generation = {sizeof(KilnGeneration), NULL, 0, 64, NULL, 0, NULL, 0, 0, 0, 0, 0, NULL, NULL, 0, 0};
  return generation;
}

/* Describes `data` to `run` as the tensor `info`. A NULL `shape` is the one in `info`, which must then be fixed. */
static inline DLTensor kiln_tensor(const KilnTensorInfo* info, const void* data, const int64_t* shape) {
  DLTensor tensor = {
      (void*)data, {kDLCPU, 0}, info->ndim, info->dtype, (int64_t*)(shape ? shape : info->shape), NULL, 0};
  return tensor;
}
/* NOLINTEND(modernize-use-nullptr) */

#ifdef __cplusplus
}
#endif

#endif /* KILN_ABI_H_ */
