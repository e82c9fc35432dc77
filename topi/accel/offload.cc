#include "topi/accel/offload.h"

#include "topi/accel/accept.h"

namespace kiln::topi {

void build_offloaded(FusedCall& call, const std::string& intrinsic) {
  const accel::Device* device = accel::find_device(call.target().accelerator);
  const accel::Recipe* recipe = device == nullptr ? nullptr : device->recipe(described_name(call.head()), intrinsic);
  ensure(recipe != nullptr, "a kernel is offloaded to an accelerator that the target lacks");
  (recipe->multiply != nullptr ? build_product : build_upsampling)(call, *recipe);
}

}  // namespace kiln::topi
