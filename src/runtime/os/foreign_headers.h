#pragma once
// Comes first in each file of the runtime for a system whose own headers the build does without. The runtime takes only
// templates from libc++, and from musl the declarations of functions that are the same in every C library.

#include <__config_site>

#undef _LIBCPP_HAS_THREADS
#undef _LIBCPP_HAS_LOCALIZATION
#undef _LIBCPP_HAS_WIDE_CHARACTERS
#define _LIBCPP_HAS_THREADS 0
#define _LIBCPP_HAS_LOCALIZATION 0
#define _LIBCPP_HAS_WIDE_CHARACTERS 0
#define _LIBCPP_DISABLE_VISIBILITY_ANNOTATIONS
#define _LIBCPP_VERBOSE_ABORT(...) __builtin_trap()

// musl would take size_t for a long, which on Windows it is not.
#include <stddef.h>
#define __DEFINED_size_t
// For libc++'s <string_view>.
#define __NEED_mbstate_t
#include <bits/alltypes.h>
