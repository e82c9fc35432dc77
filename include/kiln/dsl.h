#pragma once
// Schedules a compute (compute.h), builds it as a library, and tunes it. docs/reference/dsl.md is the manual.
//
//   Schedule s({c});
//   const auto [outer, inner] = s[c].split("j", 8);
//   s[c].reorder({"i", outer, "k", inner}).vectorize(inner).parallel("i");
//   build(s, {a, b}, "matmul.so");

#include <array>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "kiln/compile.h"
#include "kiln/compute.h"

namespace kiln::dsl {

/// A loop is named as its axis is, until it is split or fused.
using Loops = std::vector<std::string>;

class Stage;

/// The loops of an operator. It starts as the plain nest of each compute, one after another. Its steps never change the
/// result beyond the order of a sum, and are checked when it is shown or built. Copies share the steps.
class Schedule {
 public:
  explicit Schedule(const Tensors& outputs);

  Stage operator[](const Tensor& compute) const;
  /// By a name that `show` prints.
  Stage operator[](const std::string& name) const;

  /// Has everything read `tensor` through a copy, NAME_cache. Computed at a loop, that packs what one iteration reads.
  Stage cache_read(const Tensor& tensor);
  /// Gives the stage, NAME_sum, that accumulates the one reduction in `compute`. The compute's own stage then only
  /// stores the result, so the sum can be placed in its loops and stay in registers.
  Stage cache_write(const Tensor& compute);

  /// The steps, in the format of docs/reference/schedules.md.
  [[nodiscard]] std::string trace() const;
  /// Adds steps in that format.
  void replay(const std::string& trace);

  struct State;
  [[nodiscard]] const State& state() const { return *state_; }

 private:
  std::shared_ptr<State> state_;
};

/// One stage of a Schedule. Loops are listed outermost first, and docs/reference/schedules.md explains each step.
class Stage {
 public:
  [[nodiscard]] const std::string& name() const { return name_; }
  /// The loops that clear a reduction. Unless they are given steps, they follow those of the reduction.
  [[nodiscard]] Stage initial() const;

  /// Gives LOOP_outer and LOOP_inner. `tail` is "auto", "none", "shift" or "guard".
  std::pair<std::string, std::string> split(const std::string& loop, int64_t factor, const std::string& tail = "auto");
  /// Splits both, and gives the four loops in their new order: the outer two, then the inner two.
  std::array<std::string, 4> tile(const std::string& first, const std::string& second, int64_t first_factor,
                                  int64_t second_factor);
  /// Gives OUTER_INNER.
  std::string fuse(const std::string& outer, const std::string& inner);
  Stage reorder(const Loops& loops);
  Stage vectorize(const std::string& loop);
  Stage vectorize_reduction(const std::string& loop);
  Stage unroll(const Loops& loops);
  Stage parallel(const std::string& loop);
  /// For a GPU: gives each iteration to a "block", or to a "thread" of one.
  Stage bind(const std::string& loop, const std::string& unit);
  Stage tensorize(const std::string& loop, const std::string& intrinsic);
  /// Asks for `input` at `ahead` elements past the reads of `loop`, which advance by `step`. The asking is spread over
  /// the first `turns` iterations of the loop `over`.
  Stage prefetch(const Tensor& input, const std::string& loop, int64_t step, int64_t ahead, const std::string& over,
                 int64_t turns);

  // These add a stage, and give it. They must come before the stage's steps about loops.
  /// Has this stage alone read `tensor` through a copy whose axes are `loops`, in that order. So it can transpose.
  Stage cache_read(const Tensor& tensor, const Loops& loops);
  /// Stores the largest part of the stage's expression that depends on just these loops, as STAGE_hoisted.
  Stage hoist(const Loops& loops);
  /// Takes a reduction in `count` independent pieces, STAGE_lanes or STAGE_parts, which this stage then combines.
  /// With "lanes" they take turns along `loop`, as a vector does. With "parts" each has a run of it, as a thread does.
  Stage rfactor(const std::string& loop, int64_t count, const std::string& manner = "lanes");
  /// Sums products of 8-bit or 16-bit integers by words, in STAGE_words. `operands` is "u8s8", "s8s8" or "s16s16".
  Stage dot_product(const std::string& loop, const std::string& operands);

