/* Checks of the C ABI, one for each argument of main. test_c_api.py builds it against these models:
 *   net: fixed shapes;  softmax: of float[n, m];  add: a[n, 3] + b[n, 3];  tall: the same, of many rows;
 *   find: the indices of the nonzero elements of int64[n];  draw: seeded random numbers;
 *   count: a loop that goes on while its second input is true;  nibbles: negates int4[n]. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>
#include <xmmintrin.h>

#include "add.h"
#include "count.h"
#include "draw.h"
#include "find.h"
#include "net.h"
#include "nibbles.h"
#include "softmax.h"
#include "tall.h"

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define CHECK_ERROR(context, text) (puts(add_last_error(context)), CHECK(strstr(add_last_error(context), text)))

/* These replace libc's for the whole process. */
static atomic_int system_allocations;
void* __libc_malloc(size_t size);
void* __libc_calloc(size_t count, size_t size);
void* __libc_memalign(size_t alignment, size_t size);
void* malloc(size_t size) { return ++system_allocations, __libc_malloc(size); }
void* calloc(size_t count, size_t size) { return ++system_allocations, __libc_calloc(count, size); }
int posix_memalign(void** memory, size_t alignment, size_t size) {
  return ++system_allocations, (*memory = __libc_memalign(alignment, size)) == NULL;
}
void* mmap(void* at, size_t size, int protection, int flags, int file, off_t offset) {
  return ++system_allocations, (void*)syscall(SYS_mmap, at, size, protection, flags, file, offset);
}

static atomic_int allocations;
static atomic_size_t allocated_bytes;
static int allowed_allocations = 1 << 30;

static void* allocate(void* user, size_t size, size_t alignment) {
  CHECK(user == &allocations);
  if (++allocations > allowed_allocations) return NULL;
  allocated_bytes += size;
  return memset(__libc_memalign(alignment, size), 0xff, size);
}

static void release(void* user, void* memory, size_t size) {
  CHECK(user == &allocations);
  allocated_bytes -= size;
  free(memory);
}

static KilnOptions with_threads(int threads) {
  KilnOptions options = kiln_default_options();
  options.threads = threads;
  return options;
}

static KilnOptions with_allocator(int threads) {
  KilnOptions options = with_threads(threads);
  options.allocator = (KilnAllocator){allocate, release, &allocations};
  return options;
}

static KilnContext* create(const KilnApi* api, KilnOptions options) {
  KilnContext* context = NULL;
  CHECK(api->create(&options, &context) == KILN_OK);
  return context;
}

static float image[net_input0_elements], expected[net_output0_elements];

static void run_net(KilnContext* context, float* scores) {
  const DLTensor input = kiln_tensor(net_describe()->inputs.tensors, image, NULL);
  DLTensor output = kiln_tensor(net_describe()->outputs.tensors, scores, NULL);
  CHECK(net_run(context, &input, 1, &output, 1) == KILN_OK);
}

static void* check_net(void* context) {
  for (int run = 0; run < 10; ++run) {
    float scores[net_output0_elements];
    run_net(context, scores);
    CHECK(memcmp(scores, expected, sizeof scores) == 0);
  }
  return NULL;
}

static DLTensor addend(const float* data, const int64_t* shape) {
  return kiln_tensor(add_describe()->inputs.tensors, data, shape);
}

static void static_runs_allocate_nothing(void) {
  for (int threads = 1; threads <= 3; ++threads) {
    const int before_create = system_allocations;
    KilnContext* plain = create(net_tensorkiln_api(), with_threads(threads));
    CHECK(system_allocations > before_create);
    const KilnOptions options = with_allocator(threads);
    KilnContext* counted = create(net_tensorkiln_api(), options);
    CHECK(allocated_bytes == net_memory_needed(&options, NULL, 0));
    system_allocations = allocations = 0;
    check_net(plain);
    check_net(counted);
    CHECK(system_allocations == 0 && allocations == 0);
    net_destroy(plain);
    net_destroy(counted);
    CHECK(allocated_bytes == 0);
  }
}

