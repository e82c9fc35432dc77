#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "codegen/library.h"

namespace kiln {

/// Stands among the passes' names for placing values as views of one another, which comes last.
inline constexpr std::string_view kViewsPass = "views";

void print_warning(const std::string& message);

/// How to compile, whatever the model.
struct Plan {
  /// As `best_first` orders them.
  std::vector<Target> targets;
  std::set<std::string, std::less<>> disabled_passes;
  /// Nodes that an accelerator or a GPU must not take.
  std::set<std::string> kept_on_cpu;
  /// As CompileOptions::states.
  std::map<std::string, std::string> states;
  /// These go into the LibrarySpec as they are.
  std::string prefix = "kiln";
  std::filesystem::path cache;
  decltype(LibrarySpec::progress) progress;
  decltype(LibrarySpec::warn) warn = print_warning;

  void report(std::string_view phase, size_t done, size_t total) const {
    if (progress) progress(phase, static_cast<int>(done), static_cast<int>(total));
  }
};

inline bool offloads(const Target& target) { return target.has_gpu() || !target.accelerator.empty(); }

/// The targets in the order in which a run tries them; "native" for none. Throws Error unless one library can hold all.
std::vector<Target> best_first(const std::vector<std::string>& names);

struct PassInfo {
  std::string name, description;
};

/// Everything that can be disabled, in the order in which it runs.
std::vector<PassInfo> list_passes();
/// Throws an Error that lists the passes unless `name` is one.
void require_pass(const std::string& name);

}  // namespace kiln
