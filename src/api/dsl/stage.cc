#include <algorithm>

#include "api/dsl/schedule.h"

namespace kiln::dsl {
namespace {

using Kind = Step::Kind;

bool is_word(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

}  // namespace

struct Stage::Recorder {
  static Stage add(const Stage& stage, Kind kind, Names names, Ints numbers = {}) {
    // The steps travel as text, where anything else would read as more steps or as a comment.
    for (const std::string& name : names) {
      if (!is_word(name)) throw error("{} is not a name, in a step of {}", quote(name), quote(stage.name_));
    }
    stage.schedule_->steps.push_back({kind, stage.name_, stage.is_initial_, std::move(names), std::move(numbers)});
    return stage;
  }
  static const std::string& name_of_consumer(const Stage& stage, const Stage& consumer) {
    if (consumer.schedule_ != stage.schedule_) {
      throw error("{} and {} are stages of different schedules", quote(stage.name_), quote(consumer.name_));
    }
    return consumer.name_;
  }
};

Stage::Stage(std::shared_ptr<Schedule::State> schedule, std::string name)
    : schedule_(std::move(schedule)), name_(std::move(name)) {}

Stage Stage::initial() const {
  Stage stage = *this;
  stage.is_initial_ = true;
  return stage;
}

std::pair<std::string, std::string> Stage::split(const std::string& loop, int64_t factor, const std::string& tail) {
  Recorder::add(*this, Kind::kSplit, {loop, loop + "_outer", loop + "_inner", tail}, {factor});
  return {loop + "_outer", loop + "_inner"};
}

std::array<std::string, 4> Stage::tile(const std::string& first, const std::string& second, int64_t first_factor,
                                       int64_t second_factor) {
  const auto [first_outer, first_inner] = split(first, first_factor);
  const auto [second_outer, second_inner] = split(second, second_factor);
  reorder({first_outer, second_outer, first_inner, second_inner});
  return {first_outer, second_outer, first_inner, second_inner};
}

std::string Stage::fuse(const std::string& outer, const std::string& inner) {
  std::string fused = outer + "_" + inner;
  Recorder::add(*this, Kind::kFuse, {outer, inner, fused});
  return fused;
}

Stage Stage::reorder(const Loops& loops) { return loops.empty() ? *this : Recorder::add(*this, Kind::kReorder, loops); }
Stage Stage::unroll(const Loops& loops) { return loops.empty() ? *this : Recorder::add(*this, Kind::kUnroll, loops); }
Stage Stage::vectorize(const std::string& loop) { return Recorder::add(*this, Kind::kVectorize, {loop}); }
Stage Stage::parallel(const std::string& loop) { return Recorder::add(*this, Kind::kParallel, {loop}); }
Stage Stage::compute_inline() { return Recorder::add(*this, Kind::kInline, {}); }
Stage Stage::store_in(const std::string& space) { return Recorder::add(*this, Kind::kStoreIn, {space}); }

Stage Stage::vectorize_reduction(const std::string& loop) {
  return Recorder::add(*this, Kind::kVectorizeReduction, {loop});
}

Stage Stage::bind(const std::string& loop, const std::string& unit) {
  return Recorder::add(*this, Kind::kBind, {loop, unit});
}

Stage Stage::tensorize(const std::string& loop, const std::string& intrinsic) {
  return Recorder::add(*this, Kind::kTensorize, {loop, intrinsic});
}

Stage Stage::prefetch(const Tensor& input, const std::string& loop, int64_t step, int64_t ahead,
                      const std::string& over, int64_t turns) {
  const Tensors& inputs = schedule_->flat.inputs;
  const auto found = std::ranges::find_if(inputs, [&](const Tensor& each) { return &each.node() == &input.node(); });
  if (found == inputs.end()) throw error("{} is not an input of this schedule", quote(input.name()));
  const std::string buffer = fmt::format("input_{}", found - inputs.begin());
  return Recorder::add(*this, Kind::kPrefetch, {buffer, loop, over}, {step, ahead, turns});
}

Stage Stage::compute_at(const Stage& consumer, const std::string& loop) {
  return Recorder::add(*this, Kind::kComputeAt, {Recorder::name_of_consumer(*this, consumer), loop});
}

Stage Stage::compute_tile_at(const Stage& consumer, const std::string& loop, int points) {
  return Recorder::add(*this, Kind::kComputeTileAt, {Recorder::name_of_consumer(*this, consumer), loop}, {points});
}

Stage Stage::pad_storage(const std::string& axis, int64_t extent) {
  return Recorder::add(*this, Kind::kPadStorage, {axis}, {extent});
}

}  // namespace kiln::dsl