static void dynamic_runs_allocate_once(void) {
  static float x[5000 * 3], y[5000 * 3];
  const int64_t shape[] = {5000, 3}, wrong[] = {5000, 4};
  const KilnOptions options = with_allocator(1);
  KilnContext* context = create(add_tensorkiln_api(), options);
  DLTensor inputs[] = {addend(x, shape), addend(x, shape)}, output;
  CHECK(add_output_shapes(context, inputs, 2, &output, 1) == KILN_OK);
  CHECK(output.ndim == 2 && output.shape[0] == 5000 && output.shape[1] == 3 && output.data == NULL);
  output.data = y;
  CHECK(add_run(context, inputs, 2, &output, 1) == KILN_OK);
  CHECK(allocated_bytes == add_memory_needed(&options, inputs, 2));
  allocations = 0;
  CHECK(add_run(context, inputs, 2, &output, 1) == KILN_OK && allocations == 0);
  inputs[1] = addend(x, wrong);
  CHECK(add_memory_needed(&options, inputs, 2) == 0 && add_memory_needed(&options, NULL, 0) == 0);
  add_destroy(context);
  CHECK(allocated_bytes == 0);
}

static KilnStatus run_find(KilnContext* context, const int64_t* values, int64_t count, DLTensor* output) {
  const DLTensor input = kiln_tensor(find_describe()->inputs.tensors, values, &count);
  return find_run(context, &input, 1, output, 1);
}

static void the_context_holds_outputs_of_unknown_size(void) {
  KilnContext* context = create(find_tensorkiln_api(), with_allocator(1));
  const int64_t values[] = {0, 7, 0, 9};
  DLTensor output = {0};
  CHECK(run_find(context, values, 4, &output) == KILN_OK);
  CHECK(output.ndim == 2 && output.shape[1] == 2 && ((int64_t*)output.data)[1] == 3);
  CHECK(run_find(context, values, 1, &output) == KILN_OK && output.shape[1] == 0);
  CHECK(run_find(context, NULL, 0, &output) == KILN_OK && output.shape[1] == 0);
  find_destroy(context);
  CHECK(allocated_bytes == 0);
}

static void an_output_may_be_the_next_input(void) {
  KilnContext* context = create(add_tensorkiln_api(), with_allocator(1));
  const float ones[] = {1, 1, 1};
  const int64_t shape[] = {1, 3};
  DLTensor inputs[] = {addend(ones, shape), addend(ones, shape)}, output = {0};
  for (int sum = 2; sum < 6; ++sum) {
    CHECK(add_run(context, inputs, 2, &output, 1) == KILN_OK);
    CHECK(output.data != inputs[0].data && ((float*)output.data)[2] == sum);
    inputs[0] = output;
  }
  add_destroy(context);
  CHECK(allocated_bytes == 0);
}

/* Refuses each allocation in turn, and gives how many the run made. */
static int starve(const KilnApi* api, int threads, DLTensor input) {
  const KilnOptions options = with_allocator(threads);
  for (int allowed = 0;; ++allowed) {
    allocations = 0, allowed_allocations = allowed;
    KilnContext* context = NULL;
    DLTensor output = {0};
    const KilnStatus created = api->create(&options, &context);
    const int in_create = allocations;
    const KilnStatus status = created == KILN_OK ? api->run(context, &input, 1, &output, 1) : created;
    CHECK(status == KILN_OK || (status == KILN_OUT_OF_MEMORY && strstr(api->last_error(context), "out of memory")));
    allowed_allocations = 1 << 30;
    CHECK(created != KILN_OK || api->run(context, &input, 1, &output, 1) == KILN_OK);
    api->destroy(context);
    CHECK(allocated_bytes == 0);
    if (status == KILN_OK) return allowed - in_create;
  }
}

static void running_out_of_memory_is_an_error(void) {
  const int64_t values[] = {0, 7, 0, 9}, count = 4;
  CHECK(starve(find_tensorkiln_api(), 1, kiln_tensor(find_describe()->inputs.tensors, values, &count)) > 0);
  const int64_t shape[] = {8, net_input0_elements / 8};
  const DLTensor input = kiln_tensor(softmax_describe()->inputs.tensors, image, shape);
  CHECK(starve(softmax_tensorkiln_api(), 1, input) > 1);
  CHECK(starve(softmax_tensorkiln_api(), 3, input) > 1);
}

static void threads_share_a_model(void) {
  pthread_t threads[4];
  KilnContext* contexts[4];
  for (int i = 0; i < 4; ++i) {
    contexts[i] = create(net_tensorkiln_api(), with_threads(i + 1));
    CHECK(pthread_create(&threads[i], NULL, check_net, contexts[i]) == 0);
  }
  for (int i = 0; i < 4; ++i) {
    pthread_join(threads[i], NULL);
    net_destroy(contexts[i]);
  }
}

