#include "remote/engines.h"

#include <algorithm>

#include "remote/launch.h"

namespace kiln::remote {
namespace {

constexpr Engine kEngines[] = {
    {"node", "wasm32", false, start_under_node},
    {"qemu", "aarch64", true, start_under_qemu},
    {"wine", "x86_64-windows", false, start_under_wine},
};

}  // namespace

const Engine* find_engine(std::string_view name) {
  const Engine* const found = std::ranges::find(kEngines, name, &Engine::name);
  return found == std::end(kEngines) ? nullptr : found;
}

std::string engine_names() {
  std::string names;
  for (const Engine& engine : kEngines) names.append(names.empty() ? "" : ", ").append(engine.name);
  return names;
}

}  // namespace kiln::remote
