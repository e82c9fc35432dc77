// The path for a step of decoding, which is bound by memory. A task has one query of all the heads that share their
// keys, so that those are read once. Its blocks are shared among the threads too, since there may be only one task.
//
// A key lies across the lanes, and its product with a query is a vector that has yet to be added up. Doing that for a
// vector's worth of keys together takes three instructions for each:
//
//   a0 a1 a2 a3  b0 b1 b2 b3  c0 c1 c2 c3  d0 d1 d2 d3  =>  a01 a23 b01 b23  c01 c23 d01 d23  =>  a b c d
#include <algorithm>
#include <numeric>

#include "topi/attention/path.h"
#include "topi/attention/score.h"

namespace kiln::topi::attention {
namespace {

using enum AttentionCall::Operand;

Division divide(FusedCall& call, const Dim& is_taken) {
  const AttentionCall operands = AttentionCall::of(call.head());
  return {.prefix = "few_",
          .tasks = {operands.query.dim(0), operands.key.dim(1), select(is_taken, operands.query.dim(2), 0)},
          .strips = 1,
          .places = operands.heads_in_group().value(),
          .members = call.target().float_lanes(),
          .block_keys = call.schedule().knob("few_block", 256, {32, 64, 128, 512})};
}

class FewQueries : public Path {
 public:
  FewQueries(FusedCall& call, const Dim& is_taken)
      : Path(call, divide(call, is_taken)),
        size_(operands_.query.dim(3).value()),
        width_(static_cast<int>(std::gcd(size_, division_.members))),
        places_{"place", division_.places},
        lanes_{"lane", division_.members} {}

 private:
  [[nodiscard]] Indices row(const Indices& task, const Value& /*strip*/, const Value& place) const override {
    Indices position = task_of(task);
    position[1] = position[1] * static_cast<int>(division_.places) + place;
    return position;
  }
  [[nodiscard]] Value key_head(const Indices& task) const override { return task_of(task)[1]; }
  [[nodiscard]] Value owns(const Indices& /*task*/, const Value& /*query*/) const override { return {}; }
  [[nodiscard]] Value start(const Indices& task) const override { return bound(kFirst, task_of(task)); }
  [[nodiscard]] Value stop(const Indices& task) const override { return bound(kEnd, task_of(task)); }

  enum : uint8_t { kGroup = kBlockAxes, kPlace, kLane };

  /// [group, place, lane], with a key in each lane.
  Tensor define_products() {
    const Tensor queries = pipeline_.map(named("queries"), DType::kF32, task_axes({places_, {"k", size_}}),
                                         [&](const Indices& at) { return query_element(row(at, 0, at[1]), at[2]); });

    const auto axes = [&](int terms) { return block_axes({groups_, places_, {"term", division_.members * terms}}); };
    Tensor terms = pipeline_.map(named("terms"), DType::kF32, axes(width_), [&](const Indices& at) {
      Value sum;
      for (int first = 0; first < size_; first += width_) {
        const Value k = at[kLane] % width_ + first;
        const Value product =
            queries(in_task(at, {at[kPlace], k})) * element(kKey, at, at[kGroup], at[kLane] / width_, k);
        sum = sum.defined() ? sum + product : product;
      }
      return sum;
    });
    for (int left = width_ / 2; left > 0; left /= 2) {
      terms = pipeline_.map(pairs_name(left), DType::kF32, axes(left), [&](const Indices& at) {
        return terms(in_block(at, {at[kGroup], at[kPlace], at[kLane] * 2})) +
               terms(in_block(at, {at[kGroup], at[kPlace], at[kLane] * 2 + 1}));
      });
    }
    return terms;
  }
  [[nodiscard]] std::string pairs_name(int left) const { return named(fmt::format("terms_of_{}", left)); }

  Tensor define_scores() {
    const Tensor products = define_products();
    Tensor biases;
    const bool is_for_each_head = operands_.bias && !operands_.bias.dim(1).is(1);
    if (operands_.bias) {
      const Axes axes = block_axes({groups_, {"place", is_for_each_head ? division_.places : 1}, lanes_});
      biases = pipeline_.map(named("biases"), DType::kF32, axes, [&](const Indices& at) {
        const Indices position = row(at, 0, at[kPlace]);
        return call_.operand(kBias)(
            {position[0], position[1], readable(at, key(at, at[kGroup], at[kLane])), position[2]});
      });
    }
    return pipeline_.map(named("scores"), DType::kF32, block_axes({groups_, places_, lanes_}), [&](const Indices& at) {
      Value bias;
      if (operands_.bias) bias = biases(in_block(at, {at[kGroup], is_for_each_head ? at[kPlace] : 0, at[kLane]}));
      return score(task_of(at), products(at), bias, key(at, at[kGroup], at[kLane]), start(at), stop(at));
    });
  }