struct Job {
  void (*run)(void*, int32_t);
  void* argument;
  int32_t index;
  pthread_t thread;
};

static void* run_job(void* pointer) {
  const struct Job* job = pointer;
  job->run(job->argument, job->index);
  return NULL;
}

static void thread_for_each_job(void* loops, int32_t count, void (*run)(void*, int32_t), void* argument) {
  struct Job jobs[3];
  CHECK(count >= 2 && count <= 3);
  ++*(int*)loops;
  for (int i = 0; i < count; ++i) {
    jobs[i] = (struct Job){.run = run, .argument = argument, .index = i};
    CHECK(pthread_create(&jobs[i].thread, NULL, run_job, &jobs[i]) == 0);
  }
  for (int i = 0; i < count; ++i) pthread_join(jobs[i].thread, NULL);
}

static void a_custom_parallel_for_runs_the_loops(void) {
  int loops = 0;
  KilnOptions options = with_threads(3);
  options.parallel_for = (KilnParallelFor){thread_for_each_job, &loops};
  KilnContext* context = create(net_tensorkiln_api(), options);
  check_net(context);
  CHECK(loops > 0);
  net_destroy(context);
}

/* Enough rows for a parallel loop, with a denormal, and a sum that rounding up would change, in each. */
static void a_run_ignores_and_keeps_the_callers_float_mode(void) {
  enum { kRows = tall_input0_elements / 3, kDenormalsAreZero = 0x40 };
  static float a[kRows][3], b[kRows][3], sum[kRows][3];
  const float row_a[] = {0x1p-140f, 1, 0}, row_b[] = {0x1p-140f, 0x1p-30f, 0}, row_sum[] = {0x1p-139f, 1, 0};
  for (int i = 0; i < kRows; ++i) memcpy(a[i], row_a, sizeof row_a), memcpy(b[i], row_b, sizeof row_b);
  const int64_t shape[] = {kRows, 3};
  DLTensor inputs[] = {addend(*a, shape), addend(*b, shape)}, output = addend(*sum, shape);

  const unsigned mode = _MM_MASK_MASK | _MM_ROUND_UP | _MM_FLUSH_ZERO_ON | kDenormalsAreZero;
  _mm_setcsr(mode);
  int loops = 0;
  KilnOptions options[] = {with_threads(1), with_threads(3), with_threads(3)};
  options[2].parallel_for = (KilnParallelFor){thread_for_each_job, &loops};
  for (int k = 0; k < 3; ++k) {
    KilnContext* context = create(tall_tensorkiln_api(), options[k]);
    memset(sum, 0, sizeof sum);
    CHECK(tall_run(context, inputs, 2, &output, 1) == KILN_OK && _mm_getcsr() == mode);
    for (int i = 0; i < kRows; ++i) CHECK(memcmp(sum[i], row_sum, sizeof row_sum) == 0);
    tall_destroy(context);
  }
  CHECK(loops > 0);
}

static void each_context_repeats_a_seeded_series(void) {
  float draws[3][2][draw_output0_elements];
  for (int k = 0; k < 3; ++k) {
    KilnOptions options = with_threads(1);
    options.random_series = k / 2;
    KilnContext* context = create(draw_tensorkiln_api(), options);
    for (int run = 0; run < 2; ++run) {
      DLTensor output = kiln_tensor(draw_describe()->outputs.tensors, draws[k][run], NULL);
      CHECK(draw_run(context, NULL, 0, &output, 1) == KILN_OK);
    }
    draw_destroy(context);
  }
  CHECK(memcmp(draws[0], draws[1], sizeof draws[0]) == 0);
  CHECK(memcmp(draws[0][0], draws[0][1], sizeof draws[0][0]) != 0);
  for (int run = 0; run < 2; ++run) CHECK(memcmp(draws[0][run], draws[2][0], sizeof draws[0][0]) != 0);
}

static int count_down(void* left) { return --*(int*)left < 0; }

