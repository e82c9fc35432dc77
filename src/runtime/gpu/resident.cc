#include "runtime/gpu/resident.h"

#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <new>

namespace kiln::runtime {
namespace {

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
Resident* residents = nullptr;
/// The process that has called the driver; 0 if none has.
std::atomic<pid_t> user_process = 0;

}  // namespace

ResidentsLock::ResidentsLock() {
  user_process.store(getpid());
  pthread_mutex_lock(&mutex);
}

ResidentsLock::~ResidentsLock() { pthread_mutex_unlock(&mutex); }

const Resident* ResidentsLock::all() const { return residents; }

Resident* ResidentsLock::join(GpuQueue& queue) {
  for (Resident* resident = residents; resident != nullptr; resident = resident->next) {
    if (resident->device != queue.device || resident->api_context != queue.api_context) continue;
    ++resident->users;
    return resident;
  }
  // It may outlast the context, so it cannot come from that one's allocator.
  const size_t bytes = sizeof(Resident) + (gpu_sources().size() + 1) * sizeof(void*);
  auto* const memory = static_cast<Resident*>(std::calloc(1, bytes));
  if (memory == nullptr) {
    queue.context->fail_for_memory(bytes);
    return nullptr;
  }
  return residents = new (memory) Resident{.next = residents,
                                           .users = 1,
                                           .device = queue.device,
                                           .api_context = queue.api_context,
                                           .modules = reinterpret_cast<void**>(memory + 1)};
}

void ResidentsLock::leave(Resident* resident) {
  if (--resident->users > 0) return;
  Resident** link = &residents;
  while (*link != resident) link = &(*link)->next;
  *link = resident->next;
  if (resident->weights != 0) driver().free(resident->weights);
  driver().unload(resident->modules);
  std::free(resident);
}

bool is_forked_from_gpu_user() {
  const pid_t process = user_process.load();
  return process != 0 && process != getpid();
}

}  // namespace kiln::runtime
