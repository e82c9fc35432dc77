#include "codegen/link/derived_weights.h"

#include <algorithm>

#include "codegen/link/weight_encoding.h"
#include "runtime/memory.h"

namespace kiln {
namespace {

using runtime::Derivation;
using runtime::Panels;

/// Smaller weights would gain less than their row in the table takes, or not much more.
constexpr size_t kFewestEncodedBytes = 4096;

bool may_be_narrower(const PackedWeights& packed) {
  constexpr int kFloatBits = 32;
  return packed.dtype == DType::kF32 && packed.source.file_bits() < kFloatBits && packed.size >= kFewestEncodedBytes;
}

/// Any floats, as one vector of cache lines.
Panels as_lines(size_t bytes) {
  return {.steps = static_cast<int64_t>(runtime::round_up(bytes)) / runtime::kAlignment,
          .lanes = runtime::kAlignment / sizeof(float)};
}

/// The same weights without the columns that repeat to fill each group's panels, if those are many.
std::optional<PackedWeights> without_repeats(const PackedWeights& packed) {
  if (!packed.panels || packed.panels->groups == 1) return std::nullopt;
  const Panels padded = packed.panels->stored;
  const Panels exact{packed.panels->groups, padded.steps, 1, packed.panels->group_columns};
  constexpr int64_t kFewestRepeats = 8192, kWeightsForEachRepeat = 16;
  if (exact.lanes > runtime::WeightTransform::kMostLanes || exact.lanes == padded.lanes ||
      padded.size() - exact.size() < std::max(kFewestRepeats, exact.size() / kWeightsForEachRepeat))
    return std::nullopt;
  PackedWeights result = packed;
  result.format += ", without repeats";
  result.size = exact.size() * sizeof(float);
  result.panels->stored = exact;
  result.write = [write = packed.write, padded, exact](std::byte* to) {
    std::vector<float> all(padded.size());
    write(reinterpret_cast<std::byte*>(all.data()));
    const int64_t vectors = padded.vector_count() / exact.panels;
    for (int64_t index = 0; index < padded.vector_count() * padded.lanes; ++index) {
      const int64_t vector = index / padded.lanes;
      const int64_t column = runtime::column_in_group(index % (vectors * padded.lanes), padded.lanes, exact.lanes);
      for (int64_t step = 0; step < exact.steps; ++step) {
        reinterpret_cast<float*>(to)[exact.offset(vector / vectors, step) + column] =
            all[padded.offset(vector, step) + index % padded.lanes];
      }
    }
  };
  return result;
}

}  // namespace

DerivedWeights::Place DerivedWeights::add(const Expr& constant) {
  const auto copy = [constant](std::byte* to) { std::ranges::copy(constant.bytes().view, to); };
  const PackedWeights whole{
      .source = constant, .size = constant.bytes().view.size(), .write = copy, .dtype = constant.dtype()};
  return may_be_narrower(whole) ? add(whole) : Place{stored_.add(constant)};
}

DerivedWeights::Place DerivedWeights::add(const PackedWeights& packed) {
  if (!packed.panels && !may_be_narrower(packed)) return {stored_.add(packed)};
  const Panels panels = packed.panels ? packed.panels->stored : as_lines(packed.size);
  const std::string order =
      fmt::format("{} {} {}", packed.source.type(), panels.steps, packed.panels ? packed.panels->order : packed.format);
  const auto [entry, is_new] = families_.try_emplace({stored_.content_id(packed.source), order});
  Family& family = entry->second;
  if (is_new) {
    const std::optional<PackedWeights> exact = without_repeats(packed);
    family.source = exact ? store(*exact, exact->panels->stored) : store(packed, panels);
    family.source.groups = packed.panels ? packed.panels->groups : 1;
    family.source.columns = packed.panels ? packed.panels->group_columns : panels.lanes;
  }
  if (packed.panels && packed.panels->transform.points != 0)
    return derive(family, packed.panels->transformed, packed.panels->transform);
  if (family.source.encoding == runtime::Encoding::kFloat32 && family.source.stored == panels)
    return {family.source.codes};
  return derive(family, panels, {});
}

Derivation DerivedWeights::store(const PackedWeights& packed, const Panels& panels) {
  if (may_be_narrower(packed)) {
    std::vector<float> weights(panels.size());
    packed.write(reinterpret_cast<std::byte*>(weights.data()));
    if (const std::optional<EncodedWeights> encoded = encode_weights(weights, panels)) {
      return {.codes = stored_.add(encoded->codes),
              .factors = stored_.add(encoded->factors),
              .encoding = encoded->encoding,
              .stored = panels};
    }
  }
  return {.codes = stored_.add(packed), .stored = panels};
}

DerivedWeights::Place DerivedWeights::derive(Family& family, const Panels& panels,
                                             const runtime::WeightTransform& transform) {
  for (const int64_t index : family.members) {
    const Derivation& known = derivations_[index];
    if (known.derived == panels && known.transform == transform) return {known.destination, index};
  }
  family.members.push_back(std::ssize(derivations_));
  Derivation& derivation = derivations_.emplace_back(family.source);
  derivation.derived = panels;
  derivation.transform = transform;
  derivation.destination = end_;
  end_ += static_cast<int64_t>(runtime::round_up(panels.size() * transform.result_bytes()));
  return {derivation.destination, family.members.back()};
}

}  // namespace kiln