static void a_run_may_be_cancelled_at_any_point(void) {
  int left = 0;
  KilnOptions options = with_allocator(2);
  options.cancel = (KilnCancel){count_down, &left};
  KilnContext* context = create(count_tensorkiln_api(), options);
  const KilnTensorInfo* info = count_describe()->inputs.tensors;
  const float x = 7;
  char go = 0;
  const DLTensor inputs[] = {kiln_tensor(&info[0], &x, NULL), kiln_tensor(&info[1], &go, NULL)};
  for (int checks = 0; checks < 20; ++checks) {
    DLTensor output = {0};
    left = checks, go = 1;
    CHECK(count_run(context, inputs, 2, &output, 1) == KILN_CANCELLED && left == -1);
    CHECK(strstr(count_last_error(context), "cancelled"));
    left = 100, go = 0;
    CHECK(count_run(context, inputs, 2, &output, 1) == KILN_OK && *(float*)output.data == 7);
  }
  count_destroy(context);
  CHECK(allocated_bytes == 0);
}

static void outputs_may_touch_inputs_but_not_overlap_them(void) {
  KilnContext* context = create(add_tensorkiln_api(), with_threads(1));
  float x[18] = {0};
  const int64_t shape[] = {2, 3};
  const DLTensor inputs[] = {addend(x + 6, shape), addend(x + 6, shape)};
  for (int start = 0; start <= 12; ++start) {
    DLTensor output = addend(x, shape);
    output.byte_offset = start * sizeof(float);
    x[6] = x[11] = 1;
    CHECK(add_run(context, inputs, 2, &output, 1) == (start % 12 == 0 ? KILN_OK : KILN_INVALID_ARGUMENT));
    CHECK(x[6] == 1 && x[11] == 1);
    if (start == 11) CHECK_ERROR(context, "output \"sum\" shares 4 bytes with input");
  }
  add_destroy(context);
}

static void outputs_have_strides(void) {
  KilnContext* context = create(add_tensorkiln_api(), with_threads(1));
  const float x[6] = {0};
  const int64_t shape[] = {2, 3};
  const DLTensor inputs[] = {addend(x, shape), addend(x, shape)};
  DLTensor promised = {0}, given = {0};
  CHECK(add_output_shapes(context, inputs, 2, &promised, 1) == KILN_OK &&
        add_run(context, inputs, 2, &given, 1) == KILN_OK);
  CHECK(promised.strides[0] == 3 && promised.strides[1] == 1 && given.strides[0] == 3 && given.strides[1] == 1);
  add_destroy(context);
}

/* Five elements of `bytes` bytes, into the caller's buffer and into the context's. */
static void check_nibbles(KilnOptions options, const char* x, const char* y, size_t bytes) {
  KilnContext* context = create(nibbles_tensorkiln_api(), options);
  const int64_t count = 5;
  char both[11] = {0};
  memcpy(both, x, bytes);
  both[2 * bytes] = '!';
  const DLTensor input = kiln_tensor(nibbles_describe()->inputs.tensors, both, &count);
  DLTensor output = kiln_tensor(nibbles_describe()->outputs.tensors, both + bytes, &count), owned = {0};
  CHECK(nibbles_run(context, &input, 1, &output, 1) == KILN_OK &&
        nibbles_run(context, &input, 1, &owned, 1) == KILN_OK);
  CHECK(memcmp(output.data, y, bytes) == 0 && memcmp(owned.data, y, bytes) == 0 && both[2 * bytes] == '!');
  nibbles_destroy(context);
  CHECK(allocated_bytes == 0);
}

static void elements_of_under_a_byte_are_packed_or_padded(void) {
  KilnOptions options = with_allocator(1);
  check_nibbles(options, "\x21\xd7\x04", "\xef\x39\x0c", 3);
  options.pads_sub_byte_types = 1;
  check_nibbles(options, "\x01\x02\x07\x0d\x04", "\x0f\x0e\x09\x03\x0c", 5);
}

static void the_profile_names_the_nodes(void) {
  KilnOptions options = with_threads(1);
  options.profile = 1;
  KilnContext* context = create(net_tensorkiln_api(), options);
  check_net(context);
  int32_t count = 0, convolutions = 0;
  const KilnKernelProfile* kernels = net_profile(context, &count);
  for (const KilnKernelProfile* kernel = kernels; kernel < kernels + count; ++kernel) {
    CHECK(kernel->calls == 10);
    for (int i = 0; i < kernel->node_count; ++i)
      convolutions += strcmp(kernel->nodes[i], "conv") == 0 && kernel->flops > 0 && kernel->nanoseconds > 0;
  }
  CHECK(convolutions > 0);
  net_destroy(context);
}

