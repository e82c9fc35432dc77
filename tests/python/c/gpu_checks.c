/* Checks of the C ABI on a GPU, one for each argument of main. test_gpu_runtime.py builds it for each API against:
 *   net: y = relu(x * w) of float[64], with w[i] = i - 8;   add: a[n, 3] + b[n, 3];
 *   top: the 4 largest of float[64], which the host finds;  pick: y = (x + x)[at], which fails on a bad index;
 *   tiles: y = 2 * tile(x + x, counts), whose sizes depend on data. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#include <xmmintrin.h>

#include "add.h"
#include "net.h"
#include "pick.h"
#include "tiles.h"
#include "top.h"

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define CHECK_ERROR(context, text) (puts(net_last_error(context)), CHECK(strstr(net_last_error(context), text)))

#include "gpu_device.h"

enum { kSize = 64, kRoom = kSize + 8 };
/* ramp[i] is i. */
static float ramp[3 * 1000];

static int allocations, allowed_allocations = 1 << 30;
static size_t allocated_bytes;

static void* allocate(void* user, size_t size, size_t alignment) {
  (void)user;
  if (++allocations > allowed_allocations) return NULL;
  allocated_bytes += size;
  void* memory = NULL;
  CHECK(posix_memalign(&memory, alignment, size) == 0);
  return memset(memory, 0xff, size);
}

static void release(void* user, void* memory, size_t size) {
  (void)user;
  allocated_bytes -= size;
  free(memory);
}

/* With the caller's queue, once the device is open. */
static KilnOptions options(void) {
  KilnOptions options = kiln_default_options();
  options.threads = 1;
  options.gpu_queue = queue;
  return options;
}

static KilnOptions counted_options(void) {
  KilnOptions counted = options();
  counted.allocator = (KilnAllocator){allocate, release, NULL};
  return counted;
}

static KilnContext* create(const KilnApi* api, KilnOptions options) {
  KilnContext* context = NULL;
  if (api->create(&options, &context) != KILN_OK) puts(api->last_error(context)), exit(1);
  return context;
}

static DLTensor floats(const float* data, const int64_t* shape) {
  return kiln_tensor(net_describe()->inputs.tensors, data, shape);
}

/* Describes a copy of `data` on the GPU, from element `start` on. */
static DLTensor floats_on_gpu(const float* data, int start, const int64_t* shape) {
  DLTensor tensor = floats(to_device(data, kRoom * sizeof(float)), shape);
  tensor.device.device_type = kOurDevice;
  tensor.byte_offset = start * sizeof(float);
  return tensor;
}

static void check_net_result(const float* y, int start) {
  for (int i = 0; i < kSize; ++i) CHECK(y[i] == (i < 8 ? 0 : (start + i) * (i - 8)));
}

static void run_net(KilnContext* context, int start) {
  float y[kSize];
  const DLTensor input = floats(ramp + start, NULL);
  DLTensor output = floats(y, NULL);
  CHECK(net_run(context, &input, 1, &output, 1) == KILN_OK);
  check_net_result(y, start);
}

/* `start` places both tensors in their buffers. Leaves the output's first element at y[start]. */
static void run_between(const KilnApi* api, KilnContext* context, int from_gpu, int to_gpu, int start, float* y) {
  const int64_t* const shape = api->describe()->outputs.tensors[0].shape;
  for (int i = 0; i < kRoom; ++i) y[i] = -1;
  const DLTensor input = from_gpu ? floats_on_gpu(ramp, start, NULL) : floats(ramp + start, NULL);
  DLTensor output = to_gpu ? floats_on_gpu(y, start, shape) : floats(y + start, shape);
  const int before = allocations;
  CHECK(api->run(context, &input, 1, &output, 1) == KILN_OK && allocations == before);
  if (to_gpu) from_device(y, output.data, kRoom * sizeof(float));
  for (int i = 0; i < kRoom; ++i) CHECK((y[i] == -1) == (i < start || i >= start + shape[0]));
}

