// Groups calls into kernels: at most one heavy call, and the elementwise calls that follow it.
//
//   conv -> add -> sigmoid -> mul   =>   kernel {conv, add, sigmoid, mul}
//            \________________/
//
// A call joins a group only if all its readers are there and it has the group's shape, so nothing is computed twice.
// Views (reshape, transpose, slice, expand) and concatenations stay outside: placement makes them free.
#include <algorithm>
#include <unordered_map>

#include "ir/op.h"
#include "passes/kernel_call.h"
#include "passes/passes.h"

namespace kiln {
namespace {

/// Past this the time to compile one kernel grows faster than its size, and the memory traffic saved is small.
constexpr size_t kMostCalls = 32;
constexpr int kMustBeStored = -1;

struct Group {
  std::vector<const Binding*> last_first;
  bool has_anchor = false;
  bool has_injective = false;

  [[nodiscard]] bool accepts(const Binding& call) const {
    if (last_first.size() >= kMostCalls || call.result().shape() != last_first.front()->result().shape()) return false;
    switch (call.op->fusion_class) {
      case Fusion::kElementwise:
        return true;
      case Fusion::kInjective:
        return !has_anchor;
      case Fusion::kAnchor:
        return !has_anchor && !has_injective;
      default:
        return false;
    }
  }
};

/// For each value that a heavy call makes, alone or through elementwise ones, the last such call.
std::unordered_map<Expr, const Binding*> find_anchors(const Function& function) {
  std::unordered_map<Expr, const Binding*> anchors;
  for (const Binding& call : function.bindings) {
    if (call.op->fusion_class == Fusion::kAnchor) anchors[call.result()] = &call;
    if (call.op->fusion_class != Fusion::kElementwise) continue;
    const Binding* last = nullptr;
    for (const Expr& arg : call.args) {
      const auto found = anchors.find(arg);
      if (found != anchors.end() && arg.shape() == call.result().shape()) last = std::max(last, found->second);
    }
    if (last != nullptr) anchors[call.result()] = last;
  }
  return anchors;
}

}  // namespace

Function fuse(const Function& function, const Target& target) {
  std::vector<Group> groups;
  std::unordered_map<Expr, int> readers_group;
  const auto read_by = [&](const Expr& value, int group) {
    const auto [entry, is_new] = readers_group.try_emplace(value, group);
    if (entry->second != group) entry->second = kMustBeStored;
  };
  for (const Expr& result : function.results) read_by(result, kMustBeStored);

  const auto is_computed = [](const Binding& call) {
    return call.op->fusion_class != Fusion::kHost && !call.is("kernel") && !is_placed_not_computed(call);
  };
  // Where two convolutions meet in a sum, one is stored. That should be as its bytes, not as the sums before them.
  const std::unordered_map<Expr, const Binding*> anchors = find_anchors(function);
  const auto ends_another_kernel = [&](const Binding& call, const Group& group) {
    if (!call.is("quantize") || !anchors.contains(call.result())) return false;
    const auto own = anchors.find(group.last_first.front()->result());
    return group.has_injective || own == anchors.end() || own->second != anchors.at(call.result());
  };
  for (auto call = function.bindings.rbegin(); call != function.bindings.rend(); ++call) {
    int group = kMustBeStored;
    if (is_computed(*call) && call->results.size() == 1 && readers_group.contains(call->result())) {
      group = readers_group.at(call->result());
    }
    if (group == kMustBeStored || !groups[group].accepts(*call) || ends_another_kernel(*call, groups[group])) {
      group = static_cast<int>(groups.size());
      groups.emplace_back();
    }
    const Fusion kind = call->op->fusion_class;
    groups[group].last_first.push_back(&*call);
    groups[group].has_anchor |= kind == Fusion::kAnchor;
    groups[group].has_injective |= kind == Fusion::kInjective;
    for (const Expr& arg : call->args) read_by(arg, kind == Fusion::kElementwise ? group : kMustBeStored);
  }

  Function fused{.params = function.params, .results = function.results};
  for (auto group = groups.rbegin(); group != groups.rend(); ++group) {
    std::vector<Binding> calls;
    for (auto call = group->last_first.rbegin(); call != group->last_first.rend(); ++call) calls.push_back(**call);
    if (is_computed(calls.back())) {
      fused.bindings.push_back(make_kernel(std::move(calls)));
      continue;
    }
    Binding& kept = fused.bindings.emplace_back(std::move(calls.back()));
    if (kept.is("kernel")) continue;
    for (FunctionPtr& body : kept.bodies) body = std::make_shared<const Function>(fuse(*body, target));
  }
  return fused;
}

}  // namespace kiln
