// Part of libc since glibc 2.34. Naming it lets a model load on older systems too.
#include "stub.h"

KILN_STUBS("pthread_attr_destroy pthread_attr_init pthread_attr_setstacksize pthread_create pthread_join")
KILN_STUBS("pthread_mutex_lock pthread_mutex_unlock pthread_sigmask")