static void tensors_may_be_on_either_side(void) {
  open_device(0);
  KilnContext* net = create(net_tensorkiln_api(), counted_options());
  KilnContext* top = create(top_tensorkiln_api(), counted_options());
  float largest[4];
  const DLTensor input = floats(ramp, NULL);
  DLTensor output = floats(largest, top_describe()->outputs.tensors[0].shape);
  CHECK(top_run(top, &input, 1, &output, 1) == KILN_OK); /* TopK takes its temporaries. */

  const int starts[] = {0, 1, 4};
  for (int way = 0; way < 4 * 3; ++way) {
    const int start = starts[way / 4];
    float y[kRoom];
    run_between(net_tensorkiln_api(), net, way & 1, way & 2, start, y);
    check_net_result(y + start, start);
    run_between(top_tensorkiln_api(), top, way & 1, way & 2, start, y);
    for (int i = 0; i < 4; ++i) CHECK(y[start + i] == start + kSize - 1 - i);
  }
  net_destroy(net);
  top_destroy(top);
}

static void memory_needed_is_exact(void) {
  const KilnApi* apis[] = {net_tensorkiln_api(), top_tensorkiln_api()};
  for (int i = 0; i < 2; ++i) {
    const KilnOptions counted = counted_options();
    const size_t promised = apis[i]->memory_needed(&counted, NULL, 0);
    KilnContext* context = create(apis[i], counted);
    CHECK(allocated_bytes == promised);
    apis[i]->destroy(context);
    CHECK(allocated_bytes == 0);
  }
}

static void run_add(KilnContext* context, int64_t rows) {
  const int64_t shape[] = {rows, 3};
  const KilnTensorInfo* info = add_describe()->inputs.tensors;
  const DLTensor inputs[] = {kiln_tensor(info, ramp, shape), kiln_tensor(info, ramp, shape)};
  DLTensor output = {0};
  CHECK(add_run(context, inputs, 2, &output, 1) == KILN_OK && output.shape[0] == rows);
  for (int i = 0; i < 3 * rows; ++i) CHECK(((float*)output.data)[i] == 2 * i);
}

static KilnStatus run_tiles(KilnContext* context, int64_t count) {
  const DLTensor inputs[] = {floats(ramp, NULL), kiln_tensor(tiles_describe()->inputs.tensors + 1, &count, NULL)};
  DLTensor output = {0};
  const KilnStatus status = tiles_run(context, inputs, 2, &output, 1);
  if (status != KILN_OK) return status;
  CHECK(output.shape[0] == count * kSize);
  for (int i = 0; i < count * kSize; ++i) CHECK(((float*)output.data)[i] == 4 * (i % kSize));
  return status;
}

static void sizes_may_change(void) {
  KilnContext* add = create(add_tensorkiln_api(), counted_options());
  KilnContext* tiles = create(tiles_tensorkiln_api(), counted_options());
  const int sizes[] = {5, 0, 1000, 1, 40, 41};
  for (int i = 0; i < 6; ++i) run_add(add, sizes[i]), CHECK(run_tiles(tiles, sizes[i] % 100) == KILN_OK);
  allocations = 0;
  for (int i = 0; i < 6; ++i) run_add(add, sizes[i]), CHECK(run_tiles(tiles, sizes[i] % 100) == KILN_OK);
  CHECK(allocations == 0);
  add_destroy(add);
  tiles_destroy(tiles);
  CHECK(allocated_bytes == 0);
}

static void an_output_may_be_the_next_input(void) {
  KilnContext* context = create(add_tensorkiln_api(), options());
  const int64_t shape[] = {4, 3};
  DLTensor sum = kiln_tensor(add_describe()->inputs.tensors, ramp, shape);
  for (int run = 0; run < 3; ++run) {
    const DLTensor inputs[] = {sum, sum};
    sum.data = NULL;
    CHECK(add_run(context, inputs, 2, &sum, 1) == KILN_OK);
  }
  for (int i = 0; i < 12; ++i) CHECK(((float*)sum.data)[i] == 8 * i);
  add_destroy(context);
}

