// The path for a prompt or an encoder, which is bound by arithmetic. A task has a tile of one head's queries, which lie
// across the lanes. So a maximum or a sum takes no step within a vector, and the keys are broadcast from where they
// are.
#include <algorithm>
#include <map>
#include <numeric>

#include "topi/attention/path.h"
#include "topi/attention/score.h"

namespace kiln::topi::attention {
namespace {

using enum AttentionCall::Operand;

Division divide(FusedCall& call, const Dim& is_taken) {
  const AttentionCall operands = AttentionCall::of(call.head());
  // Each key of a tile takes an address register. A sequence of unknown length may well be short.
  constexpr int64_t kMostMembers = 8, kMostStrips = 4, kUsualLength = 128;
  std::vector<Tile> tiles = possible_tiles(call.target());
  std::erase_if(tiles, [](const Tile& tile) { return tile.rows > kMostMembers || tile.vectors > kMostStrips; });
  const Dim keys = operands.key.dim(2).value_or(kUsualLength);
  const Dim queries = operands.query.dim(2).value_or(kUsualLength);
  const Tile tile = tile_knobs(call.schedule(), tiles, choose_tile(tiles, keys, queries), keys, queries);
  return {.tasks = {operands.query.dim(0), operands.query.dim(1),
                    select(is_taken, ceil_div(operands.query.dim(2), tile.width()), 0)},
          .strips = tile.vectors,
          .places = tile.lanes,
          .members = tile.rows,
          .block_keys = call.schedule().knob("block", 96, {48, 64, 128, 192, 256}),
          .unrolls = tile.unrolls};
}

class ManyQueries : public Path {
 public:
  ManyQueries(FusedCall& call, const Dim& is_taken)
      : Path(call, divide(call, is_taken)),
        part_(static_cast<int>(std::gcd(operands_.query.dim(3).value(), division_.places))),
        parts_{"part", floor_div(operands_.query.dim(3), part_)} {}

 private:
  [[nodiscard]] bool is_ragged() const {
    return !floor_mod(operands_.query.dim(2), division_.strips * division_.places).is(0);
  }
  [[nodiscard]] Value first_query(const Indices& task) const {
    return task_of(task)[2] * static_cast<int>(division_.strips * division_.places);
  }

  /// A strip that would overrun the queries is moved back.
  [[nodiscard]] Indices row(const Indices& task, const Value& strip, const Value& place) const override {
    const auto places = static_cast<int>(division_.places);
    Value first = first_query(task) + strip * places;
    if (is_ragged()) first = Halide::min(first, pipeline_.index(operands_.query.dim(2)) - places);
    return {task_of(task)[0], task_of(task)[1], first + place};
  }
  [[nodiscard]] Value key_head(const Indices& task) const override {
    return task_of(task)[1] / pipeline_.index(operands_.heads_in_group());
  }
  [[nodiscard]] Value owns(const Indices& task, const Value& query) const override {
    return is_ragged() ? query >= first_query(task) : Value();
  }
  [[nodiscard]] Value start(const Indices& task) const override {
    return operands_.first ? Halide::unsafe_promise_clamped(start_({task[0]}), 0, keys_) : 0;
  }
  [[nodiscard]] Value stop(const Indices& task) const override {
    return operands_.end ? Halide::unsafe_promise_clamped(stop_({task[0]}), 0, keys_) : keys_;
  }

  [[nodiscard]] Value span(const Indices& task) const override {
    return outermost(kEnd, task) - outermost(kFirst, task);
  }

  [[nodiscard]] Value element(AttentionCall::Operand which, const Indices& at, const Value& group, const Value& member,
                              const Value& k) const override {
    const auto copy = widened_.find(which);
    return copy != widened_.end() ? copy->second(in_block(at, {group, member, k}))
                                  : Path::element(which, at, group, member, k);
  }

  static const char* widened_name(AttentionCall::Operand which) { return which == kKey ? "keys" : "values"; }

  /// Each element is read several times, so 16-bit ones are converted a block at a time.
  void define_widened(AttentionCall::Operand which) {
    const Expr& x = call_.head().args[which];
    if (!is_16_bit_float(x.dtype())) return;
    const Axes axes = block_axes({groups_, {"member", division_.members}, {"k", x.dim(3)}});
    widened_.emplace(which, pipeline_.map(widened_name(which), DType::kF32, axes, [&](const Indices& at) {
      return Path::element(which, at, at[2], at[3], at[4]);
    }));
  }

