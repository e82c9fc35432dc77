#include "runtime/derived_weights.h"

#include <cstring>

#include "runtime/context.h"
#include "runtime/cpu.h"
#include "runtime/derivation.h"

namespace kiln::runtime {
namespace {

/// The weights, and then a byte for each derivation, which is 1 once it is done.
Region memory;
std::atomic<int64_t> users = 0;

/// Not a mutex, which a child would inherit locked if another thread forked meanwhile.
class ProcessLock {
 public:
  ProcessLock() {
    const uint32_t self = os::fork_depth() + 1;
    while (holder.exchange(self) == self) os::wait(holder, self);
  }
  ProcessLock(const ProcessLock&) = delete;
  ProcessLock& operator=(const ProcessLock&) = delete;
  ~ProcessLock() {
    holder.store(0);
    os::wake_all(holder);
  }

 private:
  static inline std::atomic<uint32_t> holder = 0;
};

int derive_task(void* /*worker*/, int vector, uint8_t* derivation) {
  const StandardFloatMode mode;
  derive_vector(*reinterpret_cast<const Derivation*>(derivation), vector, kiln_model_info.weights, memory.data);
  return 0;
}

void derive(Context& context, Derivation derivation) {
  const auto count = static_cast<int>(derivation.derived.vector_count());
  auto* const closure = reinterpret_cast<uint8_t*>(&derivation);
  // The caller's own threads are promised only for runs.
  if (context.options.parallel_for.run != nullptr) {
    for (int vector = 0; vector < count; ++vector) derive_task(nullptr, vector, closure);
  } else {
    context.pool.run(derive_task, 0, count, closure);
  }
}

/// At the end of a process, another thread may still be in a run.
__attribute__((destructor)) void free_unless_used() {
  if (memory.data == nullptr || users.load() != 0) return;
  const ProcessLock lock;
  if (users.load() == 0) memory.release(default_allocator());
}

}  // namespace

bool acquire_derived_weights(Context& context) {
  const ModelInfo& model = kiln_model_info;
  const ProcessLock lock;
  if (memory.data == nullptr && model.derivation_count != 0) {
    Region fresh;
    if (!fresh.reset(default_allocator(), model.derived_bytes + model.derivation_count)) {
      context.fail_for_memory(model.derived_bytes);
      return false;
    }
    std::memset(fresh.data + model.derived_bytes, 0, model.derivation_count);
    memory = fresh;
  }
  for (const VersionInfo& version : versions()) {
    if (!context.can_run(version)) continue;
    context.target = version.target;
    for (const int64_t index : std::span(version.derivations, version.derivation_count)) {
      std::byte& is_done = memory.data[model.derived_bytes + index];
      if (is_done == std::byte{0}) derive(context, model.derivations[index]);
      is_done = std::byte{1};
    }
  }
  ++users;
  return true;
}

void release_derived_weights() { --users; }

const void* kiln_rt_derived_weights() { return memory.data; }

}  // namespace kiln::runtime
