// Stores float32 weights in 16 bits where that changes no bit of them, as in most exports of language models, and
// stores an embedding that is tied to a product once:
//
//   matmul(x, w)                        =>  narrow_matmul(x, w as bf16)
//   gather(table, ids)                  =>  cast(gather(table as bf16, ids))
//   gather(table, ids), x * table^T     =>  narrow_gather(ids, table) {is_tied}, narrow_matmul(x, table)
//
// Runs before `fold-scale`, after which the weights might need all their bits.
#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "ir/rewrite.h"
#include "passes/narrow/encode.h"
#include "passes/passes.h"

namespace kiln {
namespace {

using Replacement = std::optional<std::vector<Expr>>;

void for_each_call(const Function& function, const std::function<void(const Binding&)>& visit) {
  for (const Binding& call : function.bindings) {
    visit(call);
    for (const FunctionPtr& body : call.bodies) for_each_call(*body, visit);
  }
}

bool looks_up_floats(const Binding& call) {
  if (!call.is("gather") || call.attrs.as<AxisAttrs>().axis != 0) return false;
  const Expr& table = call.args[0];
  return table.is_constant() && is_large_matrix(table) && is_float(table.dtype()) && bit_width(table.dtype()) >= 16 &&
         table.dtype() != DType::kF64;
}

bool are_same(const NarrowWeights& a, const NarrowWeights& b) {
  const auto are_equal = [](const Expr& x, const Expr& y) {
    return x == y || (x.is_constant() && y.is_constant() && x.type() == y.type() &&
                      std::memcmp(x.bytes().view.data(), y.bytes().view.data(), x.bytes().view.size()) == 0);
  };
  return a.attrs.coding == b.attrs.coding && a.attrs.depth == b.attrs.depth && a.attrs.block == b.attrs.block &&
         std::ranges::equal(a.operands, b.operands, are_equal);
}

class Narrower {
 public:
  Function run(const Function& function) {
    for_each_call(function, [&](const Binding& call) {
      if (!looks_up_floats(call) || tables_.contains(call.args[0])) return;
      if (auto weights = encode_floats(call.args[0], 1)) tables_.emplace(call.args[0], std::move(*weights));
    });
    const Function narrowed = rewrite(function, std::bind_front(&Narrower::narrow_product, this));
    for_each_call(narrowed, [&](const Binding& call) {
      if (call.is("narrow_matmul")) products_.push_back(NarrowWeights::of(call));
    });
    return rewrite(narrowed, std::bind_front(&Narrower::narrow_embedding, this));
  }

 private:
  [[nodiscard]] std::optional<NarrowWeights> worth_encoding(const Expr& matrix) const {
    if (narrowest_coding(matrix.elements<float>()) != Coding::kF32) return encode_floats(matrix, 0);
    const Shape transposed{matrix.dim(1), matrix.dim(0)};
    for (const auto& [table, rows] : tables_) {
      const auto weights = table.shape() == transposed ? encode_floats(matrix, 0) : std::nullopt;
      if (weights && are_same(*weights, rows)) return rows;
    }
    return std::nullopt;
  }

  Replacement narrow_product(const Binding& call, Rewriter& rewriter) {
    if (!call.is("matmul")) return std::nullopt;
    const Expr& matrix = call.args[1];
    if (!matrix.is_constant() || matrix.dtype() != DType::kF32 || !is_large_matrix(matrix)) return std::nullopt;
    const auto [entry, is_new] = matrices_.try_emplace(matrix);
    if (is_new) entry->second = worth_encoding(matrix);
    return entry->second ? Replacement({op::narrow_matmul(rewriter, call.args[0], *entry->second)}) : std::nullopt;
  }

  Replacement narrow_embedding(const Binding& call, Rewriter& rewriter) {
    const bool is_narrow = call.is("narrow_gather");
    if (!is_narrow && !(looks_up_floats(call) && tables_.contains(call.args[0]))) return std::nullopt;
    const NarrowWeights table = is_narrow ? NarrowWeights::of(call) : tables_.at(call.args[0]);
    const Expr& indices = call.args[is_narrow ? 0 : 1];
    const auto partner = std::ranges::find_if(products_, std::bind_front(are_same, table));
    if (partner != products_.end()) {
      NarrowWeights tied = *partner;
      tied.attrs.is_tied = true;
      return {{op::cast(rewriter, op::narrow_gather(rewriter, indices, tied), call.result().dtype())}};
    }
    if (is_narrow || call.args[0].dtype() != DType::kF32 || table.attrs.coding == Coding::kF32) return std::nullopt;
    const DType dtype = table.attrs.coding == Coding::kF16 ? DType::kF16 : DType::kBF16;
    const Expr halves = Expr::constant({dtype, call.args[0].shape()}, table.codes().bytes(), call.args[0].name());
    return {{op::cast(rewriter, rewriter.call("gather", {halves, indices}, call.attrs), DType::kF32)}};
  }

  std::unordered_map<Expr, NarrowWeights> tables_;
  std::unordered_map<Expr, std::optional<NarrowWeights>> matrices_;
  std::vector<NarrowWeights> products_;
};

}  // namespace

Function narrow_exact_weights(const Function& function, const Target& target) {
  return reads_narrow_weights(target) ? Narrower().run(function) : function;
}

}  // namespace kiln
