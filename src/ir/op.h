#pragma once

#include <dmlc/registry.h>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/expr.h"

namespace kiln {

class Builder;

/// How an operator may share a kernel with its neighbours.
enum class Fusion : uint8_t {
  kElementwise,  ///< An element of the result reads the same position of each operand; axes of size 1 broadcast.
  kInjective,    ///< An element of the result is a cheap expression of a few elements, with no stage of its own.
  kAnchor,       ///< Has stages of its own. Elementwise readers of its single result join its kernel.
  kOpaque,       ///< A kernel by itself.
  kHost,         ///< No kernel: the host program or the runtime does it.
};

/// What a type relation sees of a call.
class Relation {
 public:
  Relation(Builder& builder, const Binding& call) : builder_(builder), call_(call) {}

  [[nodiscard]] int arg_count() const { return static_cast<int>(call_.args.size()); }
  [[nodiscard]] const Expr& arg(int index) const;
  [[nodiscard]] const TensorType& tensor(int index) const { return arg(index).type(); }
  [[nodiscard]] const std::vector<FunctionPtr>& bodies() const { return call_.bodies; }
  template <typename T>
  [[nodiscard]] const T& attrs() const {
    return call_.attrs.as<T>();
  }

  /// As Builder::require.
  void require(const Dim& condition, std::string message, std::vector<Dim> numbers = {}, std::string help = {});
  /// As Builder::fresh_symbol.
  Dim fresh_symbol(std::string_view hint, int64_t lower = 0, int64_t upper = Dim::kMaxExtent);

 private:
  Builder& builder_;
  const Binding& call_;
};

using TypeRelation = std::function<std::vector<TensorType>(Relation&)>;
/// The result's elements as Dims, from `tracked()` of the operands; empty if they are not known.
using TrackRule = std::function<std::optional<std::vector<Dim>>(const Binding&)>;
/// The result as a view of the buffer that holds operand 0; empty if strides cannot express it.
using ViewRule = std::function<std::optional<View>(const Binding&, const View& operand)>;
/// The attributes with which the operator, given operands transposed by `perm`, gives its result transposed by `perm`.
/// Operands of rank 0 stay as they are. Empty if there are none.
using PermuteRule = std::function<std::optional<Attrs>(const Binding&, const Ints& perm)>;

/// What the host program passes to a function of the runtime, beside the tensors.
struct RuntimeCall {
  std::string function;
  std::vector<Dim> integers;
  std::vector<double> reals;
};
using RuntimeRule = std::function<RuntimeCall(const Binding&)>;

struct Op : dmlc::FunctionRegEntryBase<Op, TypeRelation> {
  Fusion fusion_class = Fusion::kOpaque;
  bool defines_symbols = false;
  /// Never folded, merged or removed.
  bool has_effect = false;
  std::function<Attrs(const AttrFields&)> parse_attrs;
  TrackRule track_rule;
  ViewRule view_rule;
  PermuteRule permute_rule;
  RuntimeRule runtime_rule;

  template <typename T>
  Op& attrs() {
    parse_attrs = [](const AttrFields& fields) {
      T parsed;
      parsed.Init(fields);
      return Attrs(std::move(parsed));
    };
    return add_arguments(T::__FIELDS__());
  }
  Op& fusion(Fusion value) { return fusion_class = value, *this; }
  Op& defining_symbols() { return defines_symbols = true, *this; }
  Op& effect() { return has_effect = true, *this; }
  Op& track(TrackRule rule) { return track_rule = std::move(rule), *this; }
  Op& view(ViewRule rule) { return view_rule = std::move(rule), *this; }
  Op& permute(PermuteRule rule) { return permute_rule = std::move(rule), *this; }
  Op& runtime(RuntimeRule rule) { return runtime_rule = std::move(rule), fusion(Fusion::kHost); }

  /// Throws InternalError if there is none.
  static const Op& get(std::string_view name);
  static const Op* find(std::string_view name);
  static Op& declare(const std::string& name, TypeRelation relation);
  static Op& declare(const std::string& name, std::function<TensorType(Relation&)> relation);
};

}  // namespace kiln

/// `KILN_OP("softmax", softmax_relation).attrs<SoftmaxAttrs>().fusion(Fusion::kAnchor).describe("...");`
#define KILN_OP(name, relation) KILN_REGISTRATION = ::kiln::Op::declare(name, relation)
