// A mask that compares positions becomes a range of keys for each query, and is never stored:
//
//   where(key <= query + past and padding[key], 0, -inf)   =>   end = query + past + 1;  where(padding[key], 0, -inf)
//
// Any other mask stays, and `key_range` finds in it the keys that the kernel can skip.
#include "passes/attention/key_ranges.h"

#include <algorithm>
#include <cmath>

#include "ir/compose/elementwise.h"
#include "ir/ops/cumulate.h"
#include "ir/ops/movement.h"
#include "passes/attention/positions.h"

namespace kiln {
namespace {

using compose::Elementwise;

/// `offset + slope * query`
struct Line {
  Dim offset;
  int64_t slope;
};

/// Takes a mask apart. The methods that give an Expr give what is left of their operand, in a shape that broadcasts to
/// the operand's, or null if nothing is.
class MaskSplitter {
 public:
  MaskSplitter(Builder& b, const AttentionCall& call, bool takes_finite_fills)
      : b_(b), takes_finite_fills_(takes_finite_fills) {
    for (const char* axis : {"batch", "head", "key", "query"}) at_.push_back(b.fresh_symbol(axis));
    rest = bias(call.bias, at_);
  }

  std::vector<Line> firsts, ends;
  Expr rest;
  /// How many masks the bias is made of, and how many other terms.
  int masks = 0, others = 0;
  /// What the last mask gives a key that it hides.
  double fill = 0;

 private:
  enum Axis : uint8_t { kKey = 2, kQuery };
  /// Bounds the time that a large graph can take.
  static constexpr int kMostCalls = 200;

  const Binding* producer(const Expr& x) { return ++calls_ <= kMostCalls ? b_.producer(x) : nullptr; }

  /// Takes the keys where all the margins are positive, if that is a range for each query.
  bool take(const std::optional<std::vector<Dim>>& margins) {
    if (!margins) return false;
    std::vector<Line> new_firsts = firsts;
    std::vector<Line> new_ends = ends;
    for (const Dim& margin : *margins) {
      const auto step_along = [&](int axis) {
        return margin.substitute([&](const Dim& x) { return x == at_[axis] ? x + 1 : x; }) - margin;
      };
      const Dim slope = step_along(kQuery);
      const Dim direction = step_along(kKey);
      if (!step_along(0).is(0) || !step_along(1).is(0) || !slope.is_static()) return false;
      if (!direction.is(1) && !direction.is(-1)) return false;
      const Dim offset = margin - slope * at_[kQuery] - direction * at_[kKey];
      if (direction.is(1)) new_firsts.push_back({1 - offset, -slope.value()});
      if (direction.is(-1)) new_ends.push_back({offset, slope.value()});
    }
    firsts = std::move(new_firsts);
    ends = std::move(new_ends);
    return true;
  }

  Expr combined(std::string_view name, const Expr& x, const Expr& y) {
    return x && y ? op::elementwise(b_, name, {x, y}) : x ? x : y;
  }

  [[nodiscard]] bool hides(double value) const {
    return value <= AttentionAttrs::kOverwhelming && (takes_finite_fills_ || std::isinf(value));
  }
  void count_mask(double its_fill) {
    ++masks;
    fill = its_fill;
  }
  Expr other(const Expr& term) {
    ++others;
    return unexpanded(b_, term);
  }

  static Position position(const Binding& call, int operand, const Position& at) {
    return position_in(call, call.args[operand], at).value_or(Position());
  }

  /// The part of `call`'s result that is not taken, as a bool that is true where being nonzero agrees with `truth`.
  std::optional<Expr> condition_of(const Binding& call, const Position& at, bool truth) {
    const auto of = [&](int operand, bool wanted) {
      return condition(call.args[operand], position(call, operand, at), wanted);
    };
    const bool is_bool = call.result().dtype() == DType::kBool;
    if (call.op->view_rule && position_in(call, call.args[0], at)) {
      const Expr left = of(0, truth);
      return left ? view_again(b_, call, left) : left;
    }
    if (call.is("cast") && (is_bool || call.args[0].dtype() == DType::kBool)) return of(0, truth);
    if (is_bool && call.is("not")) return of(0, !truth);
    if (call.is("equal") && uniform_value(b_, call.args[1]) == 0) return of(0, !truth);
    if (is_bool && call.is(truth ? "and" : "or")) {
      const Expr first = of(0, truth);
      return combined("and", first, of(1, truth));
    }
    for (const int chosen : call.is("where") ? std::vector{1, 2} : std::vector<int>()) {
      const std::optional<double> other = uniform_value(b_, call.args[3 - chosen]);
      if (!other || (*other != 0) == truth) continue;
      const Expr chooses = of(0, chosen == 1);
      return combined("and", chooses, of(chosen, truth));
    }
    if (!call.is("less") && !call.is("less_equal")) return std::nullopt;
    const std::optional<Dim> low = integer_at(b_, call.args[0], position(call, 0, at));
    const std::optional<Dim> high = integer_at(b_, call.args[1], position(call, 1, at));
    if (!low || !high) return std::nullopt;
    const Dim margin = *high - *low + (call.is("less") ? 0 : 1);
    return take(std::vector{truth ? margin : 1 - margin}) ? std::optional(Expr()) : std::nullopt;
  }

