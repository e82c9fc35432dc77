// The C functions that kernels and the runtime may call.
#include "stub.h"

KILN_STUBS("abort bcmp calloc clock_gettime close free getenv getpid madvise malloc memchr memcmp memcpy memmove")
KILN_STUBS("memset mmap mprotect mremap munmap open posix_memalign read realloc sched_yield sigfillset snprintf")
KILN_STUBS("strchr strcmp strlen strncmp strrchr strstr strtoll syscall sysconf __errno_location _setjmp _longjmp")
KILN_STUBS("__cxa_finalize __register_atfork getauxval")
