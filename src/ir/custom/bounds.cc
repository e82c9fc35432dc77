// Interval analysis of a stage's indices. The ends of an interval are Dims, so what cannot be decided for dynamic
// shapes becomes a guard.
//
// An integer scalar is a polynomial over unknowns: the axes, and one for each scalar that is not polynomial. So in
// `where(i >= 1, x[i - 1], 0)` the condition gives the fact `i - 1 >= 0`, and the index minus that fact is plainly 0.

#include "ir/custom/bounds.h"

#include <algorithm>
#include <map>
#include <unordered_map>

#include "ir/dim_node.h"

namespace kiln::custom {
namespace {

using Kind = ScalarOp::Kind;

/// Stands for no bound on a 64-bit value, and leaves room to add to it.
constexpr int64_t kUnbounded = int64_t{1} << 61;
/// Nested conditions over shared scalars have exponentially many paths. Past this many, conditions are ignored.
constexpr int kMostBranches = 512;

struct Range {
  Dim low, high;
};

Range range_of(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  if (bit_width(dtype) == 64) return {is_signed_integer(dtype) ? -kUnbounded : 0, kUnbounded};
  const int64_t count = int64_t{1} << bit_width(dtype);
  return is_signed_integer(dtype) ? Range{-count / 2, count / 2 - 1} : Range{0, count - 1};
}

Range product(const Range& a, const Range& b) {
  if (a.low.lower_bound() >= 0 && b.low.lower_bound() >= 0) return {a.low * b.low, a.high * b.high};
  if (a.low == a.high && a.low.upper_bound() <= 0) return {a.low * b.high, a.low * b.low};
  const Shape corners = {a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high};
  return {apply_operation(Dim::Kind::kMin, corners), apply_operation(Dim::Kind::kMax, corners)};
}

/// What is known of a stage's scalars on one path through its `where`s.
class Branch {
 public:
  Branch(const Stage& stage, int& branches_left) : stage_(stage), branches_left_(branches_left) {}

  /// The branch in which the bool scalar `condition` is `holds`. It is this one if that tells nothing.
  Branch& given(int condition, bool holds) {
    std::unique_ptr<Branch>& child = children_[{condition, holds}];
    if (child) return *child;
    std::vector<Dim> learnt;
    if (branches_left_ > 0) learn(condition, holds, learnt);
    if (learnt.empty()) return *this;
    --branches_left_;
    child = std::make_unique<Branch>(stage_, branches_left_);
    child->parent_ = this;
    child->facts_ = facts_;
    child->facts_.insert(child->facts_.end(), learnt.begin(), learnt.end());
    return *child;
  }

  /// Of an integer scalar.
  Range range(int scalar) { return narrowed(value(scalar)); }

 private:
  /// Adds polynomials that are not negative if `condition` is `holds`.
  void learn(int condition, bool holds, std::vector<Dim>& facts) {
    constexpr size_t kMostFacts = 64;
    std::set<std::pair<int, bool>> seen;
    std::vector<std::pair<int, bool>> pending = {{condition, holds}};
    while (!pending.empty() && facts.size() < kMostFacts) {
      const auto [number, is_true] = pending.back();
      pending.pop_back();
      const ScalarOp& scalar = stage_.scalars[number];
      if (scalar.kind != Kind::kCall || !seen.emplace(number, is_true).second) continue;
      const std::string& name = scalar.function;
      if (name == "not" || name == (is_true ? "and" : "or")) {
        for (const int operand : scalar.operands) pending.emplace_back(operand, name == "not" ? !is_true : is_true);
      } else if (is_integer(stage_.scalars[scalar.operands[0]].dtype) &&
                 (name.starts_with("less") || name == "equal")) {
        const Dim gap = value(scalar.operands[1]) - value(scalar.operands[0]);
        const int strict = name == "less" ? 1 : 0;
        if (name != "equal") {
          facts.push_back(is_true ? gap - strict : strict - 1 - gap);
        } else if (is_true) {
          facts.insert(facts.end(), {gap, -gap});
        } else if (const Range gaps = narrowed(gap); gaps.low.is(0) || gaps.high.is(0)) {
          facts.push_back(gaps.low.is(0) ? gap - 1 : -gap - 1);
        }
      }
    }
  }

  Dim unknown(const std::string& name, Range range) {
    Dim symbol = Dim::symbol(name, Dim::kLowest, Dim::kHighest);
    unknowns_[symbol] = std::move(range);
    return symbol;
  }

  [[nodiscard]] const Range* find_unknown(const Dim& symbol) const {
    const auto found = unknowns_.find(symbol);
    if (found != unknowns_.end()) return &found->second;
    return parent_ == nullptr ? nullptr : parent_->find_unknown(symbol);
  }

