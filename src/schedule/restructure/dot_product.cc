// The step `dot_product`, which packs each factor of an integer sum into words, for the instructions that take those.
//
// A byte of the other signedness has its top bit flipped, which moves it by 128. That is taken out of the result again,
// with the sum of the other factor.
#include <algorithm>

#include "schedule/restructure.h"
#include "schedule/word_dots.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

Value without_reinterpret(const Value& value) {
  const auto* bits = value.as<hi::Reinterpret>();
  return bits != nullptr && !bits->value.type().is_float() ? without_reinterpret(bits->value) : value;
}

/// The integer of at most 16 bits that `value` widens, or undefined.
Value widened_from(const Value& value) {
  const auto* cast = without_reinterpret(value).as<hi::Cast>();
  if (cast == nullptr || cast->type.is_float()) return {};
  const Halide::Type type = cast->value.type();
  const bool fits_int16 = type == Halide::Int(16) || type == Halide::Int(8) || type == Halide::UInt(8);
  return fits_int16 ? cast->value : Value();
}

Axes those_among(const Axes& axes, const NameSet& names) {
  Axes kept;
  std::ranges::copy_if(axes, std::back_inserter(kept), [&](const Axis& axis) { return names.contains(axis.name); });
  return kept;
}

class WordPacker {
 public:
  WordPacker(Stages& stages, const Step& step, Axis along, int members)
      : stages_(stages), step_(step), source_(stages.stage_of(step)), along_(std::move(along)), members_(members) {}

  [[nodiscard]] Dim words() const { return ceil_div(along_.extent, members_); }

  /// Adds a stage of words, in which members past the end are 0, and gives its read.
  Value pack(const Value& factor, const std::string& suffix) {
    NameSet used = Dependencies()(factor).loops;
    used.erase(along_.name);
    StageDefinition packed{.name = step_.names[2] + suffix, .dtype = DType::kU32};
    packed.axes = those_among(loops_of(source_), used);
    packed.axes.push_back({along_.name, words()});
    const int bits = 32 / members_;
    const Value end = stages_.pipeline().index(along_.extent);
    const bool divides = floor_mod(along_.extent, members_).is(0);
    for (int member = 0; member < members_; ++member) {
      const Value position = Halide::Var(along_.name) * members_ + member;
      const Value element = substituted(factor, {{along_.name, divides ? position : Halide::min(position, end - 1)}});
      Value field = Halide::cast<uint32_t>(Halide::cast(Halide::UInt(bits), element)) << (member * bits);
      if (!divides) field = Halide::select(position < end, field, Halide::cast<uint32_t>(0));
      packed.initial = member == 0 ? field : packed.initial | field;
    }
    return add(std::move(packed));
  }

  /// Adds the sum of `factor` over the whole domain, and gives its read.
  Value total(const Value& factor) {
    StageDefinition sum{
        .name = step_.names[2] + "_total", .kind = StageDefinition::Kind::kReduce, .dtype = DType::kI32};
    sum.axes = those_among(source_.axes, Dependencies()(factor).loops);
    sum.domain = source_.domain;
    sum.initial = 0;
    const Indices at = variables_named(sum.axes);
    sum.update =
        Write{at, Halide::reinterpret<int32_t>(as_bits(read_of(sum, at)) + as_bits(Halide::cast<int32_t>(factor)))};
    return add(std::move(sum));
  }

  static Value as_bits(const Value& x) { return Halide::reinterpret<uint32_t>(x); }

 private:
  Value add(StageDefinition stage) {
    Value read = read_of(stage, variables_named(stage.axes));
    stages_.insert(step_, std::move(stage));
    return read;
  }

  Stages& stages_;
  const Step& step_;
  StageDefinition source_;
  Axis along_;
  int members_;
};

WordDot read_kind(const Step& step) {
  if (step.names[1] == "u8s8") return WordDot::kU8S8;
  if (step.names[1] == "s8s8") return WordDot::kS8S8;
  if (step.names[1] == "s16s16") return WordDot::kS16S16;
  throw step_error(step, fmt::format("no instruction takes {}", quote(step.names[1])), 1)
      .help("write u8s8, s8s8 or s16s16");
}

}  // namespace

std::optional<std::pair<Value, Value>> small_factors_of(const StageDefinition& stage) {
  const std::optional<Combination> combine = Combination::of(stage);
  if (!combine || combine->kind != Combination::Kind::kSum || stage.dtype != DType::kI32 ||
      stage.update->condition.defined()) {
    return std::nullopt;
  }
  const Value term = without_reinterpret(combine->term);
  const auto* product = term.as<hi::Mul>();
  if (product == nullptr) return std::nullopt;
  const Value a = widened_from(product->a), b = widened_from(product->b);
  return a.defined() && b.defined() ? std::optional(std::pair(a, b)) : std::nullopt;
}

void dot_product(Stages& stages, const Step& step) {
  StageDefinition sum = stages.stage_of(step);
  const WordDot kind = read_kind(step);
  const auto factors = small_factors_of(sum);
  const int bits = kind == WordDot::kS16S16 ? 16 : 8;
  if (!factors || std::max(factors->first.type().bits(), factors->second.type().bits()) > bits) {
    throw step_error(step,
                     fmt::format("{} is not an int32 sum of products of integers of up to {} bits", sum.name, bits))
        .help("write its term as cast(a, \"int32\") * cast(b, \"int32\")");
  }
  const auto along = std::ranges::find(sum.domain, step.names[0], &Axis::name);
  if (along == sum.domain.end())
    throw step_error(step, fmt::format("{} does not reduce over {}", sum.name, quote(step.names[0])), 0);

  auto [first, second] = *factors;
  if (first.type().is_int() && second.type().is_uint()) std::swap(first, second);
  WordPacker packer(stages, step, *along, 32 / bits);
  // Two unsigned factors would both need a flip for s8s8, so they take u8s8.
  const WordDot taken = kind == WordDot::kS8S8 && second.type().is_uint() ? WordDot::kU8S8 : kind;
  const bool flips_first = bits == 8 && first.type().is_uint() != (taken == WordDot::kU8S8);
  Value correction = Halide::cast<uint32_t>(0);
  if (flips_first || (bits == 8 && second.type().is_uint())) {
    Value& flipped = flips_first ? first : second;
    const Value total = WordPacker::as_bits(packer.total(flips_first ? second : first));
    correction = total * Value(static_cast<uint32_t>(flipped.type().is_uint() ? 128 : -128));
    flipped = Halide::cast<uint8_t>(flipped) ^ Value(uint8_t{0x80});
  }
  const Value left = packer.pack(first, "_left"), right = packer.pack(second, "_right");

  sum.name = step.names[2];
  along->extent = packer.words();
  const Value so_far = read_of(sum, variables_named(sum.axes));
  body_of(sum) = add_word_dot(so_far, left, right, taken);
  stages.stage_of(step) = {.name = step.stage,
                           .dtype = sum.dtype,
                           .axes = sum.axes,
                           .initial = Halide::reinterpret<int32_t>(WordPacker::as_bits(so_far) + correction)};
  stages.insert(step, std::move(sum));
}

}  // namespace kiln
