#include "ir/dim.h"

#include <algorithm>
#include <atomic>
#include <charconv>
#include <mutex>
#include <tuple>
#include <unordered_map>
#include <unordered_set>

#include "ir/dim_bounds.h"
#include "ir/dim_node.h"

namespace kiln {
namespace {

using Kind = Dim::Kind;

size_t mix(size_t seed, size_t value) {
  seed = (seed ^ value) * 0x9e3779b97f4a7c15ULL;
  return seed ^ (seed >> 29);
}

/// Holds every live node, without keeping any alive.
class NodeTable {
 public:
  static NodeTable& instance() {
    static auto* table = new NodeTable;  // Never destroyed, because static Dims may outlive it.
    return *table;
  }

  Dim intern(DimNode wanted) {
    const std::scoped_lock lock(mutex_);
    for (auto [entry, end] = nodes_.equal_range(wanted.hash); entry != end; ++entry) {
      if (!same(*entry->second, wanted)) continue;
      if (auto node = entry->second->weak_from_this().lock()) return Dim(std::move(node));
    }
    if (wanted.kind != Kind::kSymbol) wanted.bounds = derive_bounds(wanted.kind, wanted.operands);
    if (wanted.kind != Kind::kSymbol && wanted.bounds.is_point()) return wanted.bounds.lower;
    std::shared_ptr<const DimNode> node(new DimNode(std::move(wanted)), [this](const DimNode* dead) { erase(dead); });
    nodes_.emplace(node->hash, node.get());
    return Dim(std::move(node));
  }

 private:
  static bool same(const DimNode& a, const DimNode& b) {
    if (a.kind != b.kind) return false;
    return a.kind == Kind::kSymbol ? a.name == b.name && a.bounds == b.bounds : a.operands == b.operands;
  }

  void erase(const DimNode* dead) {
    {
      const std::scoped_lock lock(mutex_);
      const auto [first, end] = nodes_.equal_range(dead->hash);
      const auto entry = std::find_if(first, end, [&](const auto& item) { return item.second == dead; });
      if (entry != end) nodes_.erase(entry);
    }
    delete dead;
  }

