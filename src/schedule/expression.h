#pragma once
// Reads and rewrites the expressions of stages. They are graphs without lets here, and nothing walks one as a tree.

#include <functional>
#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "schedule/pipeline.h"

namespace kiln {

using NameSet = std::set<std::string>;
using Substitution = std::map<std::string, Value>;

/// With no lets, and with equal parts as one node. These functions pass an undefined value through.
Value as_graph(const Value& value);
std::vector<Value> operands_of(const Value& value);
/// Visits each node once, before its operands, and those only if `visit` gives true.
void walk(const Value& value, const std::function<bool(const Value&)>& visit);
/// Replaces the outermost nodes for which `replacement` gives a defined value.
Value replaced(const Value& value, const std::function<Value(const Value&)>& replacement);
Value substituted(const Value& value, const Substitution& variables);

/// A read of a stage or of an input, or null.
const Halide::Internal::Call* as_read(const Value& value);
/// Outermost first. An input has one.
Indices indices_of(const Halide::Internal::Call& read);
/// A read that only names its stage, until Pipeline::redefine.
Value read_of(const StageDefinition& stage, const Indices& at);
Indices variables_named(const Axes& axes);
/// Replaces each read of a stage for which `replacement` gives a defined value, inner ones first.
Value with_stage_reads(const Value& value, const std::function<Value(const std::string&, const Indices&)>& replacement);

/// What each part of an expression depends on.
class Dependencies {
 public:
  struct Facts {
    /// Axes of the stage or of its domain.
    NameSet loops;
    /// Stages and inputs.
    NameSet reads;
  };
  const Facts& operator()(const Value& value);

 private:
  std::unordered_map<const void*, std::pair<Value, Facts>> known_;
};

/// An index as `offset + sum of factors[loop] * loop`, as far as it is one.
struct Affine {
  std::map<std::string, double> factors;
  double offset = 0;
  /// The loops that pass through a min or a max with a bound, and those that have no factor, as in `i % 3` or `x[i]`.
  NameSet clamped, irregular;
  /// The clamped loops that are marked as seldom meeting their bound, so that `peel_borders` frees them of it.
  NameSet marked;

  /// `size` gives a value for an open size. Without it, a loop that is multiplied by one is irregular.
  static Affine of(const Value& index, const std::function<double(const std::string&)>& size = {});
  /// The loop, if the index is nothing else.
  [[nodiscard]] std::optional<std::string> plain_loop() const;
};

}  // namespace kiln
