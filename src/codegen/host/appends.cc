#include "codegen/host/appends.h"

namespace kiln::host {
namespace {

bool is_start_of(const Expr& value, const Expr& base, const Placements& placements) {
  const auto placed = placements.find(value);
  if (placed == placements.end()) return value == base;
  const View& view = placed->second.view;
  const Shape dense = dense_strides(value.shape());
  for (int axis = 0; axis < value.rank(); ++axis) {
    if (!value.dim(axis).is(1) && view.strides[axis] != dense[axis]) return false;
  }
  return placed->second.base == base && view.offset.is(0);
}

}  // namespace

std::vector<Append> find_appends(const FunctionPlan& body, size_t carried, const Placements& placements) {
  std::vector<Append> appends;
  for (size_t index = 0; index < carried; ++index) {
    // The parameters start with the trip and the condition, and the results with the condition.
    const Expr& past = body.function->params[2 + index];
    const Expr& base = base_of(body.function->results[1 + index], placements);
    if (body.copied[1 + index] || body.storage.at(base).kind != Storage::Kind::kHeap) continue;
    for (const Step& step : body.steps) {
      if (!step.kernel || !step.kernel->launches.empty()) continue;
      const Binding& call = *step.call;
      const std::vector<Binding>& calls = call.bodies[0]->bindings;
      if (calls.size() == 1 && calls[0].is("copy") && call.args.size() == 1 &&
          is_start_of(call.args[0], past, placements) && bytes_of(call.args[0]) == bytes_of(past) &&
          is_start_of(call.result(), base, placements))
        appends.push_back({index, past, base, &call});
    }
  }
  return appends;
}

}  // namespace kiln::host
