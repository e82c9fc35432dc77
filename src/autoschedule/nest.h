#pragma once
// What the scheduler knows of a kernel. Its unit is the *nest*: a stage that is stored, with the reductions that it
// reads point by point, and which can therefore be summed in registers inside its innermost loop.
//
//   out[i, j] = relu(sum[i, j]),  sum[i, j] += a[i, k] * b[k, j]     one nest, with the loops i, j and k

#include <bitset>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "autoschedule/estimate.h"
#include "schedule/restructure.h"

namespace kiln::autoschedule {

/// A nest with more is left as plain loops.
inline constexpr size_t kMostLoops = 32;
using LoopSet = std::bitset<kMostLoops>;
/// A number for each loop of a nest, or for each axis.
using Numbers = std::vector<double>;

/// An Affine, with a nest's loops by number.
struct Index {
  Numbers factors;
  double offset = 0;
  LoopSet clamped, irregular;
};

/// An input, or the stage of a nest.
struct Source {
  bool is_input = false;
  size_t number = 0;
  auto operator<=>(const Source&) const = default;
};

struct Read {
  Source source;
  /// An input has one index, which counts elements.
  std::vector<Index> at;
  LoopSet loops;
  int bytes = 4;
};

/// Arithmetic that depends on just these loops, in instructions for one vector. `scalar` is what cannot be vectorized.
struct Work {
  LoopSet loops;
  double instructions = 0, scalar = 0;
};

/// One stage of a nest.
struct Body {
  const StageDefinition* stage = nullptr;
  /// The body that reads it. The first has none.
  size_t reader = 0;
  /// For each of the stage's axes and then its domain, the nest's loop. An axis that is read only at 0 has none.
  std::vector<std::optional<size_t>> loops;
  /// The loops of reductions that it runs in: its own and its readers'.
  std::vector<size_t> reductions;
  std::vector<Read> reads;
  std::vector<Work> work;
  /// Of a reduction, the loops whose reads are clamped only in their last steps, which are to be peeled.
  LoopSet peeled;
  /// Instructions from one value of a reduction to the next.
  double chain = 0;
};

struct Nest {
  /// The stored stage's axes come first.
  Numbers extents;
  size_t axes = 0;
  std::vector<Body> bodies;
  /// Of its widest element.
  int bytes = 1;
  /// The distance between neighbours along each axis, where the caller decides that.
  std::optional<Numbers> output_strides;
  enum class Kind : uint8_t {
    kOrdinary,
    kScatter,   ///< Only the loops of its initial value are described.
    kConstant,  ///< It is worked out when compiling.
    kPlain,     ///< No rule fits it, so it keeps its plain loops.
  };
  Kind kind = Kind::kOrdinary;
  /// The nests that any part of it reads.
  std::set<size_t> sources;

  [[nodiscard]] const StageDefinition& stage() const { return *bodies.front().stage; }
  [[nodiscard]] bool is(Kind other) const { return kind == other; }
  [[nodiscard]] bool is_open(size_t axis) const { return !stage().axes[axis].extent.is_static(); }
  [[nodiscard]] bool is_stored_in_order(size_t axis) const;
  /// Whether its loops run, and are the scheduler's to arrange.
  [[nodiscard]] bool is_tiled() const { return is(Kind::kOrdinary) || is(Kind::kScatter); }
};

bool has_open_axis(const StageDefinition& stage);
/// Whether a reduction can be summed in the innermost loop of its one reader.
bool joins_its_reader(const Stages& stages, const StageDefinition& reduction);
/// In an order in which each reads only earlier ones. Every reduction that does not join its reader is a plain nest.
std::vector<Nest> find_nests(const Stages& stages);

/// The reads and the arithmetic of one stage by itself, with its axes and then its domain as the loops.
Body describe(const Stages& stages, const StageDefinition& stage);

/// The distance in memory between the elements that neighbouring values of each loop read.
Numbers strides_of(const Read& read, const Numbers& stored_extents);

}  // namespace kiln::autoschedule
