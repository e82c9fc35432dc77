#include <algorithm>

#include "api/dsl/schedule.h"

namespace kiln::dsl {
namespace {

using Kind = Step::Kind;

bool is_word(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_'; });
}

Names followed_by(Names names, const Loops& loops) {
  if (loops.empty()) throw error("a new stage needs at least one loop").help("name the axes that it depends on");
  names.insert(names.end(), loops.begin(), loops.end());
  return names;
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
  /// `make` gives the step's names, given that of the new stage. A step that is not possible is refused at once.
  static Stage add_stage(const Stage& stage, Kind kind, const std::string& stem,
                         const std::function<Names(const std::string&)>& make, Ints numbers = {}) {
    Schedule::State& state = *stage.schedule_;
    const std::vector<custom::Stage> before = stages_of(state);
    std::string name = stem;
    for (int number = 2; std::ranges::count(before, name, &custom::Stage::name) > 0; ++number)
      name = fmt::format("{}_{}", stem, number);
    add(stage, kind, make(name), std::move(numbers));
    try {
      stages_of(state);
    } catch (const Error&) {
      state.steps.pop_back();
      throw;
    }
    return {stage.schedule_, name};
  }
  /// What a trace calls an input or a compute.
  static std::string name_of_tensor(const Stage& stage, const Tensor& tensor) {
    const FlatCompute& flat = stage.schedule_->flat;
    if (flat.stages.contains(&tensor.node())) return flat.stages.at(&tensor.node());
    const auto found = std::ranges::find(flat.inputs, &tensor.node(), [](const Tensor& each) { return &each.node(); });
    if (found == flat.inputs.end()) throw error("{} is not an input of this schedule", quote(tensor.name()));
    return fmt::format("input_{}", found - flat.inputs.begin());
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
  if (input.node().element) throw error("{} is not an input of this schedule", quote(input.name()));
  return Recorder::add(*this, Kind::kPrefetch, {Recorder::name_of_tensor(*this, input), loop, over},
                       {step, ahead, turns});
}

Stage Stage::cache_read(const Tensor& tensor, const Loops& loops) {
  const std::string source = Recorder::name_of_tensor(*this, tensor);
  const std::string stem = (is_word(tensor.name()) ? tensor.name() : source) + "_cache";
  return Recorder::add_stage(*this, Kind::kCacheRead, stem,
                             [&](const std::string& name) { return followed_by({source, name}, loops); });
}

Stage Stage::hoist(const Loops& loops) {
  return Recorder::add_stage(*this, Kind::kHoist, name_ + "_hoisted",
                             [&](const std::string& name) { return followed_by({name}, loops); });
}

Stage Stage::rfactor(const std::string& loop, int64_t count, const std::string& manner) {
  const std::string piece = loop + (manner == "lanes" ? "_lane" : "_part");
  return Recorder::add_stage(*this, Kind::kRfactor, name_ + "_" + manner,
                             [&](const std::string& name) { return Names{loop, manner, name, piece}; }, {count});
}

Stage Stage::dot_product(const std::string& loop, const std::string& operands) {
  return Recorder::add_stage(*this, Kind::kDotProduct, name_ + "_words",
                             [&](const std::string& name) { return Names{loop, operands, name}; });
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

Stage Stage::reorder_storage(const Loops& axes) {
  return axes.empty() ? *this : Recorder::add(*this, Kind::kReorderStorage, axes);
}

Stage Stage::store_at(const Stage& consumer, const std::string& loop) {
  return Recorder::add(*this, Kind::kStoreAt, {Recorder::name_of_consumer(*this, consumer), loop});
}

Stage Stage::specialize(const std::string& axis, const std::string& test, int64_t number) {
  return Recorder::add(*this, Kind::kSpecialize, {axis, test}, {number});
}

}  // namespace kiln::dsl