  Stage compute_at(const Stage& consumer, const std::string& loop);
  Stage compute_tile_at(const Stage& consumer, const std::string& loop, int points);
  Stage compute_inline();
  /// "stack" or "heap"; on a GPU, "shared" or "registers".
  Stage store_in(const std::string& space);
  Stage pad_storage(const std::string& axis, int64_t extent);
  /// The order of the axes in memory, outermost first.
  Stage reorder_storage(const Loops& axes);
  /// Keeps the stage over an outer loop of the consumer, so that each iteration of compute_at's computes what is new.
  Stage store_at(const Stage& consumer, const std::string& loop);
  /// Adds a copy of the loops for open sizes at which the extent of `axis` is "multiple_of", "at_least" or "equal_to".
  Stage specialize(const std::string& axis, const std::string& test, int64_t number);

 private:
  friend class Schedule;
  struct Recorder;
  Stage(std::shared_ptr<Schedule::State> schedule, std::string name);

  std::shared_ptr<Schedule::State> schedule_;
  std::string name_;
  bool is_initial_ = false;
};

/// `view` is "loops", "compute", "llvm" or "assembly".
std::string show(const Schedule& schedule, const std::string& view = "loops", const std::string& target = "native");

/// Writes a library and its header as compile_file does, for kiln::Model or the C interface to run. It takes `inputs`,
/// which must include every placeholder that is read, and gives the schedule's outputs, all under their own names.
/// Of the options, those that concern an ONNX graph have no effect.
void build(const Schedule& schedule, const Tensors& inputs, const std::filesystem::path& library,
           const CompileOptions& options = {});

/// The numbers that a schedule leaves open.
class Knobs {
 public:
  Knobs() = default;
  explicit Knobs(std::map<std::string, int64_t> values) : values_(std::move(values)) {}

  /// The knob's value if it is one of `choices`, and else the first of them.
  int64_t choose(const std::string& name, const std::vector<int64_t>& choices);

  [[nodiscard]] const std::map<std::string, int64_t>& values() const { return values_; }
  /// What `choose` has been asked, in order.
  [[nodiscard]] const auto& asked() const { return asked_; }

 private:
  std::map<std::string, int64_t> values_;
  std::vector<std::pair<std::string, std::vector<int64_t>>> asked_;
};

struct TuneOptions {
  std::string target = "native";
  /// A tuning log, from which a search resumes and to which it appends. Empty for none.
  std::filesystem::path log;
  /// The search ends at whichever comes first; 0 for no limit on trials.
  double budget_seconds = 60;
  int trials = 0;
  /// The threads that the operator will run on; 0 for all.
  int threads = 0;
  /// Called often, on the caller's thread. An exception that it throws ends the search.
  std::function<void(int trials, double seconds)> progress;
  /// Where to measure, if not here: each is "ssh://[user@]host[:port]", or "ray" for every node of a cluster. The
  /// target "native" is then their CPU.
  std::vector<std::string> on;
  /// For Ray, an interpreter that has the tensorkiln package.
  std::string python = "python3";
};

struct Tuned {
  /// For the function that was tuned to make the best schedule from.
  Knobs knobs;
  int trials = 0;
  double default_seconds = 0, tuned_seconds = 0;
};

/// Searches for the knobs with which `make` gives the fastest operator, whose shapes must be fixed. Knobs for which it
/// throws Error, or gives an illegal schedule or other results than the first choices do, are passed over.
Tuned tune(const std::function<Schedule(Knobs&)>& make, const TuneOptions& options = {});

/// Derives a schedule from the computes themselves. With a budget of 0, a cost model picks it, the same way each time,
/// unless the log holds a winner. With more, the search of `tune` measures the likeliest alternatives.
Schedule auto_schedule(const Tensors& outputs, const TuneOptions& options = {.budget_seconds = 0});

}  // namespace kiln::dsl