static void wrong_tensors_are_refused(void) {
  KilnContext* context = create(add_tensorkiln_api(), with_threads(1));
  float x[16] = {0}, y[6];
  int64_t shape[] = {2, 3}, wide[] = {2, 4}, low[] = {1, 3}, vast[] = {2000000000, 3}, strides[] = {1, 2};
  const DLTensor good = addend(x, shape);
  DLTensor inputs[] = {good, good}, output = addend(y, shape);
#define REFUSES(change, text)                                              \
  change;                                                                  \
  CHECK(add_run(context, inputs, 2, &output, 1) == KILN_INVALID_ARGUMENT); \
  CHECK_ERROR(context, text);                                              \
  inputs[0] = inputs[1] = good, output = addend(y, shape);                 \
  CHECK(add_run(context, inputs, 2, &output, 1) == KILN_OK && *add_last_error(context) == '\0')

  REFUSES(inputs[1].dtype.bits = 64, "input \"b\" must be float32[n, 3], but is float64[2, 3]");
  REFUSES(inputs[1].ndim = 1, "but is float32[2]");
  REFUSES(inputs[1].shape = wide, "but is float32[2, 4]");
  REFUSES(inputs[0].shape = inputs[1].shape = vast, "2000000000");
  REFUSES(inputs[1].shape = NULL, "no valid shape");
  REFUSES(inputs[1].data = NULL, "has no data");
  REFUSES(inputs[1].strides = strides, "not dense");
  REFUSES(inputs[1].byte_offset = 2, "not aligned");
  REFUSES(inputs[1].device.device_type = (DLDeviceType)0, "not in CPU memory");
  REFUSES(output.shape = low, "is float32[2, 3], but the buffer for it is float32[1, 3]");
  CHECK(add_run(context, inputs, 1, &output, 1) == KILN_INVALID_ARGUMENT);
  CHECK_ERROR(context, "2 input tensors, but was given 1");
  add_destroy(context);
}

static void options_carry_their_size(void) {
  struct {
    KilnOptions known;
    int64_t newer;
  } options = {kiln_default_options(), 0};
  options.known.size = sizeof options;
  KilnContext* context = NULL;
  CHECK(add_create(&options.known, &context) == KILN_OK);
  add_destroy(context);

  options.newer = 1;
  CHECK(add_create(&options.known, &context) == KILN_INVALID_ARGUMENT);
  CHECK(add_run(context, NULL, 0, NULL, 0) == KILN_INVALID_ARGUMENT);
  CHECK_ERROR(context, "newer than this library");
  add_destroy(context);

  options.known.size = 0;
  CHECK(add_create(&options.known, &context) == KILN_INVALID_ARGUMENT);
  CHECK_ERROR(context, "kiln_default_options");
  add_destroy(context);
}

#define RUN_IF_NAMED(check) \
  if (strcmp(argv[1], #check) == 0) return check(), 0

int main(int argc, char** argv) {
  CHECK(argc == 2);
  for (int i = 0; i < net_input0_elements; ++i) image[i] = (float)(i % 17) / 17;
  KilnContext* reference = create(net_tensorkiln_api(), with_threads(1));
  run_net(reference, expected);
  net_destroy(reference);

  RUN_IF_NAMED(static_runs_allocate_nothing);
  RUN_IF_NAMED(dynamic_runs_allocate_once);
  RUN_IF_NAMED(the_context_holds_outputs_of_unknown_size);
  RUN_IF_NAMED(an_output_may_be_the_next_input);
  RUN_IF_NAMED(running_out_of_memory_is_an_error);
  RUN_IF_NAMED(threads_share_a_model);
  RUN_IF_NAMED(a_custom_parallel_for_runs_the_loops);
  RUN_IF_NAMED(a_run_ignores_and_keeps_the_callers_float_mode);
  RUN_IF_NAMED(each_context_repeats_a_seeded_series);
  RUN_IF_NAMED(a_run_may_be_cancelled_at_any_point);
  RUN_IF_NAMED(outputs_may_touch_inputs_but_not_overlap_them);
  RUN_IF_NAMED(outputs_have_strides);
  RUN_IF_NAMED(elements_of_under_a_byte_are_packed_or_padded);
  RUN_IF_NAMED(the_profile_names_the_nodes);
  RUN_IF_NAMED(wrong_tensors_are_refused);
  RUN_IF_NAMED(options_carry_their_size);
  return 2;
}
