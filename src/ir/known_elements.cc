// Runs track rules with a stand-in symbol for each unknown element. A result that mentions none is known.
#include "ir/known_elements.h"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "ir/dim_node.h"
#include "ir/elements.h"

namespace kiln {
namespace {

class PartialTracker {
 public:
  explicit PartialTracker(const Builder& builder) : builder_(builder) {}

  /// `value` as a tracked tensor, if it is small and holds integers.
  Expr tracked(const Expr& value) {
    if (value.tracked() || !holds_dims(value.dtype()) || !is_static(value.shape()) ||
        element_count(value) > Expr::kMaxTracked)
      return value;
    if (const auto found = visited_.find(value); found != visited_.end()) return found->second;
    std::optional<std::vector<Dim>> elements = from_producer(value);
    return visited_[value] = Expr::variable(value.type(), {}, elements ? std::move(*elements) : stand_ins(value));
  }

  [[nodiscard]] bool is_known(const Dim& element) const {
    return std::ranges::none_of(element.symbols(), [&](const Dim& symbol) { return stand_ins_.contains(symbol); });
  }

 private:
  /// Bounds both the work and the depth of the recursion.
  static constexpr int kMostCalls = 24;

  std::optional<std::vector<Dim>> from_producer(const Expr& value) {
    const Binding* producer = builder_.producer(value);
    if (producer == nullptr || !producer->op->track_rule || ++calls_ > kMostCalls) return std::nullopt;
    Binding call = *producer;
    for (Expr& arg : call.args) arg = tracked(arg);
    return call.op->track_rule(call);
  }

  std::vector<Dim> stand_ins(const Expr& value) {
    const Interval range = integer_range(value.dtype());
    std::vector<Dim> symbols(element_count(value));
    for (Dim& symbol : symbols) {
      symbol = Dim::symbol(unused_symbol_name("unknown"), range.lower, range.upper);
      stand_ins_.insert(symbol);
    }
    return symbols;
  }

  const Builder& builder_;
  std::unordered_map<Expr, Expr> visited_;
  std::unordered_set<Dim> stand_ins_;
  int calls_ = 0;
};

}  // namespace

Interval integer_range(DType dtype) {
  if (dtype == DType::kBool) return {0, 1};
  const int bits = bit_width(dtype);
  if (bits == 64) return {};
  if (is_unsigned_integer(dtype)) return {0, (int64_t{1} << bits) - 1};
  return {-(int64_t{1} << (bits - 1)), (int64_t{1} << (bits - 1)) - 1};
}

std::vector<std::optional<Dim>> known_elements(const Builder& b, const Expr& tensor) {
  std::vector<std::optional<Dim>> known(element_count(tensor));
  PartialTracker tracker(b);
  if (const auto elements = tracker.tracked(tensor).tracked()) {
    for (size_t k = 0; k < known.size(); ++k)
      if (tracker.is_known((*elements)[k])) known[k] = (*elements)[k];
  }
  return known;
}

}  // namespace kiln