static void a_failed_run_leaves_the_context_usable(void) {
  KilnContext* context = create(pick_tensorkiln_api(), options());
  for (int64_t at = 99; at > 0; at -= 30) {
    /* If a copy from it were still to come, that would crash. */
    float* const x = memcpy(malloc(1 << 26), ramp, kSize * sizeof(float));
    const DLTensor inputs[] = {floats(x, NULL), kiln_tensor(pick_describe()->inputs.tensors + 1, &at, NULL)};
    DLTensor output = {0};
    CHECK(pick_run(context, inputs, 2, &output, 1) == (at < kSize ? KILN_OK : KILN_RUN_FAILED));
    free(x);
    if (at < kSize) CHECK(*(float*)output.data == 2 * at);
  }
  pick_destroy(context);

  for (allowed_allocations = 0;; ++allowed_allocations) {
    allocations = 0;
    const KilnOptions counted = counted_options();
    KilnStatus status = tiles_create(&counted, &context);
    if (status == KILN_OK && (status = run_tiles(context, 3)) != KILN_OK) {
      allocations = -100;
      CHECK(run_tiles(context, 3) == KILN_OK);
    }
    tiles_destroy(context);
    CHECK(allocated_bytes == 0 && (status == KILN_OK || status == KILN_OUT_OF_MEMORY));
    if (status == KILN_OK) break;
  }
  CHECK(allowed_allocations > 2);
}

static void* create_and_run(void* number) {
  for (int round = 0; round < 3; ++round) {
    KilnContext* context = create(net_tensorkiln_api(), options());
    for (int run = 0; run < 10; ++run) run_net(context, 100 * (int)(intptr_t)number + run);
    net_destroy(context);
  }
  return NULL;
}

static void* run_once(void* context) { return run_net(context, 7), NULL; }

static void threads_share_a_model(void) {
  pthread_t threads[4];
  for (intptr_t i = 0; i < 3; ++i) CHECK(pthread_create(threads + i, NULL, create_and_run, (void*)i) == 0);
  KilnContext* context = create(net_tensorkiln_api(), options());
  CHECK(pthread_create(threads + 3, NULL, run_once, context) == 0);
  for (int i = 0; i < 4; ++i) pthread_join(threads[i], NULL);
  net_destroy(context);
}

static void the_profile_times_kernels(void) {
  for (int with_queue = 0; with_queue < 2; ++with_queue) {
    if (with_queue) open_device(0);
    KilnOptions profiled = options();
    profiled.profile = 1;
    KilnContext* context = create(net_tensorkiln_api(), profiled);
    for (int run = 0; run < 3; ++run) run_net(context, run);
    int32_t count = 0;
    const KilnKernelProfile* kernel = net_profile(context, &count);
    CHECK(count == 1 && strstr(kernel->kernel, "relu") && kernel->calls == 3);
    CHECK(kernel->nanoseconds > 0 && kernel->flops >= 3 * kSize);
    net_destroy(context);
  }
}

#define REFUSES(change, text)                                          \
  do {                                                                 \
    float y[kSize];                                                    \
    DLTensor x = floats_on_gpu(ramp, 0, NULL), host = floats(y, NULL); \
    change;                                                            \
    CHECK(net_run(context, &x, 1, &host, 1) == KILN_INVALID_ARGUMENT); \
    CHECK_ERROR(context, "input \"x\""), CHECK_ERROR(context, text);   \
    CHECK(net_run(context, &host, 1, &x, 1) == KILN_INVALID_ARGUMENT); \
    CHECK_ERROR(context, "output \"y\""), CHECK_ERROR(context, text);  \
    run_net(context, 0);                                               \
  } while (0)

static void wrong_tensors_are_refused(void) {
  open_device(0);
  KilnContext* context = create(net_tensorkiln_api(), options());
  int64_t two = 2;
  REFUSES(x.device.device_type = kOtherDevice, "its device must be kDLCPU or");
  REFUSES(x.strides = &two, "not dense");
  REFUSES(x.byte_offset = UINT64_MAX - 3, "byte_offset");
#ifdef CUDA
  REFUSES(x.device.device_id = 1, "is on GPU 1, and the model runs on GPU 0");
  REFUSES(x.data = ramp, "CUDA does not know its address");
  open_device(1);
  REFUSES((void)0, "is on GPU 1, and the model runs on GPU 0");
#else
  REFUSES(x.byte_offset = 36, "takes 256 bytes from offset 36, and its cl_mem holds 288");
  open_device(0);
  REFUSES((void)0, "is not a buffer of the OpenCL context");
  net_destroy(context);
  KilnOptions without_queue = options();
  without_queue.gpu_queue = NULL;
  context = create(net_tensorkiln_api(), without_queue);
  REFUSES((void)0, "give yours as KilnOptions.gpu_queue");
#endif
  net_destroy(context);
}