  Expr condition(const Expr& x, const Position& at, bool truth) {
    const auto agrees = [truth](double element) { return (element != 0) == truth; };
    if (const std::optional<double> value = uniform_value(b_, x); value && agrees(*value)) return {};
    if (take(band_margins(x, at, agrees))) return {};
    const Binding* call = producer(x);
    if (const std::optional<Expr> left = call != nullptr ? condition_of(*call, at, truth) : std::nullopt) return *left;
    const Expr is_nonzero = op::cast(b_, unexpanded(b_, x), DType::kBool);
    return truth ? is_nonzero : b_.call("not", {is_nonzero});
  }

  Expr bias(const Expr& x, const Position& at) {
    if (uniform_value(b_, x) == 0) return {};
    if (x.is_constant()) {
      const auto is_mask = [&](float element) { return element == 0 || hides(element); };
      const auto is_zero = [](double element) { return element == 0; };
      if (!std::ranges::all_of(x.elements<float>(), is_mask) || !take(band_margins(x, at, is_zero))) return other(x);
      count_mask(std::ranges::min(x.elements<float>()));
      if (!std::ranges::all_of(x.elements<float>(), [&](float element) { return element == 0 || element == fill; }))
        ++others;
      return {};
    }
    const Binding* call = producer(x);
    if (call == nullptr) return other(x);
    const auto of = [&](int operand) { return bias(call->args[operand], position(*call, operand, at)); };
    if (call->op->view_rule && position_in(*call, call->args[0], at)) {
      const Expr left = of(0);
      return left ? view_again(b_, *call, left) : left;
    }
    if (call->is("add")) {
      const Expr first = of(0);
      return combined("add", first, of(1));
    }
    for (const int chosen : call->is("where") ? std::vector{1, 2} : std::vector<int>()) {
      const double own_fill = uniform_value(b_, call->args[3 - chosen]).value_or(0);
      if (!hides(own_fill)) continue;
      count_mask(own_fill);
      const Expr seen = condition(call->args[0], position(*call, 0, at), chosen == 1);
      // Under a finite fill, a key that the inner mask hides is not hidden for good.
      const bool may_split = std::isinf(own_fill) || !seen || uniform_value(b_, call->args[chosen]) == 0;
      const Expr inner = may_split ? of(chosen) : other(call->args[chosen]);
      if (!seen) return inner;
      return op::where(b_, seen, inner ? inner : Expr::scalar(DType::kF32, 0), Expr::scalar(DType::kF32, own_fill));
    }
    return other(x);
  }

