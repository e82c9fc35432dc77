// libstdc++'s headers read this flag of glibc 2.32 to skip atomic operations. Never skipping them is always right.
#include <sys/single_threaded.h>

char __libc_single_threaded = 0;  // NOLINT(bugprone-reserved-identifier, readability-identifier-naming)
