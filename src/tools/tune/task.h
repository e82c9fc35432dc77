#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace kiln::tune {

/// A point in a task's space. What it leaves out takes its default.
struct Choice {
  std::string algorithm;
  std::map<std::string, int64_t> knobs;
  auto operator<=>(const Choice&) const = default;
};

struct KnobRange {
  std::string name;
  std::vector<int64_t> choices;
};

/// A choice with its schedule.
struct Candidate {
  /// With the value that every knob took.
  Choice choice;
  /// In the order in which they were decided. Each range may depend on the algorithm and on earlier knobs.
  std::vector<KnobRange> ranges;
  std::string trace;
  /// Equal for candidates that are the same code.
  std::string code;
};

/// One kernel to tune.
struct Task {
  /// Its key in the log.
  std::string workload;
  /// For people.
  std::string name;
  /// Empty if there is no choice.
  std::vector<std::string> algorithms;
  /// What the cost model should know of it, such as its sizes. Tasks learn from one another through equal names.
  std::map<std::string, double> features;
  /// Whether the rest of its model pushes its weights out of the caches between runs.
  bool cold_weights = false;
  bool is_on_gpu = false;
  /// Must be quick, and may throw for an illegal choice. A knob's value that is not in its range gives way to one that
  /// is, or makes the choice illegal.
  std::function<Candidate(const Choice&)> schedule;
  /// Writes a library that runs just this kernel, on inputs of fixed sizes. Called in a forked child.
  std::function<void(const Choice&, const std::filesystem::path& library)> build;
};

}  // namespace kiln::tune
