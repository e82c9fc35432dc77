// For a GPU's driver. Like libpthread, it is part of libc since glibc 2.34.
#include "stub.h"

KILN_STUBS("dlerror dlopen dlsym")
