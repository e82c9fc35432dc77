// Plants the faults that the environment names:
//
//   FAULTY_OPERATOR=Resize   that operator's results are 2% too large; with FAULTY_NODE=NAME, only that node's
//   FAULTY_PASS=fuse         that pass drops a Neg that only a Relu reads, so the fault hides when the Neg is an output
#include <cstdlib>

#include "ir/rewrite.h"
#include "kiln/plugin.h"
#include "passes/passes.h"

namespace kiln {
namespace {

std::optional<std::vector<Expr>> drop_neg(const Binding& call, Rewriter& rewriter) {
  const Binding* neg = call.is("relu") ? rewriter.producer_if(call.args[0], "neg") : nullptr;
  if (neg == nullptr || rewriter.uses(call.args[0]) > 1) return std::nullopt;
  return std::vector{rewriter.call("relu", neg->args)};
}

void break_pass(const std::string& name) {
  Pass& pass = find_pass(name);
  pass.body = [sound = pass.body](const Function& function, const Target& target) {
    return sound(rewrite(function, drop_neg), target);
  };
}

dsl::Tensor convert_wrongly(Node& node) {
  const dsl::Tensor right = node.standard().at(0);
  const char* chosen = std::getenv("FAULTY_NODE");
  return chosen == nullptr || node.name() == chosen ? node.call("mul", {right, node.constant({1.02})}) : right;
}

}  // namespace
}  // namespace kiln

KILN_PLUGIN(converters) {
  if (const char* op = std::getenv("FAULTY_OPERATOR")) converters.add(op, kiln::convert_wrongly);
  if (const char* pass = std::getenv("FAULTY_PASS")) kiln::break_pass(pass);
}
