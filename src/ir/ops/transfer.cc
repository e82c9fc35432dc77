#include "ir/ops/transfer.h"

#include "ir/op.h"

namespace kiln {
namespace {

TensorType transfer_relation(Relation& call) { return call.tensor(0); }

KILN_OP("to_gpu", transfer_relation).fusion(Fusion::kHost).describe("A copy in the GPU's memory.");
KILN_OP("to_host", transfer_relation).fusion(Fusion::kHost).describe("A copy in the host's memory.");

}  // namespace
}  // namespace kiln
