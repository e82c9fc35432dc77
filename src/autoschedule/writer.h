#pragma once

#include <optional>
#include <string>
#include <vector>

#include "schedule/restructure.h"

namespace kiln::autoschedule {

struct Place {
  std::string stage, loop;
};

/// Writes the steps of one definition of a stage.
class Writer {
 public:
  using Kind = Step::Kind;

  Writer(std::vector<Step>& steps, const StageDefinition& stage, bool initial = false)
      : steps_(steps), stage_(stage), initial_(initial) {
    for (const Axis& axis : loops_of(stage)) taken_.insert(axis.name);
  }

  void add(Kind kind, Names names, Ints numbers = {}) {
    if (names.size() < (kind == Kind::kReorder ? 2U : 1U)) return;
    steps_.push_back({kind, stage_.name, initial_, std::move(names), std::move(numbers)});
  }

  std::string new_name(const std::string& stem) {
    std::string name = stem;
    while (!taken_.insert(name).second) name += "_";
    return name;
  }

  std::pair<std::string, std::string> split(const std::string& loop, double factor, const std::string& outer,
                                            const std::string& inner, const std::string& tail = "auto") {
    std::pair names{new_name(outer), new_name(inner)};
    add(Kind::kSplit, {loop, names.first, names.second, tail}, {static_cast<int64_t>(factor)});
    return names;
  }

  /// Takes a loop that lies within a register tile.
  void add_to_tile(const std::string& axis, const std::string& loop, double size, std::optional<double> lanes) {
    if (!lanes) {
      rows_.push_back(loop);
    } else if (size == *lanes) {
      lane_ = loop;
    } else {
      std::tie(vector_, lane_) = split(loop, *lanes, axis + "_vector", axis + "_lane");
    }
  }

  void add_to_vectors(const std::string& loop) { within_lane_ = loop; }

  void finish(Names outer) {
    Names unrolled = rows_;
    if (!vector_.empty()) unrolled.push_back(vector_);
    outer.insert(outer.end(), unrolled.begin(), unrolled.end());
    Names vectorized{lane_, within_lane_};
    std::erase(vectorized, "");
    outer.insert(outer.end(), vectorized.begin(), vectorized.end());
    add(Kind::kReorder, outer);
    add(Kind::kUnroll, unrolled);
    for (const std::string& loop : vectorized) add(Kind::kVectorize, {loop});
  }

  void place(const std::optional<Place>& place) {
    if (place) add(Kind::kComputeAt, {place->stage, place->loop});
  }

 private:
  std::vector<Step>& steps_;
  const StageDefinition& stage_;
  bool initial_;
  NameSet taken_;
  Names rows_;
  std::string vector_, lane_, within_lane_;
};

}  // namespace kiln::autoschedule
