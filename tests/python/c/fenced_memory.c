/* Runs a model of one float input of shape [2, 3, 4] and one list of two axes. Each block ends at a page that faults.
 */
#include <sys/mman.h>

#include "model.h"

enum { PAGE = 4096 };

static void* allocate(void* user, size_t size, size_t alignment) {
  const size_t room = (size + PAGE - 1) / PAGE * PAGE;
  char* const pages = mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + room, PAGE, PROT_NONE);
  return pages + (room - size) / alignment * alignment;
}

static void release(void* user, void* memory, size_t size) {}

int main(void) {
  KilnOptions options = kiln_default_options();
  options.allocator = (KilnAllocator){allocate, release, NULL};
  const float x[24] = {0};
  const int64_t shape[] = {2, 3, 4}, axes[] = {0, 1};
  const KilnTensorInfo* const described = kiln_describe()->inputs.tensors;
  const DLTensor inputs[] = {kiln_tensor(described, x, shape), kiln_tensor(described + 1, axes, NULL)};
  DLTensor output = {0};
  KilnContext* context;
  return kiln_create(&options, &context) != KILN_OK || kiln_run(context, inputs, 2, &output, 1) != KILN_OK;
}
