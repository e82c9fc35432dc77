// Lets a program start on glibc 2.28, though it is linked against a newer one.

#ifdef __aarch64__
__asm__(".symver first_start_main, __libc_start_main@GLIBC_2.17");
#elif defined(__arm__)
__asm__(".symver first_start_main, __libc_start_main@GLIBC_2.4");
#else
__asm__(".symver first_start_main, __libc_start_main@GLIBC_2.2.5");
#endif

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

using Main = int (*)(int, char**, char**);
using Hook = void (*)();
extern const Hook __init_array_start[], __init_array_end[];

int first_start_main(Main main, int argc, char** argv, Hook init, Hook fini, Hook loader_fini, void* stack_end);

/// Before glibc 2.34, a program had to bring the function that runs its constructors. Hidden, or it would call itself.
[[gnu::visibility("hidden")]] int __libc_start_main(Main main, int argc, char** argv, Hook /*init*/, Hook fini,
                                                    Hook loader_fini, void* stack_end) {
  const Hook construct = [] {
    for (const Hook* next = __init_array_start; next != __init_array_end; ++next) (*next)();
  };
  return first_start_main(main, argc, argv, construct, fini, loader_fini, stack_end);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
