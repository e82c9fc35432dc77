#include "passes/pass.h"

#include <algorithm>
#include <tuple>

namespace dmlc {
DMLC_REGISTRY_ENABLE(kiln::Pass);
}

namespace kiln {

Pass& Pass::declare(const std::string& name, int position,
                    std::function<Function(const Function&, const Target&)> run) {
  ensure(dmlc::Registry<Pass>::Find(name) == nullptr, "two passes are named " + name);
  Pass& pass = dmlc::Registry<Pass>::Get()->__REGISTER__(name).set_body(std::move(run));
  pass.position = position;
  return pass;
}

std::vector<const Pass*> Pass::in_order() {
  std::vector<const Pass*> passes = dmlc::Registry<Pass>::List();
  std::ranges::sort(passes, {}, [](const Pass* pass) { return std::tie(pass->position, pass->name); });
  return passes;
}

}  // namespace kiln
