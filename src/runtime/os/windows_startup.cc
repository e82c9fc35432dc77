// What a compiler's own libraries would add to a DLL: its entry point, the stack probe, and those of C's functions that
// ucrtbase.dll does not export.
#include <cstdint>

using Hook = void (*)();

extern "C" {

// The linker makes these. Each has a word to skip, and ends in null.
extern const Hook __CTOR_LIST__[], __DTOR_LIST__[];

int kiln_dll_main(void* /*module*/, uint32_t reason, const void* process_is_ending) {
  constexpr uint32_t kUnload = 0, kLoad = 1;
  const auto call = [](const Hook* hooks) {
    while (*++hooks != nullptr) (*hooks)();
  };
  if (reason == kLoad) call(__CTOR_LIST__);
  // When a process ends, its other threads have been stopped wherever they were, perhaps holding a lock.
  if (reason == kUnload && process_is_ending == nullptr) call(__DTOR_LIST__);
  return 1;
}

// A stack grows only when the page after its last is touched. So a function with a frame of more than a page first
// calls this, with the size in rax, and expects every register to be kept.
__attribute__((naked)) void ___chkstk_ms() {
  asm(R"(
    push %rax
    push %rcx
    lea 24(%rsp), %rcx
    jmp 2f
1:  sub $4096, %rcx
    test %al, (%rcx)
    sub $4096, %rax
2:  cmp $4096, %rax
    ja 1b
    sub %rax, %rcx
    test %al, (%rcx)
    pop %rcx
    pop %rax
    ret)");
}

double sin(double), cos(double), frexp(double, int*), ldexp(double, int), _hypot(double, double);
float sinf(float), cosf(float), _hypotf(float, float);

// This file is compiled with -fno-builtin, or these would become calls of themselves.
void sincos(double x, double* sine, double* cosine) { *sine = sin(x), *cosine = cos(x); }
void sincosf(float x, float* sine, float* cosine) { *sine = sinf(x), *cosine = cosf(x); }
float fabsf(float x) { return __builtin_fabsf(x); }
float frexpf(float x, int* exponent) { return static_cast<float>(frexp(x, exponent)); }
float ldexpf(float x, int exponent) { return static_cast<float>(ldexp(x, exponent)); }
double hypot(double x, double y) { return _hypot(x, y); }
float hypotf(float x, float y) { return _hypotf(x, y); }
}
