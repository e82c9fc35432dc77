#pragma once
// Attention with a blockwise softmax, which never stores more than one block of scores:
//
//   for each task, which has a few rows of the result:
//     for each block of the keys that any of them sees:
//       scores  = queries . keys
//       weights = exp(scores - peak), where each row has its own peak in each block
//       partial = {weights . values, peak, sum of the weights}
//     out = the sum of the partials, each times exp(its peak - the highest peak), over the same sum of their sums
//
// A path says what the rows of a task are, and makes the weights. The rest is here.

#include <string>

#include "ir/ops/attention.h"
#include "topi/cpu/tile.h"

namespace kiln::topi::attention {

/// How a path divides the work.
struct Division {
  /// Begins the names of the path's stages.
  std::string prefix;
  /// How many there are along the batch, the heads and the queries. Every stage's first axis counts them all.
  Shape tasks;
  /// A task's rows are `strips` times `places`.
  int64_t strips, places;
  /// A block's keys are groups of `members`, and about `block_keys` at most.
  int64_t members, block_keys;
  /// As Tile::unrolls.
  bool unrolls = true;
};

class Path {
 public:
  Path(FusedCall& call, Division division);
  Path(const Path&) = delete;
  Path& operator=(const Path&) = delete;
  virtual ~Path() = default;

  /// Defines the stages and one output, and schedules them.
  void build();

 protected:
  /// The weights of a block, and each row's peak and sum. All take indices that begin with the task and the block.
  struct Softmax {
    std::function<Value(const Indices& at, const Value& group, const Value& member, const Value& strip,
                        const Value& place)>
        weight;
    std::function<Value(const Indices& at, const Value& strip, const Value& place)> peak, sum;
  };
  static constexpr int kTaskAxes = 1, kBlockAxes = 2;

  /// The batch, head and query of a row.
  [[nodiscard]] virtual Indices row(const Indices& task, const Value& strip, const Value& place) const = 0;
  [[nodiscard]] virtual Value key_head(const Indices& task) const = 0;
  /// Undefined, or false for a row that another task has too, and writes.
  [[nodiscard]] virtual Value owns(const Indices& task, const Value& query) const = 0;
  /// The keys that any row of a task sees lie from `start` up to `stop`.
  [[nodiscard]] virtual Value start(const Indices& task) const = 0;
  [[nodiscard]] virtual Value stop(const Indices& task) const = 0;
  /// `stop - start`, from the operands alone: Halide tests a condition that reads a stage in the innermost loop.
  [[nodiscard]] virtual Value span(const Indices& task) const { return stop(task) - start(task); }
  /// Element `k` of a block's key or value, for `kKey` or `kValue`.
  [[nodiscard]] virtual Value element(AttentionCall::Operand which, const Indices& at, const Value& group,
                                      const Value& member, const Value& k) const;
  virtual Softmax define_softmax() = 0;
  /// Arranges the tasks of `out` and `partial`, and the stages of `define_softmax`. Gives the loop of `out` that takes
  /// one task at a time.
  virtual std::string schedule_softmax(Stage& out, Stage& partial) = 0;

  /// The three indices of the task that `at` begins with.
  [[nodiscard]] Indices task_of(const Indices& at) const;
  [[nodiscard]] Axes task_axes(const Axes& more) const;
  [[nodiscard]] Axes block_axes(const Axes& more) const;
  static Indices in_task(const Indices& at, const Indices& more);
  static Indices in_block(const Indices& at, const Indices& more);
  /// Combines `count` values pairwise, which takes fewer cycles than in turn.
  static Value tree(int64_t count, const std::function<Value(const Value&, const Value&)>& combine,
                    const std::function<Value(int)>& leaf);

  [[nodiscard]] Value key(const Indices& at, const Value& group, const Value& member) const;
  /// The key itself, or past `stop` the last one before it: what lies further in a cache may be anything.
  [[nodiscard]] Value readable(const Indices& task, const Value& key) const;
  /// The bound `kFirst` or `kEnd` of a row.
  [[nodiscard]] Value bound(AttentionCall::Operand which, const Indices& row) const;
  [[nodiscard]] Value query_element(const Indices& row, const Value& k) const;
  /// From the product of `query_element` and a key. `bias` is undefined if there is none.
  [[nodiscard]] Value score(const Indices& row, const Value& product, const Value& bias, const Value& key,
                            const Value& first, const Value& end) const;
  /// Raises a block's maximum so that its weights add up to at most 1. Their products with finite values then cannot
  /// overflow.
  [[nodiscard]] Value with_headroom(const Value& highest) const;

  [[nodiscard]] bool is_worth_threads() const;
  /// Has `loop`, which reads `keys` rows of `kKey` or `kValue` at a time, ask for later ones, if the rows are adjacent.
  void prefetch(Stage reader, AttentionCall::Operand which, const std::string& loop, int64_t keys,
                int64_t keys_ahead) const;
  /// The loop of the stage "partial" in which to compute a block's softmax, given its loop over the blocks.
  [[nodiscard]] std::string inside(const std::string& block_loop) const { return skips_blocks_ ? "once" : block_loop; }
  [[nodiscard]] std::string named(const std::string& name) const { return division_.prefix + name; }
  [[nodiscard]] Stage stage(const std::string& name) const { return call_.schedule().stage(named(name)); }

  FusedCall& call_;
  Pipeline& pipeline_;
  AttentionCall operands_;
  Division division_;
  Value keys_;
  Axis blocks_, groups_;

 private:
  [[nodiscard]] Axes tile_axes(int64_t vectors) const;
  Tensor define_partial(const Softmax& softmax);
  void define_output(const Tensor& partial);
  void schedule_tile(const std::string& name, const Stage& consumer, const Names& steps);
  void schedule_merge(const Stage& out, const std::string& task_loop);

  bool skips_blocks_, overruns_;
  Columns columns_;
};

/// Each has no tasks unless `is_taken`. The first needs at least a vector of queries.
void build_for_many_queries(FusedCall& call, const Dim& is_taken);
void build_for_few_queries(FusedCall& call, const Dim& is_taken);

}  // namespace kiln::topi::attention