  [[nodiscard]] Axes row_axes() const { return {{"strip", division_.strips}, {"lane", division_.places}}; }

  /// The least `kFirst` or the greatest `kEnd` of a task's rows.
  [[nodiscard]] Value outermost(AttentionCall::Operand which, const Indices& task) const {
    const Expr& bounds = which == kFirst ? operands_.first : operands_.end;
    if (!bounds || bounds.dim(1).is(1)) return bound(which, row(task, 0, 0));
    const auto outer = [=](const Value& a, const Value& b) {
      return which == kFirst ? Halide::min(a, b) : Halide::max(a, b);
    };
    const auto in_strip = [&](int strip) {
      const Indices first = row(task, strip, 0);
      return tree(division_.places, outer,
                  [&](int place) { return call_.operand(which)({first[0], first[2] + place}); });
    };
    return key_bound(tree(division_.strips, outer, in_strip), keys_);
  }

  /// Gives a bound for each row, and the outermost of them.
  std::pair<Tensor, Tensor> define_bound(AttentionCall::Operand which) {
    return {pipeline_.map(which == kFirst ? "first" : "end", DType::kI32, task_axes(row_axes()),
                          [&](const Indices& at) { return bound(which, row(at, at[1], at[2])); }),
            pipeline_.map(which == kFirst ? "start" : "stop", DType::kI32, task_axes({}),
                          [&](const Indices& at) { return outermost(which, at); })};
  }

  static std::string columns_name(int columns) { return fmt::format("queries_in_{}", columns); }

  /// [strip, part, column, lane], where a part is `part_` elements of a query. Each stage but the first parts the even
  /// elements of the one before from the odd, so the last has transposed the strip with one shuffle a vector and stage.
  Tensor define_queries() {
    const auto axes = [&](int columns) {
      return task_axes({row_axes()[0], parts_, {"column", columns}, {"element", division_.places * part_ / columns}});
    };
    Tensor queries = pipeline_.map(columns_name(1), DType::kF32, axes(1), [&](const Indices& at) {
      return query_element(row(at, at[1], at[4] / part_), at[2] * part_ + at[4] % part_);
    });
    for (int done = 1; done < part_; done *= 2) {
      queries = pipeline_.map(columns_name(2 * done), DType::kF32, axes(2 * done), [&](const Indices& at) {
        return queries({at[0], at[1], at[2], at[3] % done, at[4] * 2 + at[3] / done});
      });
    }
    return queries;
  }

  void schedule_queries(const Stage& out) {
    const Stage last = stage(columns_name(part_)).compute_tile_at(out, "task", kTaskAxes);
    for (int columns = 1; columns <= part_; columns *= 2) {
      Stage queries = stage(columns_name(columns));
      if (columns < part_) queries.compute_tile_at(last, "part", kTaskAxes + 2);
      queries.split("element", "vector", "lane", columns == 1 ? part_ : division_.places, Tail::kNone);
      queries.unroll({"column", "vector"}).vectorize("lane");
    }
  }

  Tensor define_scores(const Axes& axes) {
    Tensor first, end;
    if (operands_.first) std::tie(first, start_) = define_bound(kFirst);
    if (operands_.end) std::tie(end, stop_) = define_bound(kEnd);
    define_widened(kKey);
    define_widened(kValue);
    const Tensor queries = define_queries();

    enum : uint8_t { kGroup = kBlockAxes, kMember, kStrip, kLane };
    const auto key_at = [&](const Indices& at) { return key(at, at[kGroup], at[kMember]); };

    const Tensor product =
        pipeline_.reduce("product", DType::kF32, axes, {parts_, {"column", part_}}, 0,
                         [&](const Value& so_far, const Indices& at, const Indices& k) {
                           return so_far + element(kKey, at, at[kGroup], at[kMember], k[0] * part_ + k[1]) *
                                               queries(in_task(at, {at[kStrip], k[0], k[1], at[kLane]}));
                         });
    return pipeline_.map("scores", DType::kF32, axes, [&](const Indices& at) {
      const Indices own = in_task(at, {at[kStrip], at[kLane]});
      Value bias;
      const Indices position = row(at, at[kStrip], at[kLane]);
      if (operands_.bias)
        bias = call_.operand(kBias)({position[0], position[1], readable(at, key_at(at)), position[2]});
      return score(position, product(at), bias, key_at(at), operands_.first ? first(own) : 0,
                   operands_.end ? end(own) : keys_);
    });
  }

