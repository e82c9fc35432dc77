// Keeps one of each set of calls that have the same operator, attributes and operands. Small constants with the same
// type and bytes count as the same operand.

#include <algorithm>
#include <string_view>
#include <unordered_map>

#include "ir/rewrite.h"
#include "passes/passes.h"

namespace kiln {
namespace {

/// Larger constants are compared by identity, so that the pass does not read the weights.
constexpr size_t kMaxComparedBytes = 4096;

std::string_view bytes_of(const Expr& constant) {
  return {reinterpret_cast<const char*>(constant.bytes().view.data()), constant.bytes().view.size()};
}

bool is_compared_by_content(const Expr& value) {
  return value.is_constant() && value.bytes().view.size() <= kMaxComparedBytes;
}

size_t combine(size_t seed, size_t value) { return (seed ^ (seed >> 31) ^ value) * 0x9e3779b97f4a7c15ULL; }

struct Call {
  /// Tells the functions apart, because a body cannot read the values around it.
  const Rewriter* function = nullptr;
  const Op* op = nullptr;
  std::vector<Expr> args;
  AttrFields attrs;

  bool operator==(const Call& other) const {
    const auto same = [](const Expr& a, const Expr& b) {
      return a == b || (is_compared_by_content(a) && is_compared_by_content(b) && a.type() == b.type() &&
                        bytes_of(a) == bytes_of(b));
    };
    return function == other.function && op == other.op && attrs == other.attrs &&
           std::ranges::equal(args, other.args, same);
  }
};

struct CallHash {
  size_t operator()(const Call& call) const {
    const std::hash<std::string_view> hash_text;
    size_t hash = hash_text(call.op->name);
    for (const Expr& arg : call.args) {
      hash = combine(hash, is_compared_by_content(arg) ? hash_text(bytes_of(arg)) : std::hash<Expr>()(arg));
    }
    for (const auto& field : call.attrs) hash = combine(hash, hash_text(field.second));
    return hash;
  }
};

}  // namespace

Function eliminate_common_subexpressions(const Function& function, const Target& /*target*/) {
  std::unordered_map<Call, std::vector<Expr>, CallHash> seen;
  return rewrite(function, [&](const Binding& binding, Rewriter& rewriter) -> std::optional<std::vector<Expr>> {
    const Op& op = *binding.op;
    if (op.has_effect || op.defines_symbols || !binding.bodies.empty() || binding.results.empty()) return std::nullopt;
    const auto [entry, is_new] = seen.try_emplace({&rewriter, &op, binding.args, binding.attrs.fields()});
    // A finished body's rewriter may have had the same address as this one.
    if (!is_new && rewriter.producer(entry->second.front()) != nullptr) return entry->second;
    entry->second = binding.results;
    return std::nullopt;
  });
}

}  // namespace kiln