static void check_refused(KilnOptions wrong, KilnStatus status, const char* text) {
  KilnContext* context = NULL;
  CHECK(net_create(&wrong, &context) == status);
  CHECK_ERROR(context, text);
  net_destroy(context);
}

static void overlapping_tensors_are_refused(void) {
  open_device(0);
  KilnContext* context = create(net_tensorkiln_api(), options());
  const DLTensor input = floats_on_gpu(ramp, 0, NULL);
  DLTensor output = input;
  output.byte_offset = 8 * sizeof(float);
  CHECK(net_run(context, &input, 1, &output, 1) == KILN_INVALID_ARGUMENT);
  CHECK_ERROR(context, "shares 224 bytes with input");
  run_net(context, 0);
  net_destroy(context);
}

static int count_down(void* left) { return --*(int*)left < 0; }

static void a_run_may_be_cancelled(void) {
  int left = 1;
  KilnOptions cancellable = options();
  cancellable.cancel = (KilnCancel){count_down, &left};
  KilnContext* context = create(net_tensorkiln_api(), cancellable);
  const DLTensor input = floats(ramp, NULL);
  DLTensor output = {0};
  CHECK(net_run(context, &input, 1, &output, 1) == KILN_CANCELLED);
  left = 100;
  run_net(context, 0);
  net_destroy(context);
}

static void options_are_checked(void) {
  KilnOptions given = options();
  given.gpu = -1;
  check_refused(given, KILN_INVALID_ARGUMENT, "counted from 0");
  given.gpu = 99;
  check_refused(given, KILN_UNSUPPORTED_GPU, "there is no GPU 99");

  /* A program that was built with version 2 of the header has something else there. */
  given = options();
  given.size = offsetof(KilnOptions, cancel);
  given.cancel = (KilnCancel){count_down, NULL};
  KilnContext* context = create(net_tensorkiln_api(), given);
  run_net(context, 0);
  net_destroy(context);
}

static void a_forked_child_is_told(void) {
  KilnContext* context = create(net_tensorkiln_api(), options());
  const pid_t child = fork();
  if (child == 0) {
    const DLTensor input = floats(ramp, NULL);
    DLTensor output = {0};
    CHECK(net_run(context, &input, 1, &output, 1) == KILN_UNSUPPORTED_GPU);
    net_destroy(context);
    check_refused(options(), KILN_UNSUPPORTED_GPU, "forked");
    _exit(0);
  }
  int status = -1;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
  run_net(context, 0);
  net_destroy(context);
}

static void the_callers_state_is_kept(void) {
  const unsigned mode = _MM_MASK_MASK | _MM_ROUND_UP;
  _mm_setcsr(mode);
  KilnContext* context = create(net_tensorkiln_api(), options());
  run_net(context, 0);
  net_destroy(context);
  CHECK((_mm_getcsr() & ~_MM_EXCEPT_MASK) == mode);
#ifdef CUDA
  void* current = ramp;
  CHECK(cuCtxGetCurrent(&current) == 0 && current == NULL);
#endif
}

