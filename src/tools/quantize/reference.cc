#include "tools/quantize/reference.h"

#include <set>

#include "tools/quantize/comparable.h"
#include "tools/quantize/writer.h"

namespace kiln::quantize {
namespace {

std::vector<std::string> sorted_union(const std::vector<std::string>& first, const std::vector<std::string>& second) {
  std::set<std::string> names(first.begin(), first.end());
  names.insert(second.begin(), second.end());
  return {names.begin(), names.end()};
}

}  // namespace

Reference::Reference(const Session& session, const std::vector<std::string>& observed)
    : compared_(comparable_outputs(session.graph, session.layers)),
      outputs_(sorted_union(compared_, observed)),
      runner_(session.compile(write_float_model(session.graph, session.layers, outputs_))) {}

std::vector<DLTensor> Reference::run(const Batch& batch, const std::vector<std::string>& names) {
  const std::vector<DLTensor> all = runner_.run(batch);
  std::vector<DLTensor> named;
  for (const std::string& name : names)
    named.push_back(all[std::ranges::lower_bound(outputs_, name) - outputs_.begin()]);
  return named;
}

}  // namespace kiln::quantize
