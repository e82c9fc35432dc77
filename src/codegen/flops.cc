#include "codegen/flops.h"

#include "ir/custom/program.h"
#include "ir/op.h"
#include "ir/ops/custom.h"
#include "ir/ops/linear.h"

namespace kiln {

Dim flops_of(const Binding& call) {
  if (is_custom(call)) return custom::flops(custom::parse_program(call.attrs.as<CustomAttrs>().compute));
  const Dim elements = volume(call.result().shape());
  if (call.is("matmul") || call.is("integer_matmul") || call.is("narrow_matmul"))
    return 2 * elements * call.args[0].dim(-1);
  if (call.is("conv") || call.is("integer_conv"))
    return 2 * elements * volume({call.args[1].shape().begin() + 1, call.args[1].shape().end()});
  if (call.is("conv_transpose"))
    return 2 * volume(call.args[0].shape()) * volume({call.args[1].shape().begin() + 1, call.args[1].shape().end()});
  if (call.is("attention")) return 2 * (volume(call.args[0].shape()) + elements) * call.args[1].dim(2);
  if (call.is("pool")) return elements * volume(to_shape(call.attrs.as<PoolAttrs>().window));
  if (call.op->fusion_class == Fusion::kAnchor) return volume(call.args[0].shape());
  return call.op->fusion_class == Fusion::kElementwise && !call.is("copy") ? elements : Dim(0);
}

}  // namespace kiln
