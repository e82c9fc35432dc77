#pragma once
// A schedule as data, and its text. docs/reference/schedules.md describes the format.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/type.h"
#include "support/diagnostic.h"

namespace kiln {

using Names = std::vector<std::string>;

/// The line that something was read from. `line` is 0 for what a program made.
struct SourceLine {
  std::string file, text;
  int line = 0;
  /// Where the first word starts, and each name and number after it. Counted from 1.
  int column = 0, verb_column = 0;
  std::vector<int> name_columns, number_columns;

  [[nodiscard]] int name_column(size_t name = 0) const { return line == 0 ? 0 : name_columns.at(name); }
  [[nodiscard]] int number_column(size_t number = 0) const { return line == 0 ? 0 : number_columns.at(number); }
};

/// One decision about the loops or the storage of a stage. In the patterns, $ is one of `names` and # of `numbers`.
struct Step {
  enum class Kind : uint8_t {
    kSplit,               ///< split $ by # -> $ $ tail=$, where the tail is auto, none, shift or guard
    kFuse,                ///< fuse $ $ -> $
    kReorder,             ///< reorder $...
    kVectorize,           ///< vectorize $
    kVectorizeReduction,  ///< vectorize_reduction $
    kUnroll,              ///< unroll $...
    kParallel,            ///< parallel $
    kPeelBorders,         ///< peel_borders $
    kComputeAt,           ///< compute_at $.$
    kComputeTileAt,       ///< compute_tile_at $.$ points #
    kInline,              ///< inline
    kStoreIn,             ///< store_in $
    kPadStorage,          ///< pad_storage $ to #
    kPrefetch,            ///< prefetch $ in $ step # ahead # over $ turns #
    kTensorize,           ///< tensorize $ with $
    kBind,                ///< bind $ to $, which is block or thread
    kStoreAt,             ///< store_at $.$
    kReorderStorage,      ///< reorder_storage $...
    kSpecialize,          ///< specialize $ $ #
    // These change the stages themselves. See restructure.h.
    kCacheRead,    ///< cache_read $ as $ over $...
    kHoist,        ///< hoist as $ over $...
    kCacheWrite,   ///< cache_write as $
    kRfactor,      ///< rfactor $ $ # as $ $, where the second name is lanes or parts
    kDotProduct,   ///< dot_product $ $ as $, where the second name is u8s8, s8s8 or s16s16
    kCacheWindow,  ///< cache_window as $ over $...
    kPrecompute,   ///< precompute panel #
  };

  Kind kind = Kind::kSplit;
  std::string stage;
  /// For the loops that give a reduction or a scatter its initial value.
  bool initial = false;
  Names names;
  Ints numbers;
  SourceLine source;

  [[nodiscard]] bool changes_stages() const { return kind >= Kind::kCacheRead; }
  /// Whether it says where the stage is computed.
  [[nodiscard]] bool is_placement() const {
    return kind == Kind::kComputeAt || kind == Kind::kComputeTileAt || kind == Kind::kInline;
  }
};

/// A number that a template leaves open.
struct Knob {
  std::string name;
  int64_t value = 0;
  /// The values worth trying, in rising order. Any between the first and the last is allowed.
  Ints choices;
  /// If not, it only decides the template's steps, and means nothing to a trace that brings its own.
  bool shapes_stages = true;
  SourceLine source;
};

/// How to schedule one kernel. Whatever it leaves out is the default.
struct Trace {
  /// A variant's name, kReferenceAlgorithm, or empty.
  std::string algorithm;
  std::vector<Knob> knobs;
  /// Unset for the steps that the template takes with these knobs.
  std::optional<std::vector<Step>> steps;
  /// For a search: a knob that does not exist is ignored, and a value out of range becomes the nearest choice.
  bool is_approximate = false;
  SourceLine algorithm_source;
  /// What the automatic scheduler could do nothing about. They are printed as comments.
  Names remarks;
};

inline constexpr std::string_view kReferenceAlgorithm = "reference";

std::string to_string(const Step& step);
/// Where the trace has steps, the knobs that do not shape stages are left out.
std::string to_string(const Trace& trace);
/// `file` is for errors, which give line and column.
Trace parse_trace(std::string_view text, const std::string& file);

/// An entry of a schedule file.
struct KernelTrace {
  std::string workload;
  /// Empty for every target.
  std::string target;
  Trace trace;
  SourceLine source;
};

inline constexpr int kScheduleFileVersion = 1;
std::vector<KernelTrace> parse_schedule_file(std::string_view text, const std::string& file);

/// An Error that shows the line, if there is one, and points at `column`.
[[nodiscard]] Error error_at(const SourceLine& source, int column, const std::string& message);
/// An Error that points at the step's verb, or at its `name`th name.
[[nodiscard]] Error step_error(const Step& step, const std::string& message, std::optional<size_t> name = {});

}  // namespace kiln
