#include "codegen/armv7/rounding.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

class Rounding : public hi::IRMutator {
  using IRMutator::visit;

  Halide::Expr visit(const hi::Call* call) override {
    if (!call->is_intrinsic(hi::Call::round)) return IRMutator::visit(call);
    const Halide::Type type = call->type, word = type.with_code(Halide::Type::UInt);
    const std::string name = hi::unique_name("rounded");
    const Halide::Expr x = hi::Variable::make(type, name), magnitude = Halide::abs(x);
    // From here up, every number is whole.
    const Halide::Expr large = hi::make_const(type, type.bits() == 64 ? 0x1p52 : 0x1p23);
    const Halide::Expr sign = Halide::reinterpret(word, x) & hi::make_const(word, uint64_t{1} << (type.bits() - 1));
    const Halide::Expr whole = Halide::reinterpret(type, Halide::reinterpret(word, (magnitude + large) - large) | sign);
    return hi::Let::make(name, mutate(call->args[0]), Halide::select(magnitude < large, whole, x));
  }
};

}  // namespace

hi::Stmt lower_rounding(const hi::Stmt& lowered) { return Rounding().mutate(lowered); }

}  // namespace kiln
