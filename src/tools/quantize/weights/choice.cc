#include "tools/quantize/weights/choice.h"

#include <map>
#include <set>

#include "frontends/onnx/graph/plan.h"
#include "tools/quantize/weights/blocks.h"

namespace kiln::quantize {
namespace {

/// A shallower product works on coordinates or the like, and most of its block would be filler.
constexpr int64_t kLeastDepth = 16;
/// A smaller table that is only looked up saves no time and little room.
constexpr int64_t kFewestInTable = 1 << 16;

bool is_looked_up(const Chosen& matrix) { return std::ranges::any_of(matrix.uses, &Use::is_lookup); }
bool is_multiplied(const Chosen& matrix) { return !std::ranges::all_of(matrix.uses, &Use::is_lookup); }

/// Exporters write a tied embedding once or as a transposed copy, and a layer once for each branch of an If. So
/// matrices are told apart by their values.
std::vector<Chosen> group_equal(const std::vector<Use>& uses, const SourceTensors& source) {
  const auto read = [&](const Use& use) { return Matrix(source.constant(*use.tensor), use.is_transposed); };
  std::vector<Chosen> groups;
  // No scale is sure to be both a float16 and a bfloat16.
  std::multimap<std::pair<size_t, bool>, size_t> by_fingerprint;
  for (const Use& use : uses) {
    const Matrix matrix = read(use);
    const std::pair key(matrix.fingerprint(), use.dtype == DType::kBF16);
    const auto [first, last] = by_fingerprint.equal_range(key);
    auto found = std::find_if(first, last, [&](const auto& entry) {
      const Use& other = groups[entry.second].uses.front();
      return (other.tensor == use.tensor && other.is_transposed == use.is_transposed) || matrix.equals(read(other));
    });
    if (found == last) {
      found = by_fingerprint.emplace(key, groups.size());
      groups.emplace_back();
    }
    Chosen& group = groups[found->second];
    group.uses.push_back(use);
    if (use.dtype == DType::kF16) group.scale_type = DType::kF16;
  }
  return groups;
}

/// Embeddings get 8 bits, and so does a language model's output head: the one product with an embedding's shape.
/// docs/reference/quantizer.md has the loss with and without that.
void choose_bits(std::vector<Chosen>& matrices, int bits) {
  std::map<std::pair<int64_t, int64_t>, std::vector<Chosen*>> by_shape;
  for (Chosen& matrix : matrices)
    by_shape[{matrix.uses.front().rows(), matrix.uses.front().depth()}].push_back(&matrix);
  for (const auto& [shape, alike] : by_shape) {
    const auto count = [&](bool (*test)(const Chosen&)) {
      return std::ranges::count_if(alike, [&](const Chosen* matrix) { return test(*matrix); });
    };
    const bool has_head = count(is_looked_up) > 0 && count(is_multiplied) == 1;
    for (Chosen* matrix : alike) matrix->bits = has_head || is_looked_up(*matrix) ? 8 : bits;
  }
}

/// Empty if there is none.
std::string reason_for_float(const Chosen& matrix, const SourceTensors& source) {
  const Use& use = matrix.uses.front();
  const int64_t blocks_bytes = count_blocks(use.depth()) * (kBlockSize * matrix.bits / 8 + byte_size(use.dtype));
  if (blocks_bytes >= use.depth() * byte_size(onnx_frontend::to_dtype(use.tensor->data_type())))
    return "blocks would be no smaller";
  if (!is_multiplied(matrix) && use.rows() * use.depth() < kFewestInTable) return "a small table";
  if (Matrix(source.constant(*use.tensor), use.is_transposed).peak() > largest_weight(matrix.scale_type))
    return "a weight is not finite, or could overflow";
  return "";
}

std::set<const Node*> excluded_nodes(const pb::GraphProto& graph, const std::vector<std::string>& patterns) {
  const std::vector<const Node*> nodes = all_nodes(graph);
  std::set<const Node*> excluded;
  for (const int index : match_nodes(nodes, patterns)) excluded.insert(nodes[index]);
  return excluded;
}

}  // namespace

NodeName name_of(const Node& node) { return {onnx_frontend::node_name(node), node.op_type()}; }

Choice choose_matrices(const pb::GraphProto& graph, const SourceTensors& source, const WeightOptions& options) {
  const std::set<const Node*> excluded = excluded_nodes(graph, options.exclude);
  Choice choice;
  std::set<const Node*> reported;
  const auto leave = [&](const Use& use, const std::string& reason) {
    if (!reported.insert(use.node).second) return;
    auto group = std::ranges::find(choice.in_float, reason, &FloatNodes::reason);
    if (group == choice.in_float.end()) group = choice.in_float.insert(group, {reason, {}});
    group->nodes.push_back(name_of(*use.node));
  };

  std::vector<Use> uses;
  for (const Use& use : find_uses(graph)) {
    if (!use.obstacle.empty()) {
      leave(use, use.obstacle);
    } else if (use.depth() < kLeastDepth || use.rows() < 1) {
      leave(use, "rows of fewer than " + std::to_string(kLeastDepth) + " weights");
    } else {
      uses.push_back(use);
    }
  }
  std::vector<Chosen> matrices = group_equal(uses, source);
  choose_bits(matrices, options.bits);
  for (Chosen& matrix : matrices) {
    const auto is_named = [&](const Use& use) { return excluded.contains(use.node); };
    const std::string reason = std::ranges::any_of(matrix.uses, is_named) ? "shares its weights with an excluded node"
                                                                          : reason_for_float(matrix, source);
    if (reason.empty()) {
      choice.matrices.push_back(std::move(matrix));
      continue;
    }
    for (const Use& use : matrix.uses) leave(use, is_named(use) ? "named by --exclude" : reason);
  }
  return choice;
}

}  // namespace kiln::quantize