  std::recursive_mutex mutex_;
  std::unordered_multimap<size_t, const DimNode*> nodes_;
};

std::atomic<uint64_t> next_symbol_number = 0;

/// A name such as "n#7" may come from a text or a model, and fresh symbols must then avoid it.
void reserve_number_of(std::string_view name) {
  const size_t mark = name.rfind('#');
  if (mark == std::string_view::npos) return;
  uint32_t number = 0;
  if (std::from_chars(name.data() + mark + 1, name.data() + name.size(), number).ec != std::errc()) return;
  uint64_t next = next_symbol_number;
  while (next <= number && !next_symbol_number.compare_exchange_weak(next, uint64_t{number} + 1)) {
  }
}

using Replacement = std::function<std::optional<Dim>(const Dim&)>;

Dim substitute_once(const Dim& dim, const Replacement& replacement, std::unordered_map<Dim, Dim>& done) {
  if (dim.is_static()) return dim;
  if (const auto found = done.find(dim); found != done.end()) return found->second;
  Dim result = dim;
  if (dim.kind() == Kind::kSymbol) {
    result = replacement(dim).value_or(dim);
  } else {
    std::vector<Dim> operands = dim.operands();
    for (Dim& operand : operands) operand = substitute_once(operand, replacement, done);
    if (operands != dim.node()->operands) result = apply_operation(dim.kind(), operands);
  }
  done.emplace(dim, result);
  return result;
}

}  // namespace

Dim make_node(Kind kind, std::vector<Dim> operands) {
  constexpr int64_t kHugeTree = int64_t{1} << 40;
  DimNode node;
  node.kind = kind;
  node.hash = static_cast<size_t>(kind);
  for (const Dim& operand : operands) {
    node.hash = mix(node.hash, operand.hash());
    node.tree_size = std::min(node.tree_size + tree_size(operand), kHugeTree);
    if (!operand.is_static()) node.depth = std::max(node.depth, operand.node()->depth + 1);
  }
  if (node.depth > DimNode::kMaxDepth) {
    throw DimLimitError(error("a size depends on the inputs through more than {} nested steps, which is not supported",
                              with_separators(DimNode::kMaxDepth))
                            .help("fix the inputs' sizes with --shape"));
  }
  node.operands = std::move(operands);
  return NodeTable::instance().intern(std::move(node));
}

Dim apply_operation(Kind kind, const std::vector<Dim>& operands) {
  if (kind == Kind::kSelect) return select(operands.at(0), operands.at(1), operands.at(2));
  const auto combine = [kind](const Dim& a, const Dim& b) {
    switch (kind) {
      case Kind::kAdd:
        return a + b;
      case Kind::kMul:
        return a * b;
      case Kind::kFloorDiv:
        return floor_div(a, b);
      case Kind::kMin:
        return min(a, b);
      case Kind::kMax:
        return max(a, b);
      case Kind::kEqual:
        return equal(a, b);
      case Kind::kLess:
        return less(a, b);
      default:
        throw InternalError("a number or a symbol is not an operation");
    }
  };
  Dim result = operands.at(0);
  for (size_t i = 1; i < operands.size(); ++i) result = combine(result, operands[i]);
  return result;
}

std::string unused_symbol_name(std::string_view hint) { return fmt::format("{}#{}", hint, next_symbol_number++); }

bool precedes(const Dim& a, const Dim& b) {
  if (a.is_static() || b.is_static()) return b.is_static() && (!a.is_static() || a.value() < b.value());
  const DimNode& x = *a.node();
  const DimNode& y = *b.node();
  if (&x == &y) return false;
  const auto order = std::tie(x.kind, x.name, x.depth, x.hash) <=> std::tie(y.kind, y.name, y.depth, y.hash);
  return order == 0 ? std::less<>()(&x, &y) : order < 0;
}

Dim::Dim(std::shared_ptr<const DimNode> node) : node_(std::move(node)) {}

Dim Dim::symbol(std::string name, int64_t lower, int64_t upper) {
  ensure(lower <= upper, "a symbol's bounds leave it no value");
  reserve_number_of(name);
  DimNode node;
  node.hash = mix(mix(std::hash<std::string>()(name), lower), upper);
  node.name = std::move(name);
  node.bounds = {lower, upper};
  return NodeTable::instance().intern(std::move(node));
}

int64_t Dim::value() const {
  if (!is_static()) throw InternalError(fmt::format("the size {} is needed as a number", *this));
  return value_;
}

int64_t Dim::lower_bound() const { return node_ ? node_->bounds.lower : value_; }
int64_t Dim::upper_bound() const { return node_ ? node_->bounds.upper : value_; }
Kind Dim::kind() const { return node_ ? node_->kind : Kind::kStatic; }
std::vector<Dim> Dim::operands() const { return node_ ? node_->operands : std::vector<Dim>(); }

const std::string& Dim::name() const {
  ensure(kind() == Kind::kSymbol, "only a symbol has a name");
  return node_->name;
}

std::vector<Dim> Dim::symbols() const {
  std::vector<Dim> found;
  std::unordered_set<const DimNode*> seen;
  std::vector<const Dim*> pending = {this};
  while (!pending.empty()) {
    const Dim& dim = *pending.back();
    pending.pop_back();
    if (dim.is_static() || !seen.insert(dim.node()).second) continue;
    if (dim.kind() == Kind::kSymbol) found.push_back(dim);
    const std::vector<Dim>& operands = dim.node()->operands;
    for (auto operand = operands.rbegin(); operand != operands.rend(); ++operand) pending.push_back(&*operand);
  }
  return found;
}

Dim Dim::substitute(const Replacement& replacement) const {
  std::unordered_map<Dim, Dim> done;
  return substitute_once(*this, replacement, done);
}

size_t Dim::hash() const { return node_ ? node_->hash : mix(1, value_); }
bool Dim::operator==(const Dim& other) const { return node_ == other.node_ && value_ == other.value_; }

}  // namespace kiln
