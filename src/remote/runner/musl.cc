// What a library for musl needs of the program, to load under glibc, which has this function only in start-up code.
#include <pthread.h>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(), void* owner);
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

extern "C" int pthread_atfork(void (*prepare)(), void (*parent)(), void (*child)()) noexcept {
  return __register_atfork(prepare, parent, child, nullptr);
}