  Softmax define_softmax() override {
    const auto fold = [&](const std::string& name, const Tensor& terms, const Value& initial, const auto& combine) {
      const Tensor lanes =
          pipeline_.reduce(named(name + "_lanes"), DType::kF32, block_axes({places_, lanes_}), {groups_}, initial,
                           [&](const Value& so_far, const Indices& at, const Indices& group) {
                             return combine(so_far, terms(in_block(at, {group[0], at[2], at[3]})));
                           });
      return pipeline_.map(named(name), DType::kF32, block_axes({places_}), [&](const Indices& at) {
        return tree(division_.members, combine, [&](int lane) { return lanes(in_block(at, {at[2], lane})); });
      });
    };
    const Tensor scores = define_scores();
    const Tensor highest = fold("highest", scores, lowest_score(DType::kF32), higher_score);
    const auto peak = [=, this](const Indices& at, const Value& /*strip*/, const Value& place) {
      return with_headroom(highest(in_block(at, {place})));
    };
    const Tensor weights = pipeline_.map(
        named("weights"), DType::kF32, block_axes({groups_, places_, lanes_}),
        [&](const Indices& at) { return exp_of_nonpositive(scores(at) - peak(at, 0, at[kPlace]), /*flushes=*/true); });
    const Tensor sum = fold("sum", weights, 0, std::plus<Value>());
    return {.weight = [=](const Indices& at, const Value& group, const Value& member, const Value& /*strip*/,
                          const Value& place) { return weights(in_block(at, {group, place, member})); },
            .peak = peak,
            .sum = [=](const Indices& at, const Value& /*strip*/,
                       const Value& place) { return sum(in_block(at, {place})); }};
  }

  std::string schedule_softmax(Stage& out, Stage& partial) override {
    constexpr int64_t kMostUnrolled = 8, kMergedTogether = 32;
    out.split("task", "tasks", "one_task", kMergedTogether, Tail::kGuard);
    partial.fuse("task", "block", "blocks");
    if (is_worth_threads()) {
      out.parallel("tasks");
      partial.parallel("blocks");
    }

    const auto in_blocks = [&](const std::string& name) {
      return stage(name).compute_tile_at(partial, inside("blocks"), kBlockAxes);
    };
    stage("queries")
        .compute_tile_at(partial, inside("blocks"), kTaskAxes)
        .split("k", "vector", "lane", width_, Tail::kNone)
        .vectorize("lane");
    if (operands_.bias) in_blocks("biases");
    for (const std::string name : {"highest", "sum"}) {
      in_blocks(name + "_lanes").reorder({"group", "lane"}).vectorize("lane").initial().vectorize("lane");
      in_blocks(name);
    }
    in_blocks("weights").vectorize("lane");
    const Stage scores = in_blocks("scores").vectorize("lane");

    Stage terms = stage("terms");
    terms.compute_tile_at(scores, "group", kBlockAxes + 1).split("term", "member", "lane", width_, Tail::kNone);
    terms.reorder({"member", "place", "lane"}).vectorize("lane");
    if (division_.places <= kMostUnrolled) terms.unroll({"place"});
    for (int left = width_ / 2; left > 0; left /= 2) {
      Stage pairs = call_.schedule().stage(pairs_name(left));
      pairs.compute_tile_at(scores, "place", kBlockAxes + 2)
          .split("term", "vector", "lane", division_.members, Tail::kNone);
      pairs.unroll({"vector"}).vectorize("lane");
    }
    // Zen 4 streams a block 5% faster by itself.
    const int64_t keys_ahead = call_.schedule().step_knob("few_prefetch", 0, {16, 32, 64});
    prefetch(terms, kKey, "member", 1, keys_ahead);
    prefetch(stage("mixed"), kValue, "member", 1, keys_ahead);
    return "one_task";
  }

  int64_t size_;
  /// How many lanes a key takes at a time.
  int width_;
  Axis places_, lanes_;
};

}  // namespace

void build_for_few_queries(FusedCall& call, const Dim& is_taken) { FewQueries(call, is_taken).build(); }

}  // namespace kiln::topi::attention
