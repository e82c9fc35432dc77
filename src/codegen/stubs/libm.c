// The mathematical functions that kernels and the runtime may call.
#include "stub.h"

KILN_STUBS("acos acosf acosh acoshf asin asinf asinh asinhf atan atanf atan2 atan2f atanh atanhf cbrt cbrtf ceil")
KILN_STUBS("ceilf copysign copysignf cos cosf cosh coshf erf erff erfc erfcf exp expf exp2 exp2f expm1 expm1f fabs")
KILN_STUBS("fabsf floor floorf fma fmaf fmax fmaxf fmin fminf fmod fmodf frexp frexpf hypot hypotf ldexp ldexpf")
KILN_STUBS("llrint llrintf llround llroundf log logf log10 log10f log1p log1pf log2 log2f lrint lrintf lround")
KILN_STUBS("lroundf nearbyint nearbyintf pow powf remainder remainderf rint rintf round roundf roundeven roundevenf")
KILN_STUBS("sin sinf sincos sincosf sinh sinhf sqrt sqrtf tan tanf tanh tanhf trunc truncf")
