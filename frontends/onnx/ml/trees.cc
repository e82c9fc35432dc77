// The two encodings of tree ensembles: that of TreeEnsemble, and the older lists of nodes by their ids.
#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "frontends/onnx/ml/forest.h"
#include "frontends/onnx/ml/scores.h"
#include "ir/ops/movement.h"

namespace kiln::onnx_frontend::ml {
namespace {

constexpr const char* kRemedy = "export the model again";

Ints column(const Node& node, const std::string& attribute, size_t length, std::string_view what) {
  Ints values = node.integers(attribute);
  require_length(attribute, values.size(), static_cast<int64_t>(length), what);
  return values;
}

/// What both encodings list for each node.
struct NodeColumns {
  NodeColumns(const Node& node, size_t count)
      : features(column(node, "nodes_featureids", count, "node")),
        passed(column(node, "nodes_truenodeids", count, "node")),
        failed(column(node, "nodes_falsenodeids", count, "node")),
        nan_passes(node.integers("nodes_missing_value_tracks_true").empty()
                       ? Ints(count)
                       : column(node, "nodes_missing_value_tracks_true", count, "node")) {}

  Ints features, passed, failed, nan_passes;
};

Forest::Test test_named(const std::string& mode) {
  static constexpr std::string_view kNames[] = {"BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE",
                                                "BRANCH_GT",  "BRANCH_EQ", "BRANCH_NEQ"};
  const auto* const found = std::ranges::find(kNames, mode);
  if (found == std::end(kNames)) {
    throw error("{} is not a known mode of a tree's node", quote(mode))
        .help(fmt::format("use one of: LEAF, {}", fmt::join(kNames, ", ")));
  }
  return static_cast<Forest::Test>(found - kNames);
}

/// The names of the attributes with the leaves' weights start with `kind`. A tree's first node is its root.
Forest listed_forest(const Node& node, const std::string& kind) {
  const std::vector<std::string> modes = node.texts("nodes_modes");
  const Ints trees = column(node, "nodes_treeids", modes.size(), "node");
  const Ints ids = column(node, "nodes_nodeids", modes.size(), "node");
  const NodeColumns columns(node, modes.size());
  const std::vector<double> thresholds = numbers(node, "nodes_values");
  require_length("nodes_values", thresholds.size(), std::ssize(modes), "node");

  Forest forest;
  std::map<std::pair<int64_t, int64_t>, Forest::Link> links;
  std::set<int64_t> begun;
  int64_t leaves = 0, branches = 0;
  for (size_t i = 0; i < modes.size(); ++i) {
    const bool is_leaf = modes[i] == "LEAF";
    const Forest::Link link{is_leaf ? leaves++ : branches++, is_leaf};
    if (!links.try_emplace({trees[i], ids[i]}, link).second)
      throw error("tree {} has two nodes with the id {}", trees[i], ids[i]).help(kRemedy);
    if (begun.insert(trees[i]).second) forest.roots.push_back(link);
  }
  const auto link_to = [&](int64_t tree, int64_t id) {
    const auto found = links.find({tree, id});
    if (found == links.end()) throw error("tree {} has no node with the id {}", tree, id).help(kRemedy);
    return found->second;
  };
  for (size_t i = 0; i < modes.size(); ++i) {
    if (modes[i] == "LEAF") continue;
    forest.branches.push_back({columns.features[i], test_named(modes[i]), thresholds[i], columns.nan_passes[i] != 0,
                               link_to(trees[i], columns.passed[i]), link_to(trees[i], columns.failed[i])});
  }

  const std::vector<double> weights = numbers(node, kind + "_weights");
  const Ints vote_trees = column(node, kind + "_treeids", weights.size(), "weight");
  const Ints vote_nodes = column(node, kind + "_nodeids", weights.size(), "weight");
  const Ints targets = column(node, kind + "_ids", weights.size(), "weight");
  forest.leaves.resize(leaves);
  for (size_t i = 0; i < weights.size(); ++i) {
    // Old versions of onnxmltools also give weights to branches, where they count for nothing.
    if (const Forest::Link link = link_to(vote_trees[i], vote_nodes[i]); link.is_leaf)
      forest.leaves[link.index].push_back({targets[i], weights[i]});
  }
  return forest;
}

std::vector<double> tensor_numbers(const Node& node, std::string_view attribute) {
  const Expr stored = node.tensor(attribute);
  const Expr tensor = is_storage_only(stored.dtype()) ? op::cast(node.builder(), stored, DType::kF32) : stored;
  if (!tensor.is_constant())
    throw error("{} is too long for its type, {}", attribute, stored.dtype()).help("export the model as float32");
  return tensor.to_doubles();
}

/// Makes a branch test for each of `members` in turn.
void test_members(Forest& forest, size_t index, std::span<const double> members) {
  for (const double member : members) {
    Forest::Branch next = forest.branches[index];
    next.threshold = member;
    forest.branches[index].if_failed = {std::ssize(forest.branches), false};
    forest.branches.push_back(next);
  }
}

Forest indexed_forest(const Node& node) {
  constexpr double kMember = 6;
  const std::vector<double> modes = tensor_numbers(node, "nodes_modes"), splits = tensor_numbers(node, "nodes_splits");
  require_length("nodes_splits", splits.size(), std::ssize(modes), "node");
  const NodeColumns columns(node, modes.size());
  const Ints passes_to_leaf = column(node, "nodes_trueleafs", modes.size(), "node");
  const Ints fails_to_leaf = column(node, "nodes_falseleafs", modes.size(), "node");

  Forest forest;
  for (const int64_t root : node.integers("tree_roots")) forest.roots.push_back({root, false});
  for (size_t i = 0; i < modes.size(); ++i) {
    if (!(modes[i] >= 0 && modes[i] <= kMember))
      throw error("{} is not a known mode of a tree's node", modes[i]).help("use a mode from 0 to 6");
    const bool is_set = modes[i] == kMember;
    forest.branches.push_back({columns.features[i],
                               is_set ? Forest::Test::kEqual : static_cast<Forest::Test>(static_cast<int>(modes[i])),
                               is_set ? NAN : splits[i],
                               columns.nan_passes[i] != 0,
                               {columns.passed[i], passes_to_leaf[i] != 0},
                               {columns.failed[i], fails_to_leaf[i] != 0}});
  }
  const std::vector<double> members =
      node.has("membership_values") ? tensor_numbers(node, "membership_values") : std::vector<double>();
  auto first = members.begin();
  for (size_t i = 0; i < modes.size(); ++i) {
    if (modes[i] != kMember) continue;
    if (first == members.end()) throw error("membership_values has no set for node {}", i).help(kRemedy);
    const auto last = std::find_if(first, members.end(), [](double member) { return std::isnan(member); });
    test_members(forest, i, {first, last});
    first = last == members.end() ? last : last + 1;
  }

  const std::vector<double> weights = tensor_numbers(node, "leaf_weights");
  const Ints targets = column(node, "leaf_targetids", weights.size(), "weight");
  for (size_t i = 0; i < weights.size(); ++i) forest.leaves.push_back({{targets[i], weights[i]}});
  return forest;
}

Elementwise aggregate(const Node& node, const Forest& forest, int64_t targets, Reducer reducer) {
  Builder& b = node.builder();
  const Expr x = samples(node, node.input(0).dtype() == DType::kF64 ? DType::kF64 : DType::kF32);
  if (reducer != Reducer::kMean) return {b, forest.scores(b, x, targets, reducer)};
  return Elementwise(b, forest.scores(b, x, targets, Reducer::kSum)) / static_cast<double>(forest.roots.size());
}

Expr with_base_values(const Node& node, const Elementwise& scores) {
  const std::vector<double> base = numbers(node, "base_values");
  if (base.empty()) return scores;
  if (base.size() > 1) require_length("base_values", base.size(), scores->dim(1).value(), "score");
  return scores + floats(scores->dtype(), {std::ssize(base)}, base);
}

Expr convert_tree_regressor(Node& node) {
  using enum Reducer;
  Builder& b = node.builder();
  const auto reducer = node.choice<Reducer>("aggregate_function",
                                            {{"SUM", kSum}, {"AVERAGE", kMean}, {"MIN", kMin}, {"MAX", kMax}}, kSum);
  const Elementwise scores = aggregate(node, listed_forest(node, "target"), node.integer("n_targets"), reducer);
  return op::cast(b, transformed(b, with_base_values(node, scores), post_transform(node)), DType::kF32);
}

std::vector<Expr> convert_tree_classifier(Node& node) {
  Builder& b = node.builder();
  const Ints labels = class_labels(node, "classlabels_int64s"), classes = node.integers("class_ids");
  const Forest forest = listed_forest(node, "class");
  const Transform transform = post_transform(node);
  // scikit-learn, XGBoost and LightGBM give the score of the second of two classes under the id of the first.
  if (labels.size() == 2 && std::ranges::count(classes, 0) == std::ssize(classes) &&
      numbers(node, "base_values").size() < 2) {
    const bool is_probability = transform != Transform::kLogistic &&
                                std::ranges::all_of(numbers(node, "class_weights"), [](double w) { return w >= 0; });
    return classify_by_one_score(node, labels, with_base_values(node, aggregate(node, forest, 1, Reducer::kSum)),
                                 is_probability);
  }
  const Expr scores = with_base_values(node, aggregate(node, forest, std::ssize(labels), Reducer::kSum));
  return {best_label(node, labels, scores), op::cast(b, transformed(b, scores, transform), DType::kF32)};
}

int64_t numbered_choice(const Node& node, std::string_view attribute, int64_t fallback, int64_t last) {
  const int64_t value = node.integer(attribute, fallback);
  if (value < 0 || value > last) throw error("{} is {}", attribute, value).help(fmt::format("use 0 to {}", last));
  return value;
}

Expr convert_tree_ensemble(Node& node) {
  constexpr Reducer kReducers[] = {Reducer::kMean, Reducer::kSum, Reducer::kMin, Reducer::kMax};
  const Reducer reducer = kReducers[numbered_choice(node, "aggregate_function", 1, 3)];
  const auto transform = static_cast<Transform>(numbered_choice(node, "post_transform", 0, 4));
  return transformed(node.builder(), aggregate(node, indexed_forest(node), node.integer("n_targets"), reducer),
                     transform);
}

KILN_ONNX_CONVERTER("ai.onnx.ml::TreeEnsembleRegressor", convert_tree_regressor);
KILN_ONNX_CONVERTER("ai.onnx.ml::TreeEnsembleClassifier", convert_tree_classifier).limits(kLabelLimits);
KILN_ONNX_CONVERTER("ai.onnx.ml::TreeEnsemble", convert_tree_ensemble);

}  // namespace
}  // namespace kiln::onnx_frontend::ml
