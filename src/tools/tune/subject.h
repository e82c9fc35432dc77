#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tools/tune/given_shapes.h"
#include "tools/tune/task.h"

namespace kiln::tune {

/// A candidate for each task.
using Lineup = std::vector<const Candidate*>;

/// What is being tuned: a model, or one kernel that stands alone.
struct Subject {
  std::string target;
  bool has_gpu = false;
  std::vector<Task> tasks;
  /// For each task, how many kernels it stands for.
  std::vector<int> kernel_counts;
  /// For a model, its inputs in each of the runs that are timed together.
  std::vector<std::vector<Ints>> input_shapes;
  /// Writes the library of the whole. Called in a forked child.
  std::function<void(const Lineup&, const std::filesystem::path& library)> build;
  /// The task, if any, of each row of Timings::kernels. Unset for a kernel that stands alone.
  std::function<std::vector<std::optional<size_t>>(const std::vector<std::vector<std::string>>& kernels)> tasks_of;
};

/// A task for each distinct kernel whose sizes do not depend on data. Candidates are cached in `scratch`, and only
/// those that reach a lineup in the user's cache.
Subject model_subject(LibrarySpec model, const GivenShapes& shapes, const std::filesystem::path& scratch);

}  // namespace kiln::tune