#ifdef CUDA
static void cuda_contexts_share_weights_and_code(void) {
  KilnContext* first = create(net_tensorkiln_api(), options());
  CHECK(kiln_simulator_count("uploads") == 1 && kiln_simulator_count("modules") == 1);
  open_device(0);
  KilnContext* second = create(net_tensorkiln_api(), options());
  CHECK(kiln_simulator_count("uploads") == 1 && kiln_simulator_count("modules") == 1);
  net_destroy(first);
  const int64_t blocks = kiln_simulator_count("allocations");
  run_net(second, 0);
  CHECK(kiln_simulator_count("allocations") == blocks && kiln_simulator_count("uploads") == 2);

  open_device(1);
  KilnContext* elsewhere = create(net_tensorkiln_api(), options());
  CHECK(kiln_simulator_count("uploads") == 3 && kiln_simulator_count("modules") == 2);
  DLTensor tensors[] = {floats_on_gpu(ramp, 0, NULL), floats_on_gpu(ramp, 0, NULL)};
  tensors[0].device.device_id = tensors[1].device.device_id = 1;
  CHECK(net_run(elsewhere, tensors, 1, tensors + 1, 1) == KILN_OK);
  CHECK(kiln_simulator_count("copies") == 0 && kiln_simulator_count("downloads") == 1);
  net_destroy(second);
  net_destroy(elsewhere);
}

static void cuda_a_run_that_does_not_fit_is_an_error(void) {
  KilnContext* context = create(tiles_tensorkiln_api(), options());
  CHECK(run_tiles(context, 20000) == KILN_OUT_OF_MEMORY);
  CHECK_ERROR(context, "out of GPU memory: the model needs");
  CHECK(run_tiles(context, 2) == KILN_OK);
  tiles_destroy(context);
}

static void cuda_a_context_that_does_not_fit_is_an_error(void) {
  KilnContext* first = create(net_tensorkiln_api(), options());
  open_device(0);
  void* taken = NULL;
  IN_CONTEXT(cuMemAlloc_v2(&taken, (1 << 20) - kiln_simulator_count("live_bytes") - 300));
  check_refused(options(), KILN_OUT_OF_MEMORY, "has 1048576, of which 300 are free\n  note: 0 are for weights");
  run_net(first, 0);
  net_destroy(first);
}
#else
static void opencl_buffers_may_have_any_flags(void) {
  open_device(0);
  KilnContext* context = create(net_tensorkiln_api(), options());
  for (int read_only = 0; read_only < 2; ++read_only) {
    buffer_flags = read_only ? CL_MEM_READ_ONLY : CL_MEM_WRITE_ONLY;
    float y[kRoom];
    run_between(net_tensorkiln_api(), context, 1, 1, 0, y);
    check_net_result(y, 0);
  }
  net_destroy(context);
}

static void opencl_the_queue_must_be_in_order(void) {
  open_device(0);
  CHECK(queue = clCreateCommandQueue(device_context, device, CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE, NULL));
  check_refused(options(), KILN_INVALID_ARGUMENT, "give an in-order queue");
}
#endif

#define RUN_IF_NAMED(check) \
  if (strcmp(argv[1], #check) == 0) return check(), 0

int main(int argc, char** argv) {
  CHECK(argc == 2);
  for (size_t i = 0; i < sizeof ramp / sizeof *ramp; ++i) ramp[i] = i;
  RUN_IF_NAMED(tensors_may_be_on_either_side);
  RUN_IF_NAMED(memory_needed_is_exact);
  RUN_IF_NAMED(sizes_may_change);
  RUN_IF_NAMED(an_output_may_be_the_next_input);
  RUN_IF_NAMED(a_failed_run_leaves_the_context_usable);
  RUN_IF_NAMED(threads_share_a_model);
  RUN_IF_NAMED(the_profile_times_kernels);
  RUN_IF_NAMED(wrong_tensors_are_refused);
  RUN_IF_NAMED(overlapping_tensors_are_refused);
  RUN_IF_NAMED(a_run_may_be_cancelled);
  RUN_IF_NAMED(options_are_checked);
  RUN_IF_NAMED(a_forked_child_is_told);
  RUN_IF_NAMED(the_callers_state_is_kept);
#ifdef CUDA
  RUN_IF_NAMED(cuda_contexts_share_weights_and_code);
  RUN_IF_NAMED(cuda_a_run_that_does_not_fit_is_an_error);
  RUN_IF_NAMED(cuda_a_context_that_does_not_fit_is_an_error);
#else
  RUN_IF_NAMED(opencl_buffers_may_have_any_flags);
  RUN_IF_NAMED(opencl_the_queue_must_be_in_order);
#endif
  return 2;
}
