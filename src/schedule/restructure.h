#pragma once
// The steps that change a kernel's stages, and not only their loops. With `sum[i, j] += a[i, k] * b[j, k]`:
//
//   sum: cache_read input_1 as bt over k j    bt[k, j] = b[j, k];  sum[i, j] += a[i, k] * bt[k, j]
//   sum: hoist as bt over k j                 the same, for the largest part that depends on just k and j
//   sum: cache_write as tile                  tile[i, j] += a[i, k] * b[j, k];  sum[i, j] = tile[i, j]
//   sum: rfactor k lanes 8 as s lane          s[i, j, lane] takes every eighth term;  sum[i, j] += s[i, j, lane]
//   sum: rfactor k parts 2 as s part          s[part, i, j] takes one half of k;  sum[i, j] += s[part, i, j]
//   sum: dot_product k u8s8 as s              s[i, j] += the products of four bytes of a and of b
//   bt: precompute panel 16                   bt is worked out when compiling, and stored as [j / 16, k, j % 16]
//
// And with `sum[i] += f(x, 2 * i + k) * w[k]`:
//
//   sum: cache_window as p over i             p[i] = f(x, i);  sum[i] += p[2 * i + k] * w[k]
//
// They are taken in their order, and before every other step.

#include <optional>
#include <vector>

#include "schedule/expression.h"
#include "schedule/trace.h"

namespace kiln {

/// A pipeline's stages, as data that can be copied and changed. Their expressions are graphs (see expression.h).
class Stages {
 public:
  explicit Stages(Pipeline& pipeline);

  /// Takes an `inline` or a step that changes stages, but for `precompute`, which changes the pipeline's inputs too.
  /// One that is not possible is an Error.
  void take(const Step& step);

  /// Each reads only earlier ones. An inlined stage stays, unread.
  [[nodiscard]] const std::vector<StageDefinition>& all() const { return stages_; }
  [[nodiscard]] const StageDefinition* find(const std::string& name) const;
  [[nodiscard]] bool is_output(const std::string& name) const;
  [[nodiscard]] Pipeline& pipeline() const { return *pipeline_; }
  /// `stem`, with a number if a stage has that name.
  [[nodiscard]] std::string unused_name(const std::string& stem) const;

  /// For the steps. A reference lasts until the next `insert`.
  StageDefinition& stage_of(const Step& step);
  /// Puts a new stage just before the step's own.
  void insert(const Step& step, StageDefinition stage);
  /// Has every stage read `element` where it read the stage `name`.
  void redirect(const std::string& name, const Tensor::Body& element);
  void remove(const std::string& name);

 private:
  void inline_stage(const Step& step);

  Pipeline* pipeline_;
  std::vector<StageDefinition> stages_;
};

/// The expression that a stage evaluates in its innermost loop.
Value& body_of(StageDefinition& stage);
const Value& body_of(const StageDefinition& stage);
/// Its axes, and then its domain.
Axes loops_of(const StageDefinition& stage);
/// Its reads of inputs and of other stages.
std::vector<const Halide::Internal::Call*> reads_in(const StageDefinition& stage);
/// The stages that an output depends on.
std::vector<const StageDefinition*> needed_stages(const Stages& stages);

/// A reduction whose steps can be taken in any order: `so_far` combined with `term`.
struct Combination {
  enum class Kind : uint8_t { kSum, kProduct, kExtreme };
  Kind kind;
  Value so_far, term, update;

  static std::optional<Combination> of(const StageDefinition& stage);
  [[nodiscard]] Value operator()(const Value& a, const Value& b) const;
};

/// The two integers of 8 or 16 bits whose int32 product a stage sums.
std::optional<std::pair<Value, Value>> small_factors_of(const StageDefinition& stage);

/// An index `stride * axis + dilation * tap`, where `tap` is a loop of a reduction, which is then clamped.
struct Window {
  Value index;
  std::string tap;
  /// How far the index reaches.
  Dim extent;
};
/// By axis, the first that the stage's update has.
std::map<std::string, Window> windows_of(const StageDefinition& stage);

/// The constant input from which alone a stage of fixed size is computed, or null.
const BufferDefinition* constant_source_of(const Stages& stages, const StageDefinition& stage);

void hoist(Stages& stages, const Step& step);
void precompute(Stages& stages, const Step& step);
void cache_write(Stages& stages, const Step& step);
void rfactor(Stages& stages, const Step& step);
void dot_product(Stages& stages, const Step& step);
/// Tells Halide which side of each clamp is the usual one, for the `peel_borders` of a compute that does not say.
bool lacks_marks(const StageDefinition& stage);
void mark_borders(Stages& stages, const Step& step, const std::string& axis);

/// Leaves the pipeline as it is unless a step changes stages.
void restructure(Pipeline& pipeline, const std::vector<Step>& steps);

}  // namespace kiln
