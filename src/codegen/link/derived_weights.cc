#include "codegen/link/derived_weights.h"

#include <algorithm>
#include <unordered_map>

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

/// For each of the `wanted` steps, the stored one with the same weight. Nothing if one has none.
std::optional<std::vector<int32_t>> step_sources(const Ints& stored, const Ints& wanted) {
  std::unordered_map<int64_t, int32_t> step_of{{topi::kNoWeight, -1}};
  for (int32_t step = 0; step < std::ssize(stored); ++step) step_of.try_emplace(stored[step], step);
  std::vector<int32_t> sources;
  for (const int64_t weight : wanted) {
    const auto found = step_of.find(weight);
    if (found == step_of.end()) return std::nullopt;
    sources.push_back(found->second);
  }
  return sources;
}

/// What a kernel with that layout reads, as a derivation from `source`.
Derivation as_read(Derivation source, const topi::PanelLayout& layout) {
  source.transform = layout.transform;
  source.derived = layout.transform.points != 0 ? layout.transformed : layout.stored;
  return source;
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
  if (packed.dtype != DType::kF32) return add_integers(packed);
  const Panels lines = as_lines(packed.size);
  const topi::PanelLayout layout =
      packed.panels.value_or(topi::PanelLayout{.matrix = packed.format, .stored = lines, .group_columns = lines.lanes});
  const std::string order = fmt::format("{} {} {}", packed.source.type(), layout.stored.steps,
                                        topi::order_of(layout.matrix, layout.weight_of_step));
  const auto [entry, is_new] = families_.try_emplace({stored_.content_id(packed.source), order});
  Family& family = entry->second;
  if (is_new) {
    const std::optional<PackedWeights> exact = without_repeats(packed);
    family.source = exact ? store(*exact, exact->panels->stored) : store(packed, layout.stored);
    family.source.groups = layout.groups;
    family.source.columns = layout.group_columns;
  }
  if (layout.transform.points == 0 && family.source.encoding == runtime::Encoding::kFloat32 &&
      family.source.stored == layout.stored)
    return {family.source.codes};
  return derive(family, as_read(family.source, layout), sizeof(float));
}

DerivedWeights::Place DerivedWeights::add_integers(const PackedWeights& packed) {
  const topi::PanelLayout& layout = packed.panels.value();
  const int64_t bytes = byte_size(packed.dtype);
  const auto read_from = [&](Family& family) -> std::optional<Place> {
    if (layout.transform.points == 0 && family.source.stored == layout.stored &&
        family.weight_of_step == layout.weight_of_step)
      return Place{family.source.codes};
    const auto sources = step_sources(family.weight_of_step, layout.weight_of_step);
    if (!sources) return std::nullopt;
    Derivation wanted = as_read(family.source, layout);
    wanted.step_sources = stored_.add(Expr::constant(DType::kI32, {std::ssize(*sources)}, *sources));
    return derive(family, wanted, bytes);
  };

  const std::pair key(stored_.content_id(packed.source), fmt::format("{} {}", packed.source.type(), layout.matrix));
  for (auto [entry, end] = integer_families_.equal_range(key); entry != end; ++entry) {
    if (const std::optional<Place> place = read_from(entry->second)) return *place;
  }
  using enum runtime::Encoding;
  const Derivation source{.codes = stored_.add(packed),
                          .encoding = bytes == 1   ? kInt8
                                      : bytes == 2 ? kInt16
                                                   : kInt32,
                          .stored = layout.stored,
                          .groups = layout.groups,
                          .columns = layout.group_columns};
  const auto entry = integer_families_.emplace(key, Family{.source = source, .weight_of_step = layout.weight_of_step});
  return read_from(entry->second).value();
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

DerivedWeights::Place DerivedWeights::derive(Family& family, Derivation wanted, int64_t element_bytes) {
  for (const int64_t index : family.members) {
    const Derivation& known = derivations_[index];
    if (known.derived == wanted.derived && known.transform == wanted.transform &&
        known.step_sources == wanted.step_sources)
      return {known.destination, index};
  }
  family.members.push_back(std::ssize(derivations_));
  wanted.destination = end_;
  derivations_.push_back(wanted);
  if (wanted.transform.points != 0) element_bytes = wanted.transform.result_bytes();
  end_ += static_cast<int64_t>(runtime::round_up(wanted.derived.size() * element_bytes));
  return {wanted.destination, family.members.back()};
}

}  // namespace kiln
