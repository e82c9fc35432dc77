#pragma once

#include "binding.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <vector>

#include "runner.h"

namespace kiln::python {

/// What a KilnGeneration points at.
struct Request {
  std::vector<int64_t> prompt;
  int64_t max_new_tokens;
  std::vector<int64_t> stop, suppress;
  double temperature;
  int64_t top_k;
  double top_p;
  uint64_t seed;
  std::vector<int32_t> places;
  nb::list inputs;
};

/// Borrows one of a runner's lanes, for the states in its context. The GIL guards its members.
class Stream {
 public:
  explicit Stream(Runner& runner) : runner_(runner), lane_(runner.take_lane()) { reset(); }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  ~Stream() { close(); }

  void close() {
    if (lane_ && !is_busy_) runner_.idle_.push_back(std::move(lane_));
  }

  nb::list step(const nb::list& arrays, const nb::list& dtypes) {
    const Turn turn(*this);
    const std::span states = runner_.states();
    if (arrays.size() + states.size() != lane_->inputs.size() || dtypes.size() + states.size() != lane_->outputs.size())
      throw InternalError("a step needs the input arrays and the output types, but for the states");
    for (int32_t i = 0, next = 0; i < std::ssize(lane_->inputs); ++i) {
      if (std::ranges::count(states, i, &KilnState::input) == 0)
        lane_->inputs[i] = Runner::view_input(arrays, next++, runner_.inputs_[i]);
    }
    std::ranges::fill(lane_->outputs, DLTensor{});
    watch([&] { lane_->context.step(lane_->inputs, lane_->outputs); });
    nb::list results;
    for (int32_t i = 0; i < std::ssize(lane_->outputs); ++i) {
      if (std::ranges::count(states, i, &KilnState::output) == 0)
        results.append(runner_.copy_of(lane_->outputs[i], dtypes[results.size()]));
    }
    return results;
  }

  void reset() {
    const Turn turn(*this);
    watch([&] { lane_->context.reset_states(); });
  }

  nb::object get(int32_t state, nb::handle dtype) {
    const Turn turn(*this);
    DLTensor value{};
    watch([&] { value = lane_->context.get_state(state); });
    return runner_.copy_of(value, dtype);
  }

  void set(size_t state, nb::handle array) {
    const Turn turn(*this);
    if (state >= runner_.states().size()) throw InternalError("there is no such state");
    nb::list arrays;
    arrays.append(array);
    const DLTensor value = Runner::view_input(arrays, 0, runner_.inputs_[runner_.states()[state].input]);
    watch([&] { lane_->context.set_state(static_cast<int32_t>(state), value); });
  }

  void begin(const Request& request, bool reuses_cache) {
    const Turn turn(*this);
    std::vector<const char*> names;
    std::vector<DLTensor> inputs;
    for (const int32_t place : request.places) {
      if (place < 0 || place >= std::ssize(runner_.inputs_)) throw InternalError("there is no such input");
      names.push_back(runner_.inputs_[place].name);
      inputs.push_back(Runner::view_input(request.inputs, inputs.size(), runner_.inputs_[place]));
    }
    const KilnGeneration generation{.size = sizeof(KilnGeneration),
                                    .prompt = request.prompt.data(),
                                    .prompt_length = std::ssize(request.prompt),
                                    .max_new_tokens = request.max_new_tokens,
                                    .stop = request.stop.data(),
                                    .stop_count = std::ssize(request.stop),
                                    .suppress = request.suppress.data(),
                                    .suppress_count = std::ssize(request.suppress),
                                    .temperature = request.temperature,
                                    .top_k = request.top_k,
                                    .top_p = request.top_p,
                                    .seed = request.seed,
                                    .input_names = names.data(),
                                    .inputs = inputs.data(),
                                    .input_count = static_cast<int32_t>(inputs.size()),
                                    .reuses_cache = reuses_cache ? 1 : 0};
    watch([&] {
      lane_->context.begin_generation(generation);
      begun_ = &request;
    });
  }

  /// Taking the request keeps its inputs alive.
  std::optional<int64_t> next_token(const Request& request) {
    const Turn turn(*this);
    if (&request != begun_) {
      throw Error("the stream has begun another generation since this one")
          .help("finish one before the next, or give each a stream of its own");
    }
    std::optional<int64_t> token;
    watch([&] { token = lane_->context.next_token(); });
    return token;
  }

 private:
  /// One call at a time, though each lets go of the GIL.
  class Turn {
   public:
    explicit Turn(Stream& stream) : stream_(stream) {
      if (!stream.lane_) throw InternalError("the stream is closed");
      if (std::exchange(stream.is_busy_, true))
        throw Error("the stream is in the middle of another call").help("give each thread a stream of its own");
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() { stream_.is_busy_ = false; }

   private:
    Stream& stream_;
  };

  template <typename Call>
  void watch(Call call) {
    lane_->watch.watch(nullptr, call);
  }

  Runner& runner_;
  std::unique_ptr<Lane> lane_;
  bool is_busy_ = false;
  /// Only compared.
  const Request* begun_ = nullptr;
};

}  // namespace kiln::python
