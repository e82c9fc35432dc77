#pragma once
// What steps do to the loops of one definition, worked out apart from Halide so that a fault gets a reason of ours.

#include <limits>
#include <map>
#include <string>
#include <vector>

#include "schedule/pipeline.h"
#include "schedule/trace.h"

namespace kiln {

/// Of a split.
inline constexpr int64_t kLargestFactor = 1 << 24;

/// What is known of a number of iterations.
struct Extent {
  /// Stands for no bound, and is far enough from overflow to be multiplied by any factor.
  static constexpr int64_t kUnbounded = std::numeric_limits<int32_t>::max();

  int64_t least = 0, most = kUnbounded;
  /// The size itself, where it has a formula.
  std::optional<Dim> exact;

  static Extent of(const Dim& size);
  [[nodiscard]] bool is_bounded() const { return most < kUnbounded; }
};

class LoopNest {
 public:
  enum class Role : uint8_t {
    kFree,       ///< Its iterations are independent.
    kTiled,      ///< The same, in the domain of a tiled output.
    kOrdered,    ///< See Axis::is_ordered.
    kReduction,  ///< Its iterations update one element.
    kScatter,    ///< Its iterations may write anywhere.
  };
  struct Loop {
    std::string name;
    Extent extent;
    Role role = Role::kFree;
    /// The step that vectorized, unrolled, parallelized or bound it.
    const Step* marked = nullptr;
    /// Tells apart loops that had one name at different times.
    size_t id = 0;

    [[nodiscard]] bool is(Step::Kind kind) const { return marked != nullptr && marked->kind == kind; }
    [[nodiscard]] bool is_bound_to(std::string_view unit) const {
      return is(Step::Kind::kBind) && marked->names[1] == unit;
    }
    [[nodiscard]] bool is_vector() const { return is(Step::Kind::kVectorize) || is(Step::Kind::kVectorizeReduction); }
  };

  /// `extents` are those of the stage's axes where it is computed.
  LoopNest(const StageDefinition& stage, bool initial, const std::vector<Extent>& extents);

  /// Checks a step about loops and follows it. A tail of "auto" is replaced by the cheapest safe one.
  void follow(Step& step);

  /// Outermost first.
  [[nodiscard]] const std::vector<Loop>& loops() const { return loops_; }
  /// The position of the loop that is the step's `name`th name. Throws if there is none.
  [[nodiscard]] size_t find(const Step& step, size_t name) const;
  /// For each axis, at most how many neighbouring values it takes in one iteration of the loop at `position`.
  [[nodiscard]] std::map<std::string, int64_t> spans_inside(size_t position) const;
  /// The same, at least.
  [[nodiscard]] std::map<std::string, int64_t> least_spans_inside(size_t position) const;

 private:
  /// whole = outer * factor + inner; for a fuse, `factor` is 0.
  struct Relation {
    Loop whole, outer, inner;
    int64_t factor = 0;
    /// Whether the last piece of a split is as long as the others.
    bool is_even = false;
  };

  void add_axis(const Axis& axis, const Extent& extent, Role role);
  [[nodiscard]] size_t find_unmarked(const Step& step, size_t name) const;
  void check_new_name(const Step& step, size_t name, const Names& retired) const;
  void choose_tail(Step& step, const Loop& whole) const;
  void split(Step& step);
  void fuse(const Step& step);
  void reorder(const Step& step);
  void mark(const Step& step, size_t name);
  void check_independent(const Step& step, const Loop& loop) const;

  std::string label_;
  bool is_update_;
  std::vector<Loop> axes_, loops_;
  std::vector<Relation> relations_;
  size_t next_id_ = 0;
};

}  // namespace kiln
