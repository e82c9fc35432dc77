#pragma once
// The state behind the driver's functions. Where NVIDIA's documentation leaves a choice, this takes the harsher one.

#include <chrono>
#include <deque>
#include <functional>
#include <memory>
#include <utility>

#include "machine.h"

#define EXPORT extern "C" __attribute__((visibility("default")))

namespace simulator {

struct Stream {
  bool is_blocking = true;
  /// Work is done only when something waits for it.
  std::deque<std::function<void()>> queue;
  uint64_t finished = 0;

  uint64_t submitted() const { return finished + queue.size(); }
  void run_until(uint64_t count);
};

struct Event {
  bool is_timed = true;
  /// Of its last record.
  std::shared_ptr<Stream> stream;
  uint64_t position = 0;
  std::chrono::steady_clock::time_point time;
};

struct Module {
  std::map<std::string, std::shared_ptr<Kernel>> kernels;
};

/// The simulator has only chains of kernels. A node's handle is its place in that, counted from 1.
using Graph = std::vector<std::function<void()>>;

/// Live objects, by the handles that the caller has.
template <class T>
using Handles = std::map<const void*, std::shared_ptr<T>>;

template <class T>
const std::shared_ptr<T>& find(const Handles<T>& handles, const void* handle) {
  if (!handles.contains(handle)) fail(kInvalidHandle, "the handle is destroyed, or of another context");
  return handles.at(handle);
}

template <class T>
void* add(Handles<T>& handles, T object) {
  const auto shared = std::make_shared<T>(std::move(object));
  return (handles[shared.get()] = shared).get();
}

/// A device's primary context.
struct Context {
  int device = 0, references = 0;
  /// A fault in queued work fails every later call.
  Status fault = kSuccess;
  GlobalMemory memory;
  /// The null handle is the legacy default stream, which waits for blocking streams as they do for it.
  Handles<Stream> streams = {{nullptr, std::make_shared<Stream>()}};
  Handles<Event> events;
  Handles<Module> modules;
  Handles<Kernel> kernels;
  Handles<Graph> graphs, executables;

  const std::shared_ptr<Stream>& stream(const void* handle) const;
  void enqueue(const void* stream, std::function<void()> work);
  void wait(Stream& stream, uint64_t count);
  void synchronize(const void* stream);
};

struct Driver {
  /// The process that called cuInit. A child of its fork cannot use the driver.
  int process = 0;
  int sm = 0;
  uint64_t memory_bytes = 0;
  std::deque<Context> contexts;
  std::map<std::string, int64_t> totals;
};
Driver& driver();
/// The value of KILN_SIMULATOR_`name`.
int64_t setting(const std::string& name, int64_t otherwise);
int driver_version();

/// The calling thread's stack.
std::vector<Context*>& current_contexts();
Context& current();

/// Thrown for a status that is no mistake of the caller's, or a fault that has been told.
struct Answer {
  Status status;
};

void require(bool condition, const char* complaint);
/// Runs the body of a function under the driver's lock, and prints why it failed.
Status call(const std::function<void()>& body, const char* function = __builtin_FUNCTION());

}  // namespace simulator
