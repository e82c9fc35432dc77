// Groups calls into kernels, so that the values between them are never stored:
//
//   conv -> add -> sigmoid -> mul   =>   kernel {conv, add, sigmoid, mul}
//            \________________/
//
// A kernel has at most one anchor, which is a call with loops of its own (conv, matmul, reduce), and the elementwise
// calls after it. The pass goes from the last call to the first. Each call joins the group that reads its result if
//
//   - only elementwise calls of that one group read it, so that nothing is computed twice,
//   - it has the shape of the group's result, and
//   - the group would not hold two anchors, nor an anchor and an injective call such as pad (see Fusion in ir/op.h).
//
// Otherwise its result is stored, and it starts a group of its own. Views (reshape, transpose, slice, expand) and
// concatenations stay outside kernels: placement makes them free.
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

/// The anchor that each value comes from through elementwise calls alone. Of several, it is the one that runs last.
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
  // The one group that reads each value, or kMustBeStored.
  std::unordered_map<Expr, int> readers_group;
  const auto read_by = [&](const Expr& value, int group) {
    const auto [entry, is_new] = readers_group.try_emplace(value, group);
    if (entry->second != group) entry->second = kMustBeStored;
  };
  for (const Expr& result : function.results) read_by(result, kMustBeStored);

  // In a quantized residual block, two convolutions lead to one sum, and only the later can share its kernel:
  //
  //   conv A -> quantize -> dequantize -> add <- dequantize <- quantize <- conv B
  //
  // By the rules above, A's `quantize` would join too, and A's 32-bit sums be stored. Left with A, it stores bytes.
  const std::unordered_map<Expr, const Binding*> anchors = find_anchors(function);
  const auto stays_with_its_anchor = [&](const Binding& call, const Group& group) {
    if (!call.is("quantize") || !anchors.contains(call.result())) return false;
    const auto own = anchors.find(group.last_first.front()->result());
    return group.has_injective || own == anchors.end() || own->second != anchors.at(call.result());
  };
  for (auto call = function.bindings.rbegin(); call != function.bindings.rend(); ++call) {
    int group = kMustBeStored;
    if (needs_kernel(*call) && call->results.size() == 1 && readers_group.contains(call->result())) {
      group = readers_group.at(call->result());
    }
    if (group == kMustBeStored || !groups[group].accepts(*call) || stays_with_its_anchor(*call, groups[group])) {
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
    if (needs_kernel(calls.back())) {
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
