#include "topi/attention/path.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "topi/attention/score.h"

namespace kiln::topi::attention {
namespace {

using enum AttentionCall::Operand;

/// The register tile for weights . values. Its rows divide a strip's.
Columns value_columns(const Target& target, int64_t places, int64_t size) {
  std::vector<Tile> tiles = possible_tiles(target);
  std::erase_if(tiles, [&](const Tile& tile) { return places % tile.rows != 0; });
  for (Tile& tile : tiles) tile.lanes = std::min(tile.lanes, static_cast<int64_t>(std::bit_floor<uint64_t>(size)));
  return {size, choose_tile(tiles, places, size)};
}

/// A scale that shrinks goes on the queries, and one that grows on the products, so that neither overflows early.
bool scales_queries(const AttentionAttrs& attrs) { return std::abs(attrs.scale) <= 1; }

template <typename Items>
Items first_then(const Items& items, int count, const Items& more) {
  Items all(items.begin(), items.begin() + count);
  all.insert(all.end(), more.begin(), more.end());
  return all;
}

}  // namespace

Path::Path(FusedCall& call, Division division)
    : call_(call),
      pipeline_(call.pipeline()),
      operands_(AttentionCall::of(call.head())),
      division_(std::move(division)),
      keys_(pipeline_.index(operands_.key.dim(2))),
      skips_blocks_(operands_.first || operands_.end),
      columns_(value_columns(call.target(), division_.places, operands_.value.dim(3).value())) {
  // The blocks are equally long, so that the last is not mostly padding.
  const Dim keys = operands_.key.dim(2);
  const int64_t most_groups = ceil_divide(division_.block_keys, division_.members);
  blocks_ = {"block", ceil_div(keys, most_groups * division_.members)};
  groups_ = {"group", min(ceil_div(keys, max(blocks_.extent, 1) * division_.members), most_groups)};
  overruns_ = skips_blocks_ || blocks_.extent * groups_.extent * division_.members != keys;
}

Indices Path::task_of(const Indices& at) const { return merged_position(pipeline_, division_.tasks, at[0], false); }
Axes Path::task_axes(const Axes& more) const {
  return first_then({{"task", volume(division_.tasks)}}, kTaskAxes, more);
}
Axes Path::block_axes(const Axes& more) const { return first_then(task_axes({blocks_}), kBlockAxes, more); }
Indices Path::in_task(const Indices& at, const Indices& more) { return first_then(at, kTaskAxes, more); }
Indices Path::in_block(const Indices& at, const Indices& more) { return first_then(at, kBlockAxes, more); }

Value Path::tree(int64_t count, const std::function<Value(const Value&, const Value&)>& combine,
                 const std::function<Value(int)>& leaf) {
  std::vector<Value> values;
  values.reserve(2 * count);
  for (int i = 0; i < count; ++i) values.push_back(leaf(i));
  for (size_t i = 0; i + 1 < values.size(); i += 2) values.push_back(combine(values[i], values[i + 1]));
  return values.back();
}

Value Path::key(const Indices& at, const Value& group, const Value& member) const {
  const Value first_group = at[kTaskAxes] * pipeline_.index(groups_.extent);
  return start(at) + (first_group + group) * static_cast<int>(division_.members) + member;
}

Value Path::readable(const Indices& task, const Value& key) const {
  return overruns_ ? Halide::min(key, stop(task) - 1) : key;
}

Value Path::element(AttentionCall::Operand which, const Indices& at, const Value& group, const Value& member,
                    const Value& k) const {
  const Tensor x = call_.operand(which);
  const Indices position = {task_of(at)[0], key_head(at), readable(at, key(at, group, member)), k};
  if (x.dtype() != DType::kF16 || !call_.target().has(runtime::kX86V3)) return widened(x, position);
  return Halide::cast<float>(Halide::reinterpret(Halide::Float(16), x(position)));
}

Value Path::bound(AttentionCall::Operand which, const Indices& row) const {
  if (which == kFirst && !operands_.first) return 0;
  if (which == kEnd && !operands_.end) return keys_;
  return key_bound(call_.operand(which)({row[0], row[2]}), keys_);
}

Value Path::query_element(const Indices& row, const Value& k) const {
  const Value element = call_.operand(kQuery)({row[0], row[1], row[2], k});
  return scales_queries(operands_.attrs) ? element * static_cast<float>(operands_.attrs.scale) : element;
}

Value Path::score(const Indices& row, const Value& product, const Value& bias, const Value& key, const Value& first,
                  const Value& end) const {
  const AttentionAttrs& attrs = operands_.attrs;
  const Value seen = finished_score(attrs, scales_queries(attrs) ? product : product * static_cast<float>(attrs.scale),
                                    bias, operands_.first ? call_.operand(kFirst)({row[0], row[2]}) : 0);
  if (!overruns_) return seen;
  return choose(operands_.first ? first <= key && key < end : key < end, seen, hidden_score(seen));
}

Value Path::with_headroom(const Value& highest) const {
  return highest + std::log(static_cast<float>(division_.block_keys + division_.members));
}

bool Path::is_worth_threads() const {
  constexpr int64_t kProducts = 1 << 15;
  const Dim keys = operands_.key.dim(2);
  const Shape& query = operands_.query.shape();
  return !is_static(query) || !keys.is_static() || volume(query).value() * keys.value() >= kProducts;
}

void Path::prefetch(Stage reader, AttentionCall::Operand which, const std::string& loop, int64_t keys,
                    int64_t keys_ahead) const {
  const int64_t size = call_.head().args[which].dim(3).value();
  const Value first = call_.operand(which)({0, 0, 0, 0});
  const auto* read = first.as<Halide::Internal::Call>();
  if (keys_ahead > 0 && read != nullptr && call_.operand_strides(which)[2].is(size))
    reader.prefetch(read->name, loop, keys * size, keys_ahead * size, "panel", 1);
}

Axes Path::tile_axes(int64_t vectors) const {
  Tile tile = columns_.tile;
  tile.vectors = vectors;
  return with_tile_axes(
      {{"strip", division_.strips}, {"band", division_.places / tile.rows}, {"panel", columns_.panels()}}, tile);
}

/// After a row's vectors of weights . values comes one more, with its peak and its sum in the first two lanes. One
/// stage has to hold all three, since the weights can be computed inside the loops of only one.
Tensor Path::define_partial(const Softmax& softmax) {
  const Tile& tile = columns_.tile;
  const auto vectors = static_cast<int>(tile.vectors);
  enum : uint8_t { kStrip = kBlockAxes, kBand, kPanel, kRow, kVector, kLane };
  const auto place = [&](const Indices& at) { return at[kBand] * static_cast<int>(tile.rows) + at[kRow]; };

  const Tensor mixed = pipeline_.reduce(
      named("mixed"), DType::kF32, block_axes(tile_axes(vectors)), {groups_, {"member", division_.members}}, 0,
      [&](const Value& so_far, const Indices& at, const Indices& step) {
        return so_far + softmax.weight(at, step[0], step[1], at[kStrip], place(at)) *
                            element(kValue, at, step[0], step[1], columns_.column(at[kPanel], at[kVector], at[kLane]));
      });
  const auto stored = [&](const Indices& at) {
    Indices within = at;
    within[kVector] = Halide::min(at[kVector], vectors - 1);
    return choose(
        at[kVector] < vectors, mixed(within),
        choose(at[kLane] == 0, softmax.peak(at, at[kStrip], place(at)), softmax.sum(at, at[kStrip], place(at))));
  };
  const Axes axes = block_axes(tile_axes(vectors + 1));
  if (!skips_blocks_) return pipeline_.map(named("partial"), DType::kF32, axes, stored);
  // The block's other stages are computed inside the loop "once", so they are skipped with it.
  return pipeline_.reduce(
      named("partial"), DType::kF32, axes, {{"once", 1}}, 0,
      [&](const Value&, const Indices& at, const Indices&) { return stored(at); },
      [&](const Indices& at, const Indices&) {
        return at[kTaskAxes] * pipeline_.index(groups_.extent * division_.members) < span(at);
      });
}

void Path::define_output(const Tensor& partial) {
  const Tile& tile = columns_.tile;
  const auto rows = static_cast<int>(tile.rows);
  const Axes row_axes = {{"strip", division_.strips}, {"place", division_.places}};
  const auto of_block = [](const Indices& at, const Value& block) {
    Indices with = at;
    with.insert(with.begin() + kTaskAxes, block);
    return with;
  };
  const auto of_task = [](const Indices& at) { return in_task(at, {at.begin() + kBlockAxes, at.end()}); };

  const auto stored = [&](const Indices& at, int lane) {
    return partial(in_block(at, {at[2], at[3] / rows, 0, at[3] % rows, static_cast<int>(tile.vectors), lane}));
  };
  const Tensor sums =
      pipeline_.map(named("sums"), DType::kF32, block_axes(row_axes), [&](const Indices& at) { return stored(at, 1); });
  const Tensor peaks = pipeline_.map(named("peaks"), DType::kF32, block_axes(row_axes),
                                     [&](const Indices& at) { return stored(at, 0); });
  // A skipped block has left zeros.
  const auto peak = [&](const Indices& at) { return choose(sums(at) == 0, lowest_score(DType::kF32), peaks(at)); };
  const Tensor top =
      pipeline_.reduce(named("top"), DType::kF32, task_axes(row_axes), {blocks_}, lowest_score(DType::kF32),
                       [&](const Value& so_far, const Indices& at, const Indices& block) {
                         return higher_score(so_far, peak(of_block(at, block[0])));
                       });
  const auto sink = [&](const Indices& at) {
    return call_.operand(static_cast<int>(call_.head().args.size()) - 1)({row(at, at[1], at[2])[1]});
  };
  const auto rescaled = [&](const Value& x, const Indices& at) {
    return exp_of_nonpositive(x - (operands_.sink ? higher_score(top(at), sink(at)) : top(at)), /*flushes=*/true);
  };
  const Tensor factor = pipeline_.map(named("factor"), DType::kF32, block_axes(row_axes),
                                      [&](const Indices& at) { return rescaled(peak(at), of_task(at)); });
  // The sums over blocks have the term first, which keeps long_sums.h from taking them in blocks again.
  const Tensor total = pipeline_.reduce(named("total"), DType::kF32, task_axes(row_axes), {blocks_}, 0,
                                        [&](const Value& so_far, const Indices& at, const Indices& block) {
                                          const Indices within = of_block(at, block[0]);
                                          return factor(within) * sums(within) + so_far;
                                        });
  const auto whole = [&](const Indices& at) { return operands_.sink ? total(at) + rescaled(sink(at), at) : total(at); };
  const Tensor share = pipeline_.map(named("share"), DType::kF32, block_axes(row_axes),
                                     [&](const Indices& at) { return factor(at) / whole(of_task(at)); });

  enum : uint8_t { kStrip = kTaskAxes, kBand, kPanel, kRow, kVector, kLane };
  const auto place = [&](const Indices& at) { return at[kBand] * rows + at[kRow]; };
  const Axes domain = task_axes(tile_axes(tile.vectors));
  const Tensor merged = pipeline_.reduce(
      named("merged"), DType::kF32, domain, {blocks_}, 0,
      [&](const Value& so_far, const Indices& at, const Indices& block) {
        return share(in_task(at, {block[0], at[kStrip], place(at)})) * partial(of_block(at, block[0])) + so_far;
      });
  call_.tiled_output(domain, [&](const Indices& at) {
    Indices position = row(at, at[kStrip], place(at));
    const Value is_owned = owns(at, position[2]);
    position.push_back(columns_.column(at[kPanel], at[kVector], at[kLane]));
    Value result = merged(at);
    if (operands_.attrs.zeroes != ZeroedRows::kNone)
      result = choose(is_zeroed(operands_.attrs, total(in_task(at, {at[kStrip], place(at)})), keys_), 0.0F, result);
    return Write{.at = position, .value = result, .condition = is_owned};
  });
}

/// Keeps a stage's tile in registers while it runs over `steps`.
void Path::schedule_tile(const std::string& name, const Stage& consumer, const Names& steps) {
  Stage sum = stage(name);
  sum.compute_tile_at(consumer, "panel", static_cast<int>(sum.definition().axes.size()) - 3);
  sum.initial().unroll({"row", "vector"}).vectorize("lane");
  sum.reorder(first_then(steps, static_cast<int>(steps.size()), {"row", "vector", "lane"}));
  sum.unroll({"row", "vector"}).vectorize("lane");
}

void Path::schedule_merge(const Stage& out, const std::string& task_loop) {
  for (const char* name : {"sums", "peaks"}) stage(name).compute_tile_at(out, task_loop, kTaskAxes).unroll({"place"});
  for (const char* name : {"factor", "share"})
    stage(name).compute_tile_at(out, task_loop, kTaskAxes).vectorize("place");
  for (const char* name : {"top", "total"})
    stage(name)
        .compute_tile_at(out, task_loop, kTaskAxes)
        .reorder({"block", "place"})
        .vectorize("place")
        .initial()
        .vectorize("place");
  schedule_tile("merged", out, {"block"});
}

void Path::build() {
  define_output(define_partial(define_softmax()));

  Stage out = call_.schedule().stage(pipeline_.outputs().back().stage);
  Stage partial = stage("partial");
  if (skips_blocks_) {
    partial.initial().unroll({"vector"}).vectorize("lane");
    partial.reorder({"once", "strip", "band", "panel", "row", "vector", "lane"});
  }
  for (Stage* tiled : {&out, &partial}) tiled->unroll({"row", "vector"}).vectorize("lane");
  schedule_tile("mixed", partial, {"group", "member"});
  schedule_merge(out, schedule_softmax(out, partial));
}

}  // namespace kiln::topi::attention
