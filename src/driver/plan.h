#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "kiln/compile.h"
#include "passes/passes.h"
#include "tools/data/preprocess_config.h"

namespace kiln {

/// Stands among the passes' names for placing values as views of one another.
inline constexpr std::string_view kViewsPass = "views";

/// What a user's options ask for, once they have been checked.
struct Plan {
  /// The best first.
  std::vector<Target> targets;
  /// One for each version of the model: the specialised ones, then the general one.
  std::vector<std::map<std::string, Ints>> shape_sets;
  /// Those that are not disabled, in order.
  std::vector<const Pass*> passes;
  bool use_views = true;
  std::set<std::string> kept_on_cpu;
  /// Empty for none.
  std::filesystem::path cache;
  /// To be built into the library.
  std::optional<PreprocessConfig> preprocess;
};

Plan make_plan(const CompileOptions& options);

/// The step after the passes: takes back the nodes that are kept on the CPU, and places the values.
PlacedFunction place_as_planned(Function function, const Plan& plan, const Target& target);

struct PassInfo {
  std::string name;
  std::string description;
};

/// Everything that can be disabled, in the order in which it runs.
std::vector<PassInfo> list_passes();
/// Throws an Error that lists the passes unless `name` is one.
void require_pass(const std::string& name);

}  // namespace kiln
