/* Runs model.o with no C library and no start-up code, on input.inc, and writes the first output's bytes, and to the
 * standard error the arena's use. Linux serves only to show them and to end. */
#include "model.h"

#ifndef ARENA_BYTES
#define ARENA_BYTES kiln_arena_bytes
#endif

#ifndef SHAPE
#define SHAPE NULL
#define OUTPUT_ELEMENTS kiln_output0_elements
#endif

#ifdef __x86_64__
enum { WRITE = 1, EXIT = 60 };
static void call_linux(long number, long a, const void* b, long c) {
  __asm__ volatile("syscall" : "+a"(number) : "D"(a), "S"(b), "d"(c) : "rcx", "r11", "memory");
}
#elif defined(__aarch64__)
enum { WRITE = 64, EXIT = 93 };
static void call_linux(long number, long a, const void* b, long c) {
  register long x8 __asm__("x8") = number, x0 __asm__("x0") = a, x1 __asm__("x1") = (long)b, x2 __asm__("x2") = c;
  __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
}
#else
enum { WRITE = 4, EXIT = 1 };
static void call_linux(long number, long a, const void* b, long c) {
  register long r7 __asm__("r7") = number, r0 __asm__("r0") = a, r1 __asm__("r1") = (long)b, r2 __asm__("r2") = c;
  __asm__ volatile("svc 0" : "+r"(r0) : "r"(r7), "r"(r1), "r"(r2) : "memory");
}
#endif

/* One byte in, so that the object has to align it. */
static unsigned char arena[1 + ARENA_BYTES];
static const float image[] = {
#include "input.inc"
};
static DLTensor input, output;

static void fail(const char* message) {
  for (; *message != '\0'; ++message) call_linux(WRITE, 2, message, 1);
  call_linux(EXIT, 1, NULL, 0);
}

#ifdef __x86_64__
__attribute__((force_align_arg_pointer))
#endif
void _start(void) {
  kiln_give_arena(arena + 1, ARENA_BYTES);
  if (kiln_describe() == NULL) fail("no description");
  input = kiln_tensor(kiln_describe()->inputs.tensors, image, SHAPE);
  /* The second context fits only if the first gave everything back. */
  for (int turn = 0; turn < 2; ++turn) {
    KilnContext* context;
    if (kiln_create(NULL, &context) != KILN_OK) fail(kiln_last_error(context));
    if (kiln_memory_needed(NULL, NULL, 0) > ARENA_BYTES) fail("the arena is smaller than the context");
    for (int run = 0; run < 3; ++run) {
      output.data = NULL;
      if (kiln_run(context, &input, 1, &output, 1) != KILN_OK) fail(kiln_last_error(context));
    }
    if (turn == 1) call_linux(WRITE, 1, output.data, OUTPUT_ELEMENTS * (long)sizeof(float));
    kiln_destroy(context);
  }
  const uint32_t used = (uint32_t)kiln_arena_used();
  call_linux(WRITE, 2, &used, sizeof used);
  call_linux(EXIT, 0, NULL, 0);
}