  [[nodiscard]] Range interval(const Dim& polynomial) const {
    if (const Range* known = find_unknown(polynomial)) return *known;
    const bool is_sum = polynomial.kind() == Dim::Kind::kAdd;
    if (!is_sum && polynomial.kind() != Dim::Kind::kMul) return {polynomial, polynomial};
    Range total = is_sum ? Range{0, 0} : Range{1, 1};
    for (const Dim& operand : polynomial.operands()) {
      const Range part = interval(operand);
      total = is_sum ? Range{total.low + part.low, total.high + part.high} : product(total, part);
    }
    return total;
  }

  [[nodiscard]] Range narrowed(const Dim& polynomial) const {
    Range range = interval(polynomial);
    for (const Dim& fact : facts_) {
      try {
        range = {max(range.low, interval(polynomial - fact).low), min(range.high, interval(polynomial + fact).high)};
      } catch (const DimLimitError&) {  // NOLINT(bugprone-empty-catch): a bound that overflows would not have helped.
      }
    }
    return range;
  }

  const Dim& value(int number) {
    if (const auto known = values_.find(number); known != values_.end()) return known->second;
    const ScalarOp& scalar = stage_.scalars[number];
    const auto within = [&](Range range) { return unknown(fmt::format("term {}", number), std::move(range)); };
    std::optional<Dim> result;
    try {
      if (scalar.kind == Kind::kAxis) {
        result = within({0, stage_.axis(scalar.number).extent - 1});
      } else if (scalar.kind == Kind::kSize) {
        result = scalar.size;
      } else if (scalar.kind != Kind::kRead) {
        result = polynomial(scalar);
        // Elements wrap, while a requirement keeps indices from overflowing.
        if (result && scalar.kind == Kind::kCall && !fits(narrowed(*result), scalar.dtype)) result.reset();
        if (const auto range = result ? std::nullopt : selection(scalar)) result = within(*range);
      }
    } catch (const DimLimitError&) {
      result.reset();
    }
    return values_[number] = result ? *result : within(range_of(scalar.dtype));
  }

  static bool fits(const Range& range, DType dtype) {
    const Range limits = range_of(dtype);
    const int64_t share = bit_width(dtype) == 64 ? 2 : 1;  // Well short of what stands for no bound.
    return range.low.lower_bound() >= limits.low.value() / share &&
           range.high.upper_bound() <= limits.high.value() / share;
  }

  std::optional<Dim> polynomial(const ScalarOp& scalar) {
    const auto operand = [&](int k) { return value(scalar.operands[k]); };
    if (scalar.function == "add") return operand(0) + operand(1);
    if (scalar.function == "sub") return operand(0) - operand(1);
    if (scalar.function == "mul") return operand(0) * operand(1);
    if (scalar.function == "neg") return -operand(0);
    if (scalar.function == "cast" && !is_float(stage_.scalars[scalar.operands[0]].dtype)) return operand(0);
    return std::nullopt;
  }

  /// The range of a scalar that is not polynomial, if it is narrower than its type's.
  std::optional<Range> selection(const ScalarOp& scalar) {
    const std::string& name = scalar.function;
    if (name == "where") {
      const Range a = given(scalar.operands[0], true).range(scalar.operands[1]);
      const Range b = given(scalar.operands[0], false).range(scalar.operands[2]);
      return Range{min(a.low, b.low), max(a.high, b.high)};
    }
    const bool divides = name == "div" && scalar.kind == Kind::kIndex;
    if (name != "min" && name != "max" && name != "mod" && name != "and" && !divides) return std::nullopt;
    const Range a = range(scalar.operands[0]), b = range(scalar.operands[1]);
    if (name == "min") return Range{min(a.low, b.low), min(a.high, b.high)};
    if (name == "max") return Range{max(a.low, b.low), max(a.high, b.high)};
    if (b.low.lower_bound() < 0 || b.high.upper_bound() >= kUnbounded) return std::nullopt;
    if (divides) return Range{floor_div(a.low, b.low), floor_div(a.high, b.low)};
    const Dim most = name == "and" ? b.high : max(b.high - 1, 0);
    return Range{0, a.low.lower_bound() >= 0 ? min(a.high, most) : most};
  }

  const Stage& stage_;
  int& branches_left_;
  const Branch* parent_ = nullptr;
  std::vector<Dim> facts_;
  std::map<int, Dim> values_;
  std::unordered_map<Dim, Range> unknowns_;
  std::map<std::pair<int, bool>, std::unique_ptr<Branch>> children_;
};

class Analysis {
 public:
  Analysis(const Program& program, const Stage& stage, const std::vector<TensorType>& tensors)
      : program_(program), stage_(stage), tensors_(tensors), root_(stage, branches_left_) {}

