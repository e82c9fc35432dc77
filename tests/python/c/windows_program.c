/* Runs a model on three threads, on input.inc, and writes the first output's bytes. With LOADS, it instead loads and
   frees model.dll again and again, and fails if memory piles up. */
#include <windows.h>

#include "model.h"

static const float image[] = {
#include "input.inc"
};

static int has_walked_to_main;
static void* main_return;

/* A stack can be walked only through functions that have unwind tables. */
static void run_jobs(void* user, int32_t count, void (*job)(void* argument, int32_t index), void* argument) {
  void* frames[62];
  for (int left = RtlCaptureStackBackTrace(0, 62, frames, NULL); left-- > 0;)
    has_walked_to_main |= frames[left] == main_return;
  for (int32_t index = 0; index < count; ++index) job(argument, index);
  (void)user;
}

static int run(const KilnApi* api, const KilnOptions* options, int writes) {
  const DLTensor input = kiln_tensor(api->describe()->inputs.tensors, image, NULL);
  DLTensor output = {0};
  KilnContext* context;
  DWORD written;
  if (api->create(options, &context) != KILN_OK) return 1;
  for (int round = 0; round < 2; ++round) {
    if (api->run(context, &input, 1, &output, 1) != KILN_OK) return 2;
    Sleep(2); /* The workers fall asleep. */
  }
  if (writes) WriteFile(GetStdHandle(STD_OUTPUT_HANDLE), output.data, kiln_output0_elements * 4, &written, NULL);
  api->destroy(context);
  return 0;
}

#ifdef LOADS
static size_t heap_in_use(void) {
  HANDLE heaps[16];
  size_t bytes = 0;
  for (DWORD left = GetProcessHeaps(16, heaps); left-- > 0;) {
    for (PROCESS_HEAP_ENTRY entry = {0}; HeapWalk(heaps[left], &entry);)
      if (entry.wFlags & PROCESS_HEAP_ENTRY_BUSY) bytes += entry.cbData;
  }
  return bytes;
}

static size_t left_by_a_load(int runs, int writes) {
  const size_t before = heap_in_use();
  KilnOptions options = kiln_default_options();
  options.threads = 3;
  const HMODULE module = LoadLibraryA("model.dll");
  const KilnApi* (*get_api)(void) = (const KilnApi* (*)(void))(void*)GetProcAddress(module, "kiln_tensorkiln_api");
  if (runs && run(get_api(), &options, writes) != 0) ExitProcess(1);
  FreeLibrary(module);
  return heap_in_use() - before;
}

int main(void) {
  left_by_a_load(1, 1);
  const size_t left_by_wine = left_by_a_load(0, 0);
  return left_by_a_load(1, 0) > left_by_wine ? 3 : GetModuleHandleA("model.dll") != NULL ? 4 : 0;
}
#else
int main(void) {
  KilnOptions options = kiln_default_options();
  options.threads = 3;
  if (run(kiln_tensorkiln_api(), &options, 1) != 0 || kiln_describe()->abi_version != KILN_ABI_VERSION) return 1;
  main_return = __builtin_return_address(0);
  options.parallel_for.run = run_jobs;
  if (run(kiln_tensorkiln_api(), &options, 0) != 0) return 2;
  return has_walked_to_main ? 0 : 3;
}
#endif
