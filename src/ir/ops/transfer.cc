#include "ir/ops/transfer.h"

#include "ir/op.h"

namespace kiln {
namespace {

TensorType transfer_relation(Relation& call) { return call.tensor(0); }

KILN_OP("to_gpu", transfer_relation).fusion(Fusion::kHost).describe("to_gpu(x): Placement's copy to the GPU's memory.");
KILN_OP("to_host", transfer_relation)
    .fusion(Fusion::kHost)
    .describe("to_host(x): Placement's copy to the host's memory.");

}  // namespace
}  // namespace kiln
