#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "api/dsl/nodes.h"

namespace kiln::dsl {

/// Which stages a graph of computes is to have, beside one for each compute and each reduction inside one.
struct Staging {
  /// The copy through which a tensor is read.
  std::map<const Tensor::Node*, Tensor> copies;
  /// Computes that are nothing but a reduction, and still keep it in a stage of its own.
  std::set<const Tensor::Node*> separate_sums;
  /// Whether a compute is stored already, so that it is an input. May be empty.
  std::function<bool(const Tensor&)> is_stored;
  /// The names given so far, by node and suffix. They outlast a change to the above, since steps refer to them.
  std::map<std::pair<const void*, std::string>, std::string> names;
};

struct FlatCompute {
  custom::Program program;
  /// In the program's order.
  Tensors inputs;
  /// The name of each compute's stage.
  std::map<const Tensor::Node*, std::string> stages;
  /// For each stage that copies an output to the caller, the stage that it copies.
  std::map<std::string, std::string> copied_out;
  /// The stages of the reductions that each compute's own stage reads.
  std::map<const Tensor::Node*, std::vector<std::string>> reductions;
  /// For each tensor that is read, the indices of the first read.
  std::map<const Tensor::Node*, Values> first_reads;
};

FlatCompute flatten(const Tensors& outputs, Staging& staging);

/// The open sizes that the program's stages mention.
std::vector<Dim> symbols_of(const custom::Program& program);

}  // namespace kiln::dsl
