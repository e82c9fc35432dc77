#pragma once
// Decides, from the graph's structure alone, what runs in integers and which tensors are quantized for it.

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "tools/quantize/layers.h"
#include "tools/quantize/quantize.h"

namespace kiln::quantize {

enum class Role : uint8_t {
  kFloat,
  /// A Layer, in int8.
  kLayer,
  /// Part of a Layer, in int8 or not.
  kFolded,
  /// Part of an elementwise function of one tensor, such as x * Sigmoid(x). Nothing inside that is quantized.
  kActivation,
  /// Moves or picks quantized elements, so its outputs have the scale of its input.
  kMove,
  /// Combines quantized elements into a result with a scale of its own.
  kCombine,
};

struct Plan {
  /// For each node.
  std::vector<Role> roles;
  std::vector<bool> is_excluded;
  /// The tensors that get a QuantizeLinear and a DequantizeLinear.
  std::set<std::string> quantized;
  /// Those of them that integer nodes make. Every reader takes the quantized value, or the producer could not be fused.
  /// Of any other, only integer nodes do, which keeps a transformer's residual stream in float.
  std::set<std::string> made_in_integers;
  std::vector<FloatNodes> in_float;

  [[nodiscard]] bool reads_quantized(int node, const std::string& tensor) const;
};

/// `excluded` gives the reason for each node that must stay in float. Whatever it holds, the quantized tensors are
/// among those of the plan without it, so one calibration serves all.
Plan make_plan(const Graph& graph, const std::vector<Layer>& layers, const std::map<int, std::string>& excluded);

}  // namespace kiln::quantize
