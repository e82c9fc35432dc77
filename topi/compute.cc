#include "topi/compute.h"

namespace dmlc {
DMLC_REGISTRY_ENABLE(kiln::topi::ComputeEntry);
}  // namespace dmlc

namespace kiln::topi {

Value broadcast_read(const Tensor& x, const Indices& at) {
  Indices own;
  const size_t skipped = at.size() - x.rank();
  for (int axis = 0; axis < x.rank(); ++axis) own.push_back(x.dim(axis).is(1) ? Value(0) : at.at(skipped + axis));
  return x(own);
}

ComputeEntry& ComputeEntry::declare(const std::string& op, ComputeFunction compute) {
  return dmlc::Registry<ComputeEntry>::Get()->__REGISTER__(op).set_body(std::move(compute));
}

ComputeEntry& ComputeEntry::declare(const std::string& op, std::function<Tensor(const Compute&)> compute) {
  return declare(op,
                 [compute = std::move(compute)](const Compute& call) { return std::vector<Tensor>{compute(call)}; });
}

std::vector<Tensor> compute(Pipeline& pipeline, const Binding& call, std::vector<Tensor> inputs) {
  const ComputeEntry* entry = dmlc::Registry<ComputeEntry>::Find(call.op->name);
  ensure(entry != nullptr, "no compute is registered for " + call.op->name);
  std::vector<Tensor> results = entry->body(Compute(pipeline, call, std::move(inputs)));
  ensure(results.size() == call.results.size(), "the compute of " + call.op->name + " has the wrong number of results");
  return results;
}

}  // namespace kiln::topi
