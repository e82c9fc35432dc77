#pragma once
// What this machine can do at best, as the yardstick for kernels.

namespace kiln {

/// float32 operations a second, of `threads` threads that do nothing but multiply and add in the widest vectors.
double measure_peak_flops(int threads);

/// Bytes a second that `threads` threads read from a buffer too large for the caches.
double measure_peak_bandwidth(int threads);

}  // namespace kiln