  Softmax define_softmax() override {
    const Axes axes = block_axes({groups_, {"member", division_.members}, row_axes()[0], row_axes()[1]});
    const auto fold = [&](const std::string& name, const Tensor& terms, const Value& initial, const auto& combine) {
      return pipeline_.reduce(name, DType::kF32, block_axes(row_axes()), {groups_}, initial,
                              [&](const Value& so_far, const Indices& at, const Indices& group) {
                                return combine(so_far, tree(division_.members, combine, [&](int member) {
                                                 return terms(in_block(at, {group[0], member, at[2], at[3]}));
                                               }));
                              });
    };
    const Tensor scores = define_scores(axes);
    const Tensor highest = fold("highest", scores, lowest_score(DType::kF32), higher_score);
    const auto peak = [=, this](const Indices& at, const Value& strip, const Value& place) {
      return with_headroom(highest(in_block(at, {strip, place})));
    };
    const Tensor weights = pipeline_.map("weights", DType::kF32, axes, [&](const Indices& at) {
      return exp_of_nonpositive(scores(at) - peak(at, at[4], at[5]), /*flushes=*/true);
    });
    const Tensor sum = fold("sum", weights, 0, std::plus<Value>());
    return {.weight = [=](const Indices& at, const auto&... rest) { return weights(in_block(at, {rest...})); },
            .peak = peak,
            .sum = [=](const Indices& at, const auto&... rest) { return sum(in_block(at, {rest...})); }};
  }

  std::string schedule_softmax(Stage& out, Stage& partial) override {
    if (is_worth_threads()) out.parallel("task");
    partial.compute_tile_at(out, "task", kTaskAxes);
    for (const auto& [each, outer] : {std::pair("first", "start"), std::pair("end", "stop")}) {
      if (pipeline_.find_stage(each) == nullptr) continue;
      stage(each).compute_tile_at(out, "task", kTaskAxes).vectorize("lane");
      stage(outer).compute_tile_at(out, "task", kTaskAxes);
    }

    for (const auto& [which, copy] : widened_) {
      const int64_t width = std::min(division_.places, copy.dim(-1).value());
      Stage rows = stage(widened_name(which));
      rows.compute_tile_at(partial, inside("block"), kBlockAxes);
      rows.split("k", "vector", "lane", width, safe_tail(copy.dim(-1), width, true)).vectorize("lane");
    }

    schedule_queries(out);

    for (const char* name : {"scores", "highest", "weights", "sum"})
      stage(name).compute_tile_at(partial, inside("block"), kBlockAxes).unroll({"strip"}).vectorize("lane");
    for (const char* name : {"highest", "sum"})
      stage(name).reorder({"group", "strip", "lane"}).initial().unroll({"strip"}).vectorize("lane");
    Stage scores = stage("scores");
    scores.unroll({"member"});

    Stage product = stage("product");
    product.compute_tile_at(scores, "group", kBlockAxes + 1).reorder({"part", "column", "member", "strip", "lane"});
    for (Stage loops : {product, product.initial()}) loops.unroll({"member", "strip"}).vectorize("lane");
    constexpr int kUnrolled = 4;
    if (division_.unrolls)
      product.split("column", "steps", "step", std::min(kUnrolled, part_), Tail::kNone).unroll({"step"});
    const int64_t keys_ahead = call_.schedule().step_knob("prefetch", 96, {0, 16, 192});
    prefetch(scores, kKey, "group", division_.members, keys_ahead);
    prefetch(stage("mixed"), kValue, "group", division_.members, keys_ahead);
    return "task";
  }

  int part_;
  Axis parts_;
  Tensor start_, stop_;
  std::map<AttentionCall::Operand, Tensor> widened_;
};

}  // namespace

void build_for_many_queries(FusedCall& call, const Dim& is_taken) { ManyQueries(call, is_taken).build(); }

}  // namespace kiln::topi::attention
