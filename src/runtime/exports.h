#pragma once
// The functions of KilnApi, which a library exports under its prefix.

#include "kiln/abi.h"

extern "C" {
const KilnApi* kiln_export_tensorkiln_api();
const KilnModelInfo* kiln_export_describe();
KilnStatus kiln_export_create(const KilnOptions* options, KilnContext** handle);
KilnStatus kiln_export_run(KilnContext* handle, const DLTensor* inputs, int32_t input_count, DLTensor* outputs,
                           int32_t output_count);
const char* kiln_export_last_error(const KilnContext* handle);
void kiln_export_destroy(KilnContext* handle);
KilnStatus kiln_export_output_shapes(KilnContext* handle, const DLTensor* inputs, int32_t input_count,
                                     DLTensor* outputs, int32_t output_count);
size_t kiln_export_memory_needed(const KilnOptions* options, const DLTensor* inputs, int32_t input_count);
const KilnKernelProfile* kiln_export_profile(KilnContext* handle, int32_t* count);
const char* kiln_export_gpu_name(const KilnContext* handle);
KilnStatus kiln_export_step(KilnContext* handle, const DLTensor* inputs, int32_t input_count, DLTensor* outputs,
                            int32_t output_count);
KilnStatus kiln_export_reset_states(KilnContext* handle);
KilnStatus kiln_export_get_state(KilnContext* handle, int32_t index, DLTensor* value);
KilnStatus kiln_export_set_state(KilnContext* handle, int32_t index, const DLTensor* value);
KilnStatus kiln_export_generate(KilnContext* handle, const KilnGeneration* generation,
                                int (*on_token)(void* user, int64_t token), void* user);
KilnStatus kiln_export_begin_generation(KilnContext* handle, const KilnGeneration* generation);
KilnStatus kiln_export_next_token(KilnContext* handle, int64_t* token);
}
