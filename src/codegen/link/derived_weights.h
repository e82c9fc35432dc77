#pragma once
// Decides which of the weights that kernels read on a CPU are stored, and which are derived from stored ones when the
// first context is created (runtime/derivation.h). These are derived:
//
//   - Winograd's transformed weights;
//   - float32 that the model's file had in fewer bits;
//   - panels of a second width, where kernels with different tiles, or for different CPUs, share their weights;
//   - integers in a second order, as each instruction for dot products has its own.

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "codegen/link/weights.h"
#include "runtime/derivation.h"

namespace kiln {

class DerivedWeights {
 public:
  explicit DerivedWeights(Weights& stored) : stored_(stored) {}

  struct Place {
    /// A multiple of 64.
    int64_t offset = 0;
    /// The index of its derivation. Without one it is among the stored weights.
    std::optional<int64_t> derivation;
  };
  Place add(const Expr& constant);
  Place add(const PackedWeights& packed);

  [[nodiscard]] const std::vector<runtime::Derivation>& derivations() const { return derivations_; }
  [[nodiscard]] int64_t size() const { return end_; }

 private:
  /// One stored arrangement, and what has been derived from it.
  struct Family {
    /// Says only what is stored.
    runtime::Derivation source;
    std::vector<int64_t> members;
    /// For integers, as in PanelLayout.
    Ints weight_of_step;
  };

  runtime::Derivation store(const PackedWeights& packed, const runtime::Panels& panels);
  Place add_integers(const PackedWeights& packed);
  /// `wanted` has all but its destination.
  Place derive(Family& family, runtime::Derivation wanted, int64_t element_bytes);

  Weights& stored_;
  std::map<std::pair<size_t, std::string>, Family> families_;
  /// The phases of a transposed convolution each have a part of one matrix.
  std::multimap<std::pair<size_t, std::string>, Family> integer_families_;
  std::vector<runtime::Derivation> derivations_;
  int64_t end_ = 0;
};

}  // namespace kiln