  Builder& b_;
  bool takes_finite_fills_;
  Position at_;
  int calls_ = 0;
};

/// Whether the bounds are known to leave each query a key, if there are any.
bool leaves_keys(const MaskSplitter& split, const AttentionCall& call) {
  const Dim last = call.query.dim(2) - 1;
  const auto is_positive = [&](const Line& line) {
    return less(0, line.slope < 0 ? line.offset + line.slope * last : line.offset).is(1);
  };
  return std::ranges::all_of(split.ends, is_positive) && std::ranges::all_of(split.firsts, [&](const Line& first) {
           const auto is_after = [&](const Line& end) {
             return is_positive({end.offset - first.offset, end.slope - first.slope});
           };
           return is_after({call.key.dim(2), 0}) && std::ranges::all_of(split.ends, is_after);
         });
}

void tighten(Builder& b, Expr& bound, const std::vector<Line>& lines, std::string_view tighter, const Dim& queries) {
  for (const Line& line : lines) {
    Expr next = b.from_dims({line.offset}, {1, 1});
    if (line.slope != 0) {
      Expr steps = op::reshape(b, op::iota(b, queries), {1, queries});
      if (line.slope != 1) steps = op::mul(b, steps, b.from_dims({line.slope}, {}));
      next = op::add(b, steps, next);
    }
    bound = bound ? op::elementwise(b, tighter, {bound, next}) : next;
  }
}

/// Whether the bias is one mask with a finite fill, made of bounds and of padding that all heads and queries share.
bool is_padded_band(const MaskSplitter& split) {
  if (split.masks != 1 || split.others != 0 || std::isinf(split.fill)) return false;
  if (split.firsts.empty() && split.ends.empty()) return false;
  return !split.rest || (split.rest.rank() == 4 && split.rest.dim(1).is(1) && split.rest.dim(3).is(1));
}

/// Has a query with no key between its bounds, or only padding, weigh all the keys equally, as a finite fill makes it.
void level_blind_queries(Builder& b, AttentionCall& call) {
  const Elementwise keys(b, b.from_dims({call.key.dim(2)}, {1, 1}));
  const Elementwise first =
      call.first ? Elementwise(b, call.first).clamp(0, keys) : Elementwise(b, b.from_dims({0}, {1, 1}));
  const Elementwise end = call.end ? Elementwise(b, call.end).clamp(0, keys) : keys;
  Expr is_kept;
  if (call.bias) {
    const Shape shape = {call.bias.dim(0), call.key.dim(2)};
    is_kept =
        op::expand(b, op::reshape(b, Elementwise(b, call.bias).apply("equal", 0), {shape[0], call.bias.dim(2)}), shape);
  }
  const auto kept_before = [&](const Elementwise& bound) {
    if (!is_kept) return bound;
    const Expr ones = op::pad(b, op::cast(b, is_kept, DType::kI64), {0, 1}, {0, 0}, Expr::scalar(DType::kI64, 0));
    const Expr counts = b.call("cumulate", {ones}, CumulateAttrs{.axis = 1});
    const Expr indices = op::expand(b, bound, {counts.dim(0), bound->dim(1)});
    return Elementwise(b, b.call("gather_elements", {counts, indices}, AxisAttrs{.axis = 1}));
  };
  const Elementwise before_first = call.first ? kept_before(first) : first;
  const Elementwise sees = before_first < kept_before(end);
  call.first = first.when(sees, -1);
  call.end = end.when(sees, keys);
  call.attrs.levels = true;
}

/// Whether it may pay to search the bias: once for all heads, and where there are several blocks of keys to skip.
bool is_worth_searching(const AttentionCall& call) {
  constexpr int64_t kFewKeys = 128;
  const Expr& bias = call.bias;
  if (!bias || call.first || call.end || call.attrs.floor != AttentionAttrs::kOverwhelming) return false;
  return bias.dim(1).is(1) && bias.dim(2).upper_bound() > kFewKeys && !bias.dim(3).is(1);
}

}  // namespace

bool bound_keys(Builder& b, AttentionCall& call) {
  if (!call.bias || call.attrs.levels) return false;
  // A finite fill hides a key only beside one that is seen. In a row of nothing else, it leaves them all equal.
  const MaskSplitter bold(b, call, /*takes_finite_fills=*/true);
  const bool is_alone = !call.first && !call.end;
  const bool is_safe = is_alone && !bold.rest && leaves_keys(bold, call);
  const bool levels = is_alone && !is_safe && !call.sink && is_padded_band(bold);
  const MaskSplitter split = is_safe || levels ? bold : MaskSplitter(b, call, /*takes_finite_fills=*/false);

  tighten(b, call.first, split.firsts, "max", call.query.dim(2));
  tighten(b, call.end, split.ends, "min", call.query.dim(2));
  const bool changes =
      !split.firsts.empty() || !split.ends.empty() || !split.rest || split.rest.shape() != call.bias.shape();
  if (changes) call.bias = split.rest && split.rest.rank() == 0 ? op::reshape(b, split.rest, {1, 1, 1, 1}) : split.rest;
  if (levels) level_blind_queries(b, call);
  if (!is_worth_searching(call)) return changes;

  const Expr range = b.call("key_range", {call.bias});
  call.first = op::squeeze(b, op::slice_axis(b, range, 0, 0, 1), 0);
  call.end = op::squeeze(b, op::slice_axis(b, range, 0, 1, 1), 0);
  return true;
}

}  // namespace kiln
