// Streams and events.

#include "driver.h"

namespace simulator {
namespace {

void wait_for(Stream& waiter, const std::shared_ptr<Stream>& other, uint64_t count) {
  if (other->finished < count) waiter.queue.push_back([=] { other->run_until(count); });
}

/// CU_STREAM_LEGACY is another name for the null stream.
const void* canonical(const void* stream) { return reinterpret_cast<uintptr_t>(stream) == 1 ? nullptr : stream; }

}  // namespace

void Stream::run_until(uint64_t count) {
  while (finished < count) {
    const std::function<void()> work = std::move(queue.front());
    queue.pop_front();
    ++finished;
    work();
  }
}

const std::shared_ptr<Stream>& Context::stream(const void* handle) const { return find(streams, canonical(handle)); }

void Context::enqueue(const void* handle, std::function<void()> work) {
  Stream& target = *stream(handle);
  for (const auto& [other_handle, other] : streams) {
    if (target.is_blocking && other->is_blocking && !canonical(handle) != !other_handle)
      wait_for(target, other, other->submitted());
  }
  target.queue.push_back(std::move(work));
}

void Context::wait(Stream& stream, uint64_t count) {
  ++driver().totals["waits"];
  try {
    stream.run_until(count);
  } catch (const Failure& failure) {
    fault = failure.status;
    throw;
  }
}

void Context::synchronize(const void* handle) {
  enqueue(handle, [] {});
  wait(*stream(handle), stream(handle)->submitted());
}

EXPORT Status cuStreamCreate(void** stream, unsigned flags) {
  return call([&] {
    require(flags <= 1, "unknown flags");
    *stream = add(current().streams, {.is_blocking = flags == 0});
  });
}

EXPORT Status cuStreamDestroy_v2(void* stream) {
  return call([&] {
    if (!canonical(stream)) fail(kInvalidHandle, "the default stream cannot be destroyed");
    // Its work is still done, some time later.
    wait_for(*current().stream(nullptr), current().stream(stream), current().stream(stream)->submitted());
    current().streams.erase(stream);
  });
}

EXPORT Status cuStreamGetCtx(void* stream, Context** owner) {
  return call([&] {
    if (!canonical(stream)) return void(*owner = &current());
    for (Context& context : driver().contexts) {
      if (context.streams.contains(stream)) return void(*owner = &context);
    }
    fail(kInvalidHandle, "there is no such stream");
  });
}

EXPORT Status cuStreamSynchronize(void* stream) {
  return call([&] { current().synchronize(stream); });
}

EXPORT Status cuCtxSynchronize() {
  return call([&] {
    for (const auto& [handle, stream] : current().streams) current().synchronize(handle);
  });
}

EXPORT Status cuEventCreate(void** event, unsigned flags) {
  constexpr unsigned kDisableTiming = 2;
  return call([&] { *event = add(current().events, {.is_timed = !(flags & kDisableTiming)}); });
}

EXPORT Status cuEventDestroy_v2(void* event) {
  return call([&] { current().events.erase(find(current().events, event).get()); });
}

EXPORT Status cuEventRecord(void* handle, void* stream) {
  return call([&] {
    const auto event = find(current().events, handle);
    current().enqueue(stream, [event] { event->time = std::chrono::steady_clock::now(); });
    event->stream = current().stream(stream);
    event->position = event->stream->submitted();
  });
}

EXPORT Status cuEventSynchronize(void* handle) {
  return call([&] {
    if (const Event& event = *find(current().events, handle); event.stream)
      current().wait(*event.stream, event.position);
  });
}

EXPORT Status cuEventElapsedTime(float* milliseconds, void* start, void* end) {
  return call([&] {
    const auto time_of = [](void* handle) {
      const Event& event = *find(current().events, handle);
      if (!event.stream || !event.is_timed) fail(kInvalidHandle, "the event has recorded no time");
      if (event.stream->finished < event.position) fail(kNotReady, "nothing has waited for the event");
      return event.time;
    };
    *milliseconds = std::chrono::duration<float, std::milli>(time_of(end) - time_of(start)).count();
  });
}

}  // namespace simulator
