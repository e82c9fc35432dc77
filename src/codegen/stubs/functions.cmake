# The functions that kernels and the runtime may call. The linker refuses a call of anything else.

# Every C library has these.
set(string_functions memchr memcmp memcpy memmove memset strcmp strlen strstr)
set(math_functions acos acosh asin asinh atan atan2 atanh cbrt ceil copysign cos cosh erf erfc exp exp2 expm1 fabs floor
    fma fmax fmin fmod frexp hypot ldexp llrint llround log log10 log1p log2 lrint lround nearbyint pow remainder rint
    round sin sinh sqrt tan tanh trunc)
list(TRANSFORM math_functions APPEND f OUTPUT_VARIABLE float_functions)
list(APPEND math_functions ${float_functions})
# LLVM makes one call of a sine and a cosine.
set(linux_math_functions ${math_functions} sincos sincosf)

set(thread_functions pthread_attr_destroy pthread_attr_init pthread_attr_setstacksize pthread_create pthread_join
    pthread_sigmask)
set(linux_functions ${string_functions} clock_gettime close free getauxval madvise mmap munmap open posix_memalign read
    sched_yield sigfillset snprintf strchr strrchr strtoll syscall __cxa_finalize __register_atfork)
set(macos_functions ${string_functions} ${math_functions} ${thread_functions} bzero clock_gettime_nsec_np free
    memset_pattern16 posix_memalign pthread_atfork sched_yield sysctlbyname __cxa_atexit __sincos_stret __sincosf_stret
    __ulock_wait __ulock_wake)

set(kernel32_functions CloseHandle CreateThread GetActiveProcessorCount GetProcessAffinityMask QueryPerformanceCounter
    QueryPerformanceFrequency SwitchToThread VirtualAlloc VirtualFree WaitForSingleObject)
set(synch_functions WaitOnAddress WakeByAddressAll)
set(ucrt_functions ${string_functions} ${math_functions} _aligned_free _aligned_malloc _hypot _hypotf)
# Windows has the first few only in its headers, so the runtime defines them. The rest give a long of 32 bits there.
list(REMOVE_ITEM ucrt_functions fabsf frexpf hypot hypotf ldexpf lrint lrintf lround lroundf)

# For GPUs and accelerators.
set(device_functions abort bcmp calloc getenv getpid malloc realloc strncmp __errno_location)
set(device_thread_functions pthread_mutex_lock pthread_mutex_unlock)
set(driver_functions dlerror dlopen dlsym)
