#include "runtime/steps.h"

#include <cstring>

#include "runtime/context.h"

namespace kiln::runtime {
namespace {

/// Where sizes are fixed, the schedule has decided whether to use threads. Where they are open, it assumed large ones.
bool is_too_small_to_share(const int64_t* frame, const StepCost& cost) {
  constexpr int64_t kLeastWork = 48'000;
  const bool is_open = cost.bytes.first != kZeroSlot;
  return is_open && evaluate(frame, cost.bytes) < kLeastWork && evaluate(frame, cost.flops) < kLeastWork;
}

/// A recurrent layer reads the same weights in each trip. If they are a little larger than a core's cache, each pass in
/// one direction evicts what the next needs first, while a pass the other way starts with what is still there.
bool should_turn_back(const int64_t* frame, const StepCost& cost) {
  const Context& context = *context_of(frame);
  return context.is_odd_trip && context.options.threads == 1 &&
         evaluate(frame, cost.flops) < evaluate(frame, cost.bytes);
}

}  // namespace

StepRecord* count_step(const int64_t* frame, const StepCost& cost) {
  if (frame[kProfileSlot] == 0) return nullptr;
  StepRecord* const record = to_pointer<StepRecord>(frame[kProfileSlot]) + cost.record;
  record->calls += 1;
  record->flops += evaluate(frame, cost.flops);
  record->bytes += evaluate(frame, cost.bytes);
  return record;
}

StepTimer::StepTimer(const int64_t* frame, const StepCost& cost) : record_(count_step(frame, cost)) {
  if (record_ != nullptr) start_ = os::nanoseconds();
}

StepTimer::~StepTimer() {
  if (record_ != nullptr) record_->nanoseconds += os::nanoseconds() - start_;
}

int64_t kiln_host_run_kernels(int64_t* frame, const KernelStep* steps, int64_t count) {
  Context* context = context_of(frame);
  for (const KernelStep* step = steps; step != steps + count; ++step) {
    if (evaluate(frame, step->result_elements) == 0) continue;
    if (!context->may_go_on()) return 0;
    int64_t* arguments = frame + step->scratch;
    for (int32_t i = 0; i < step->buffer_count + step->scalar_count; ++i) {
      arguments[i] = evaluate(frame, step->arguments[i]);
    }
    context->caller.works_alone = is_too_small_to_share(frame, step->cost);
    context->caller.works_backwards = should_turn_back(frame, step->cost);
    const StepTimer timer(frame, step->cost);
    if (step->function(context, arguments, arguments + step->buffer_count) != 0) return 0;
  }
  return 1;
}

int64_t kiln_host_fail(int64_t* frame, const Failure* failure) {
  int64_t* numbers = frame + failure->scratch;
  for (int64_t i = 0; i < failure->count; ++i) numbers[i] = evaluate(frame, failure->numbers[i]);
  kiln_rt_fail(context_of(frame), failure->message, numbers, static_cast<int32_t>(failure->count), failure->trailer);
  return 0;
}

int64_t kiln_host_append(int64_t* frame, int64_t stack, int64_t count, const void* item, int64_t bytes) {
  int64_t& block = frame[stack];
  int64_t& capacity = frame[stack + 1];
  const int64_t used = count * bytes;
  if (used + bytes > capacity) {
    capacity = 2 * (used + bytes);
    void* larger = kiln_rt_allocate(context_of(frame), capacity);
    if (larger == nullptr) return 0;
    std::memcpy(larger, to_pointer<void>(block), used);
    kiln_rt_release(context_of(frame), to_pointer<void>(block));
    block = reinterpret_cast<int64_t>(larger);
  }
  std::memcpy(to_pointer<char>(block) + used, item, bytes);
  return 1;
}

int64_t kiln_host_sum(const int64_t* frame, const Multiple* terms, int64_t count, int64_t constant) {
  using Wide = _BitInt(128);
  Wide sum = constant;
  for (const Multiple* term = terms; term != terms + count; ++term) {
    const Wide product = static_cast<Wide>(term->coefficient) * frame[term->slot];
    if (__builtin_add_overflow(sum, product, &sum)) return product > 0 ? INT64_MAX : INT64_MIN;
  }
  if (sum > INT64_MAX) return INT64_MAX;
  return sum < INT64_MIN ? INT64_MIN : static_cast<int64_t>(sum);
}

int64_t kiln_host_multiply(int64_t a, int64_t b) {
  int64_t product = 0;
  if (!__builtin_mul_overflow(a, b, &product)) return product;
  return (a < 0) == (b < 0) ? INT64_MAX : INT64_MIN;
}

int64_t kiln_host_floor_divide(int64_t a, int64_t b) {
  if (b == 0) return 0;
  if (b == -1) return kiln_host_multiply(a, -1);  // INT64_MIN / -1 traps.
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return a / b - (rounded_up ? 1 : 0);
}

}  // namespace kiln::runtime
