#pragma once
// A value of the IR appears to the user as a placeholder, and a compute joins the IR when it is first needed there.

#include <map>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "api/dsl/flatten.h"
#include "ir/builder.h"
#include "ir/ops/custom.h"
#include "kiln/graph.h"

namespace kiln {

class GraphBuilder::State {
 public:
  /// `owner` is what messages call it: "node" or "graph".
  explicit State(std::string owner) : owner_(std::move(owner)) {}
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  virtual ~State() = default;

  virtual Builder& builder() = 0;
  /// Adds where in the model a mistake was made, unless whoever catches it will.
  virtual Error locate(Error fault) { return fault; }

  dsl::Tensor expose(const Expr& value, std::string name);
  dsl::Tensors expose(const std::vector<Expr>& values, const std::string& name);
  dsl::Value expose(const Dim& size);

  Expr stored(const dsl::Tensor& tensor);
  std::vector<Expr> stored(const dsl::Tensors& tensors);
  std::vector<Expr> call_custom(std::string_view op, const dsl::FlatCompute& flat, const CustomAttrs& attrs);
  void require_defined(const Dim& size) const;

 protected:
  void forget_tensors();

 private:
  struct Entry {
    /// Keeps the key alive.
    dsl::Tensor tensor;
    Expr value;
  };

  void remember(const dsl::Tensor& tensor, const Expr& value);

  std::string owner_;
  std::map<const dsl::Tensor::Node*, Entry> values_;
  std::unordered_map<Expr, dsl::Tensor> placeholders_;
  std::set<std::string> symbols_;
};

}  // namespace kiln
