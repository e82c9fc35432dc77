// Initialisation, devices, contexts, errors and the counts for tests.

#include "driver.h"

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <mutex>

namespace simulator {
namespace {

std::mutex mutex;

int64_t live_objects(const Context& context) {
  return context.memory.size() + context.streams.size() - 1 + context.events.size() + context.modules.size() +
         context.graphs.size() + context.executables.size();
}

std::map<std::string, int64_t> counts() {
  auto counts = driver().totals;
  for (const char* name : {"allocations", "uploads", "uploaded_bytes", "downloads", "downloaded_bytes", "copies",
                           "launches", "modules", "graphs", "replays", "waits", "errors", "leaks", "live_allocations",
                           "live_bytes", "live_modules", "live_objects", "live_contexts"})
    counts.emplace(name, 0);
  for (const Context& context : driver().contexts) {
    for (const auto& [address, contents] : context.memory) counts["live_bytes"] += contents.size();
    counts["live_allocations"] += context.memory.size();
    counts["live_modules"] += context.modules.size();
    counts["live_objects"] += live_objects(context);
    counts["live_contexts"] += context.references;
  }
  return counts;
}

[[gnu::destructor]] void write_counts() {
  const char* path = std::getenv("KILN_SIMULATOR_COUNTS");
  if (!path || driver().process != getpid()) return;
  std::ofstream file(path);
  for (const char* before = "{"; const auto& [name, count] : counts())
    file << std::exchange(before, ", ") << '"' << name << "\": " << count;
  file << "}\n";
}

Context& context_of(int device) {
  if (device < 0 || device >= std::ssize(driver().contexts)) fail(kInvalidDevice, "there is no device ", device);
  return driver().contexts[device];
}

Status describe(Status status, const char** words, bool wants_name) {
  switch (status) {
#define X(status, number, name, text) \
  case status:                        \
    return *words = wants_name ? name : text, kSuccess;
    SIMULATOR_STATUSES(X)
#undef X
  }
  return *words = nullptr, kInvalidValue;
}

}  // namespace

Driver& driver() {
  // Never destroyed, since other libraries' destructors may call.
  static Driver* const driver = new Driver;
  return *driver;
}

int64_t setting(const std::string& name, int64_t otherwise) {
  const char* text = std::getenv(("KILN_SIMULATOR_" + name).c_str());
  return text && *text ? std::atoll(text) : otherwise;
}

int driver_version() { return setting("VERSION", 13000); }

std::vector<Context*>& current_contexts() {
  static auto* const stacks = new std::map<uint64_t, std::vector<Context*>>;
  static uint64_t threads = 0;
  thread_local const uint64_t thread = threads++;
  return (*stacks)[thread];
}

Context& current() {
  if (current_contexts().empty()) fail(kInvalidContext, "this thread has no current context");
  Context& context = *current_contexts().back();
  if (context.references == 0) fail(kContextDestroyed, "the current context has been released");
  if (context.fault) throw Answer{context.fault};
  return context;
}

void require(bool condition, const char* complaint) {
  if (!condition) fail(kInvalidValue, complaint);
}

Status call(const std::function<void()>& body, const char* function) {
  const std::lock_guard lock(mutex);
  try {
    if (driver().process != getpid()) fail(kNotInitialized, "cuInit has not succeeded in this process");
    body();
    return kSuccess;
  } catch (const Answer& answer) {
    return answer.status;
  } catch (const Failure& failure) {
    std::fprintf(stderr, "cuda simulator: %s: %s\n", function, failure.what());
    ++driver().totals["errors"];
    return failure.status;
  }
}

/// One of the counts that KILN_SIMULATOR_COUNTS would get, or -1.
EXPORT int64_t kiln_simulator_count(const char* name) {
  const std::lock_guard lock(mutex);
  const auto all = counts();
  return all.contains(name) ? all.at(name) : -1;
}

EXPORT Status cuInit(unsigned flags) {
  const std::lock_guard lock(mutex);
  Driver& state = driver();
  if (flags != 0) return kInvalidValue;
  if (state.process) return state.process == getpid() ? kSuccess : kNotInitialized;
  for (int device = 0; device < setting("DEVICES", 1); ++device) state.contexts.push_back({.device = device});
  if (state.contexts.empty()) return kNoDevice;
  state.process = getpid();
  state.sm = setting("SM", 90);
  state.memory_bytes = setting("MEMORY", int64_t{8} << 30);
  return kSuccess;
}

EXPORT Status cuDriverGetVersion(int* version) { return *version = driver_version(), kSuccess; }
EXPORT Status cuGetErrorName(Status status, const char** name) { return describe(status, name, true); }
EXPORT Status cuGetErrorString(Status status, const char** text) { return describe(status, text, false); }

EXPORT Status cuDeviceGetCount(int* count) {
  return call([&] { *count = driver().contexts.size(); });
}

EXPORT Status cuDeviceGet(int* device, int ordinal) {
  return call([&] { *device = context_of(ordinal).device; });
}

EXPORT Status cuDeviceGetName(char* name, int length, int device) {
  return call([&] { std::snprintf(name, length, "Simulated GPU %d", context_of(device).device); });
}

EXPORT Status cuDeviceGetAttribute(int* value, int attribute, int device) {
  return call([&] {
    constexpr int kMajor = 75, kMinor = 76;
    context_of(device);
    require(attribute == kMajor || attribute == kMinor, "the simulator lacks that attribute");
    *value = attribute == kMajor ? driver().sm / 10 : driver().sm % 10;
  });
}

EXPORT Status cuDevicePrimaryCtxRetain(Context** context, int device) {
  return call([&] { ++(*context = &context_of(device))->references; });
}

static Status release_primary_context(int device) {
  return call([&] {
    Context& context = context_of(device);
    if (context.references == 0) fail(kInvalidContext, "the context is not retained");
    if (--context.references > 0) return;
    driver().totals["leaks"] += live_objects(context);
    context = {.device = device};
  });
}

/// The only name that drivers before CUDA 11 have for it.
EXPORT Status cuDevicePrimaryCtxRelease(int device) { return release_primary_context(device); }
EXPORT Status cuDevicePrimaryCtxRelease_v2(int device) { return release_primary_context(device); }

EXPORT Status cuCtxPushCurrent_v2(Context* context) {
  return call([&] {
    if (!context || context->references == 0) fail(kInvalidContext, "the context is not retained");
    current_contexts().push_back(context);
  });
}

EXPORT Status cuCtxPopCurrent_v2(Context** context) {
  return call([&] {
    if (current_contexts().empty()) fail(kInvalidContext, "this thread has no current context");
    if (context) *context = current_contexts().back();
    current_contexts().pop_back();
  });
}

EXPORT Status cuCtxGetCurrent(Context** context) {
  return call([&] { *context = current_contexts().empty() ? nullptr : current_contexts().back(); });
}

EXPORT Status cuCtxGetDevice(int* device) {
  return call([&] { *device = current().device; });
}

}  // namespace simulator
