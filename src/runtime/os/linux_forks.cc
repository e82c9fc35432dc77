// Counts forks. Asking for the process id at each run instead would be a system call, which counts for a small model.
#include <pthread.h>

#include "runtime/os/os.h"

// What pthread_atfork is made of in glibc and on Android, where it is in start-up code that a model is linked without.
extern "C" int __register_atfork(void (*prepare)(), void (*parent)(), void (*child)(), void* owner);
extern "C" void __cxa_finalize(void* owner);

namespace kiln::runtime::os {
namespace {

uint32_t depth = 0;

void count_fork() { ++depth; }

#ifdef KILN_MUSL
// The library is never unloaded there.
__attribute__((constructor)) void watch_forks() { pthread_atfork(nullptr, nullptr, count_fork); }
#else
__attribute__((constructor)) void watch_forks() { __register_atfork(nullptr, nullptr, count_fork, &depth); }
__attribute__((destructor)) void stop_watching_forks() { __cxa_finalize(&depth); }
#endif

}  // namespace

uint32_t fork_depth() { return depth; }

}  // namespace kiln::runtime::os
