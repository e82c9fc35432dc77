/* Checks of states and generation, one for each argument of main. test_c_generation.py builds it against
 * tiny_decoder.py's model, with the prefix `text`. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

#define CHECK(condition) ((condition) ? (void)0 : (printf("line %d: %s\n", __LINE__, #condition), exit(1)))
#define CHECK_ERROR(text) (puts(text_last_error(context)), CHECK(strstr(text_last_error(context), text)))

enum { kLogits = 601, kSliceBytes = 2 * 4 * sizeof(float), kLongText = 900 };

static KilnContext* context;
static int allocations;
static size_t allocated_bytes, largest_allowed = (size_t)-1;
static int64_t prompt[kLongText];

static void* allocate(void* user, size_t size, size_t alignment) {
  void* memory = NULL;
  (void)user;
  if (size > largest_allowed || posix_memalign(&memory, alignment, size) != 0) return NULL;
  ++allocations;
  allocated_bytes += size;
  return memset(memory, 0xff, size);
}

static void release(void* user, void* memory, size_t size) {
  (void)user;
  allocated_bytes -= size;
  free(memory);
}

static KilnGeneration from_prompt(int64_t length, int64_t max_new_tokens) {
  KilnGeneration generation = kiln_default_generation();
  generation.prompt = prompt;
  generation.prompt_length = length;
  generation.max_new_tokens = max_new_tokens;
  return generation;
}

static int64_t next_token(void) {
  int64_t token = -2;
  CHECK(text_next_token(context, &token) == KILN_OK);
  return token;
}

/* Of the kernels whose names start with `name`, so far. */
static KilnKernelProfile total_of(const char* name) {
  KilnKernelProfile total = {name, NULL, 0, 0, 0, 0, 0};
  int32_t count = 0;
  const KilnKernelProfile* kernels = text_profile(context, &count);
  for (int32_t i = 0; i < count; ++i) {
    if (strncmp(kernels[i].kernel, name, strlen(name)) != 0) continue;
    total.flops += kernels[i].flops;
    total.bytes += kernels[i].bytes;
  }
  return total;
}

static KilnStatus step(int64_t past, int64_t count) {
  static int64_t ones[kLongText], positions[kLongText];
  const KilnTensorInfo* info = text_describe()->inputs.tensors;
  const int64_t shape[] = {1, count}, mask_shape[] = {1, past + count};
  DLTensor inputs[text_input_count], outputs[text_output_count];
  for (int i = 0; i < kLongText; ++i) ones[i] = 1, positions[i] = i;
  memset(inputs, 0xff, sizeof inputs);
  memset(outputs, 0xff, sizeof outputs);
  inputs[0] = kiln_tensor(&info[0], prompt + past, shape);
  inputs[1] = kiln_tensor(&info[1], ones, mask_shape);
  inputs[2] = kiln_tensor(&info[2], positions + past, shape);
  outputs[0].data = NULL;
  const KilnStatus status = text_step(context, inputs, text_input_count, outputs, text_output_count);
  CHECK(outputs[1].ndim == -1 && (status != KILN_OK || outputs[0].shape[1] == count));
  return status;
}

static int64_t state_length(void) {
  DLTensor value;
  CHECK(text_get_state(context, 0, &value) == KILN_OK);
  return value.shape[text_describe()->states[0].growing_axis];
}

static void a_decode_step_allocates_nothing_and_copies_no_cache(void) {
  const KilnGeneration generation = from_prompt(2, kLongText);
  CHECK(text_begin_generation(context, &generation) == KILN_OK);
  next_token();
  next_token();
  allocations = 0;
  for (int made = 2; made < kLongText; ++made) {
    const int64_t copied = total_of("copy").bytes;
    CHECK(next_token() >= 0);
    /* The mask may be copied. One state would be read and written, at kSliceBytes for each token. */
    CHECK(total_of("copy").bytes - copied < (16 + made) * kSliceBytes);
  }
  CHECK(allocations == 0 && next_token() == -1 && next_token() == -1);
}

static void a_prompt_computes_one_row_of_logits(void) {
  const KilnGeneration generation = from_prompt(100, 1);
  const int64_t row_flops = 2 * 8 * kLogits;
  CHECK(step(0, 100) == KILN_OK);
  const int64_t all_rows = total_of("").flops;
  CHECK(text_begin_generation(context, &generation) == KILN_OK && next_token() >= 0);
  CHECK(total_of("").flops - all_rows <= all_rows - 99 * row_flops);
}

