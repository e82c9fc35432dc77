// An engine refuses a whole module with an instruction that it lacks, so code that runs has all that it needs.
#ifdef __wasm__
#include "runtime/cpu.h"

namespace kiln::runtime {

CpuFeatures usable_features(CpuFeatures wanted) { return wanted; }

void write_missing_features(Message& /*message*/, CpuFeatures /*wanted*/) {}

void write_best_target(Message& message) { message << "wasm32"; }

}  // namespace kiln::runtime
#endif