  Bounds run() {
    for (const auto* axes : {&stage_.axes, &stage_.domain}) {
      for (const Axis& axis : *axes) {
        is_idle_ = either(is_idle_, equal(axis.extent, 0));
        bounds_.requirements.push_back({both(less_equal(0, axis.extent), less_equal(axis.extent, Dim::kMaxExtent)),
                                        fmt::format("the axis {} of {} has the size {{}}", quote(axis.name), name()),
                                        {axis.extent}});
      }
    }
    const Dim elements = volume(stage_.type().shape);
    bounds_.requirements.push_back({less_equal(elements, Dim::kMaxExtent),
                                    name() + " has {} elements, and at most {} are supported",
                                    {elements, Dim::kMaxExtent}});
    for (int number = 0; number < std::ssize(stage_.scalars); ++number) require_no_overflow(number);
    visit(static_cast<int>(stage_.scalars.size()) - 1, root_);
    return std::move(bounds_);
  }

 private:
  [[nodiscard]] std::string name() const { return quote(stage_.name); }

  [[nodiscard]] Dim lies_within(const Range& inner, const Range& outer) const {
    return either(is_idle_, both(less_equal(outer.low, inner.low), less_equal(inner.high, outer.high)));
  }

  void require_no_overflow(int number) {
    const ScalarOp& scalar = stage_.scalars[number];
    if (scalar.kind != Kind::kIndex && (scalar.kind != Kind::kSize || scalar.dtype != DType::kI32)) return;
    const Range range = root_.range(number);
    bounds_.requirements.push_back({lies_within(range, range_of(DType::kI32)),
                                    name() + " computes indices from {} to {}, which do not fit 32 bits",
                                    {range.low, range.high},
                                    "cast an operand to int64"});
  }

  void visit(int number, Branch& branch) {
    if (!visited_.emplace(number, &branch).second) return;
    const ScalarOp& scalar = stage_.scalars[number];
    if (scalar.function == "where") {
      visit(scalar.operands[0], branch);
      visit(scalar.operands[1], branch.given(scalar.operands[0], true));
      visit(scalar.operands[2], branch.given(scalar.operands[0], false));
      return;
    }
    for (const int operand : scalar.operands) visit(operand, branch);
    if (scalar.kind != Kind::kRead) return;
    for (int axis = 0; axis < std::ssize(scalar.operands); ++axis) require_in_range(number, axis, branch);
  }

  void require_in_range(int read, int axis, Branch& branch) {
    const ScalarOp& scalar = stage_.scalars[read];
    const Dim& size = tensors_[scalar.number][axis];
    const int index = scalar.operands[axis];
    if (lies_within(root_.range(index), {0, size - 1}).is(1)) return;
    if (&branch != &root_) bounds_.guarded_reads.insert(read);

    const Range range = branch.range(index);
    const Dim is_never_taken = less(range.high, range.low);
    Requirement requirement{either(is_never_taken, lies_within(range, {0, size - 1}))};
    const Range limits = range_of(stage_.scalars[index].dtype);
    const bool is_arbitrary = bit_width(stage_.scalars[index].dtype) >= 32 &&
                              (range.high == limits.high || (range.low == limits.low && !limits.low.is(0)));
    // A tensor's name is the user's text, and must not add holes to the message.
    std::string tensor = quote(program_.tensor_name(scalar.number));
    std::ranges::replace(tensor, '{', '(');
    if (is_arbitrary) {
      requirement.message =
          fmt::format("{} reads {} along axis {}, of size {{}}, at an index that nothing limits", name(), tensor, axis);
      requirement.numbers = {size};
      requirement.help = "clamp the index, as an integer";
    } else {
      requirement.message =
          fmt::format("{} reads {} from {{}} to {{}} along axis {}, which has size {{}}", name(), tensor, axis);
      requirement.numbers = {range.low, range.high, size};
      requirement.help = "correct the shapes, clamp the index, or read under a `where` that tests it";
    }
    bounds_.requirements.push_back(std::move(requirement));
  }

  const Program& program_;
  const Stage& stage_;
  const std::vector<TensorType>& tensors_;
  int branches_left_ = kMostBranches;
  Branch root_;
  /// Whether an axis is empty, so that nothing is read.
  Dim is_idle_ = 0;
  std::set<std::pair<int, const Branch*>> visited_;
  Bounds bounds_;
};

}  // namespace

Bounds find_bounds(const Program& program, const Stage& stage, const std::vector<TensorType>& tensors) {
  return Analysis(program, stage, tensors).run();
}

}  // namespace kiln::custom