static void a_kept_cache_is_not_computed_again(void) {
  KilnGeneration generation = from_prompt(500, 1);
  generation.reuses_cache = 1;
  CHECK(text_begin_generation(context, &generation) == KILN_OK);
  const int64_t token = next_token(), first = total_of("").flops;
  CHECK(text_begin_generation(context, &generation) == KILN_OK && next_token() == token);
  CHECK(total_of("").flops - first < first / 50);
}

static void steps_grow_the_cache_seldom(void) {
  CHECK(text_describe()->state_count == 2 && state_length() == 0);
  for (int past = 0; past < kLongText; ++past) CHECK(step(past, 1) == KILN_OK);
  CHECK(allocations < 80 && state_length() == kLongText);
  CHECK(text_reset_states(context) == KILN_OK && state_length() == 0);
}

static void a_cache_that_cannot_grow_stays_as_it_was(void) {
  CHECK(step(0, 300) == KILN_OK && step(300, 300) == KILN_OK);
  largest_allowed = 2 * kSliceBytes * 600;
  CHECK(step(600, 1) == KILN_OUT_OF_MEMORY);
  CHECK_ERROR("cannot grow to a length of 601: out of memory");
  largest_allowed = (size_t)-1;
  CHECK(state_length() == 600 && step(600, 1) == KILN_OK);
}

static int take_three(void* tokens, int64_t token) {
  int64_t* list = tokens;
  list[++list[0]] = token;
  return list[0] == 3;
}

static void the_callback_gets_each_token_and_can_stop(void) {
  const KilnGeneration generation = from_prompt(5, 64);
  int64_t tokens[65] = {0};
  CHECK(text_generate(context, &generation, take_three, tokens) == KILN_OK && tokens[0] == 3);
  CHECK(state_length() == 7 && text_begin_generation(context, &generation) == KILN_OK);
  for (int i = 1; i <= 3; ++i) CHECK(next_token() == tokens[i]);
}

static void misuse_is_refused(void) {
  KilnGeneration generation = from_prompt(5, 4);
  DLTensor value;
  int64_t token = 0;
  CHECK(text_next_token(context, &token) == KILN_INVALID_ARGUMENT);
  CHECK_ERROR("no generation is going on");
  CHECK(text_generate(context, &generation, NULL, NULL) == KILN_INVALID_ARGUMENT);
  CHECK(text_begin_generation(context, NULL) == KILN_INVALID_ARGUMENT);
  CHECK(text_get_state(context, 2, &value) == KILN_INVALID_ARGUMENT);
  CHECK_ERROR("no state 2: the model has 2");
  CHECK(text_step(context, NULL, 0, NULL, 0) == KILN_INVALID_ARGUMENT);
  generation.top_p = 1.5;
  CHECK(text_begin_generation(context, &generation) == KILN_INVALID_ARGUMENT);
  CHECK_ERROR("but is 1.5");
  generation = from_prompt(5, 4);
  generation.stop_count = 2;
  CHECK(text_begin_generation(context, &generation) == KILN_INVALID_ARGUMENT);
  CHECK_ERROR("has 2 ids, but is NULL");
}

#define RUN_IF_NAMED(check) \
  if (strcmp(argv[1], #check) == 0) check(), ++ran;

int main(int argc, char** argv) {
  KilnOptions options = kiln_default_options();
  int ran = 0;
  options.threads = 1;
  options.profile = 1;
  options.allocator = (KilnAllocator){allocate, release, NULL};
  for (int i = 0; i < kLongText; ++i) prompt[i] = i * 7 % kLogits;
  CHECK(argc == 2 && text_create(&options, &context) == KILN_OK);
  RUN_IF_NAMED(a_decode_step_allocates_nothing_and_copies_no_cache)
  RUN_IF_NAMED(a_prompt_computes_one_row_of_logits)
  RUN_IF_NAMED(a_kept_cache_is_not_computed_again)
  RUN_IF_NAMED(steps_grow_the_cache_seldom)
  RUN_IF_NAMED(a_cache_that_cannot_grow_stays_as_it_was)
  RUN_IF_NAMED(the_callback_gets_each_token_and_can_stop)
  RUN_IF_NAMED(misuse_is_refused)
  text_destroy(context);
  CHECK(ran == 1 && allocated_bytes == 0);
  return 0;
}
