#include "frontends/onnx/ml/forest.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "frontends/onnx/ml/scores.h"
#include "ir/ops/learned.h"

namespace kiln::onnx_frontend::ml {
namespace {

constexpr const char* kRemedy = "export the model again";

void check_links(const Forest& forest) {
  const auto check = [&](const Forest::Link& link) {
    const int64_t count = link.is_leaf ? std::ssize(forest.leaves) : std::ssize(forest.branches);
    if (link.index < 0 || link.index >= count)
      throw error("a tree leads to {} {}, of {}", link.is_leaf ? "leaf" : "node", link.index, count).help(kRemedy);
  };
  std::ranges::for_each(forest.roots, check);
  for (const Forest::Branch& branch : forest.branches) {
    check(branch.if_passed);
    check(branch.if_failed);
    if (branch.feature < 0 || branch.feature >= INT32_MAX)
      throw error("a tree tests feature {}", branch.feature).help(kRemedy);
  }
}

/// The branches, tree by tree, each before all that it leads to. Exporters let several lead to one.
Ints parents_first(const Forest& forest) {
  Ints parents(forest.branches.size()), order, ready;
  for (const Forest::Branch& branch : forest.branches) {
    for (const Forest::Link& link : {branch.if_passed, branch.if_failed}) {
      if (!link.is_leaf) ++parents[link.index];
    }
  }
  for (int64_t i = std::ssize(parents) - 1; i >= 0; --i) {
    if (parents[i] == 0) ready.push_back(i);
  }
  while (!ready.empty()) {
    const Forest::Branch& branch = forest.branches[order.emplace_back(ready.back())];
    ready.pop_back();
    for (const Forest::Link& link : {branch.if_failed, branch.if_passed}) {
      if (!link.is_leaf && --parents[link.index] == 0) ready.push_back(link.index);
    }
  }
  if (order.size() != parents.size()) throw error("the nodes of a tree form a cycle").help(kRemedy);
  return order;
}

/// A test as whether a number lies within two bounds, or outside them.
struct Interval {
  double low, high;
  bool passes_within;
};

Interval interval_of(Forest::Test test, double threshold) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  using enum Forest::Test;
  if (test == kEqual || test == kUnequal || std::isnan(threshold)) return {threshold, threshold, test != kUnequal};
  if (test == kAtMost || test == kGreater) return {-kInfinity, threshold, test == kAtMost};
  return {threshold, kInfinity, test == kAtLeast};
}

Expr table(const std::vector<int32_t>& entries) { return Expr::constant(DType::kI32, {std::ssize(entries)}, entries); }

}  // namespace

Expr Forest::scores(Builder& b, const Expr& x, int64_t targets, Reducer reducer) const {
  if (targets < 1 || targets > INT32_MAX) throw error("the trees have {} targets", targets).help(kRemedy);
  check_links(*this);
  const Ints order = parents_first(*this);
  const int64_t count = std::ssize(order);
  Ints place(count);
  for (int64_t i = 0; i < count; ++i) place[order[i]] = i;
  const auto number = [&](const Link& link) {
    return static_cast<int32_t>(link.is_leaf ? count + link.index : place[link.index]);
  };

  std::vector<int32_t> root_table, branch_table, starts = {0}, vote_targets;
  std::vector<double> bounds, weights;
  std::ranges::transform(roots, std::back_inserter(root_table), number);
  int64_t features = 1;
  for (const int64_t index : order) {
    const Branch& branch = branches[index];
    const auto [low, high, passes_within] = interval_of(branch.test, branch.threshold);
    const auto next = [&](bool passes) { return number(passes ? branch.if_passed : branch.if_failed); };
    branch_table.insert(branch_table.end(),
                        {static_cast<int32_t>(branch.feature), next(!passes_within), next(passes_within),
                         next(branch.nan_passes || branch.test == Test::kUnequal)});
    bounds.insert(bounds.end(), {low, high});
    features = std::max(features, branch.feature + 1);
  }
  for (const std::vector<Vote>& leaf : leaves) {
    for (const auto& [target, weight] : leaf) {
      if (target < 0 || target >= targets)
        throw error("a leaf has a weight for target {}, of {}", target, targets).help(kRemedy);
      if (weight == 0 && reducer == Reducer::kSum) continue;  // As most of a random forest's are.
      vote_targets.push_back(static_cast<int32_t>(target));
      weights.push_back(weight);
    }
    starts.push_back(static_cast<int32_t>(weights.size()));
  }

  b.require(less(features - 1, x.dim(1)), "the input has {} features, and the trees read {}", {x.dim(1), features},
            "give the features that the model was trained on");
  ForestAttrs attrs;
  attrs.targets = targets;
  attrs.reducer = reducer;
  return b.call("forest",
                {x, table(root_table), Expr::constant(DType::kI32, {count, 4}, branch_table),
                 floats(x.dtype(), {count, 2}, bounds), table(starts), table(vote_targets),
                 floats(x.dtype(), {std::ssize(weights)}, weights)},
                attrs);
}

}  // namespace kiln::onnx_frontend::ml
