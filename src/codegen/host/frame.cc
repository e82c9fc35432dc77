#include "codegen/host/frame.h"

#include "ir/element_limit.h"

#include <algorithm>

namespace kiln::host {
namespace {

using runtime::kZeroSlot;

bool may_overflow(const Dim& dim) { return dim.lower_bound() == Dim::kLowest || dim.upper_bound() == Dim::kHighest; }

}  // namespace

Slot Frame::reserve(size_t count) { return std::exchange(next_, next_ + static_cast<Slot>(count)); }

Slot Frame::keep(Value value) {
  const Slot slot = reserve();
  emitter_.store(slot, value);
  return slot;
}

Slot Frame::scratch(size_t count) {
  if (count > scratch_size_) {
    scratch_size_ = std::max(count, 2 * scratch_size_);
    scratch_ = reserve(scratch_size_);
  }
  return scratch_;
}

Slot Frame::find(const Dim& dim) const {
  const bool is_symbol = dim.kind() == Dim::Kind::kSymbol;
  for (const Known& known : scopes_) {
    if (is_symbol) {
      if (const auto found = known.symbols.find(dim.name()); found != known.symbols.end()) return found->second;
    } else if (const auto found = known.values.find(dim); found != known.values.end()) {
      return found->second;
    }
  }
  return kZeroSlot;
}

SlotSum Frame::computed(const Dim& dim) const {
  return dim.is_static() ? SlotSum{.constant = dim.value()} : SlotSum{.first = find(dim)};
}

SlotSum Frame::slot_sum(const Dim& dim) {
  const auto is_missing = [&](const Dim& part) { return !part.is_static() && find(part) == kZeroSlot; };
  if (!is_missing(dim)) return computed(dim);
  std::vector<Dim> pending{dim};
  while (!pending.empty()) {
    const Dim part = pending.back();
    if (!is_missing(part)) {
      pending.pop_back();
      continue;
    }
    if (part.kind() == Dim::Kind::kSymbol)
      throw InternalError("the size " + part.name() + " is used before it is known");
    const std::vector<Dim> operands = part.operands();
    const size_t waiting = pending.size();
    std::ranges::copy_if(operands, std::back_inserter(pending), is_missing);
    if (pending.size() == waiting) scopes_.back().values.emplace(part, keep(compute(part, operands)));
  }
  return computed(dim);
}

std::vector<SlotSum> Frame::slot_sums(const std::vector<Dim>& dims) {
  std::vector<SlotSum> result;
  result.reserve(dims.size());
  for (const Dim& dim : dims) result.push_back(slot_sum(dim));
  return result;
}

Value Frame::compute(const Dim& dim, const std::vector<Dim>& operands) {
  Emitter& e = emitter_;
  const auto operand = [&](size_t index) { return e.load(computed(operands.at(index))); };
  const auto fold = [&](const auto& combine) {
    Value result = operand(0);
    for (size_t i = 1; i < operands.size(); ++i) result = combine(result, operand(i));
    return result;
  };
  switch (dim.kind()) {
    case Dim::Kind::kAdd:
      if (may_overflow(dim) || std::ranges::any_of(operands, may_overflow)) return compute_wide_sum(operands);
      return fold([&](Value a, Value b) { return e.apply(Arithmetic::kAdd, a, b); });
    case Dim::Kind::kMul:
      if (may_overflow(dim)) return fold([&](Value a, Value b) { return e.call("kiln_host_multiply", {a, b}); });
      return fold([&](Value a, Value b) { return e.apply(Arithmetic::kMultiply, a, b); });
    case Dim::Kind::kFloorDiv:
      if (operands[0].lower_bound() >= 0 && operands[1].value_or(0) > 0) {
        return fold([&](Value a, Value b) { return e.apply(Arithmetic::kDivideUnsigned, a, b); });
      }
      return fold([&](Value a, Value b) { return e.call("kiln_host_floor_divide", {a, b}); });
    case Dim::Kind::kMin:
      return fold([&](Value a, Value b) { return e.select(e.compare(Comparison::kLess, a, b), a, b); });
    case Dim::Kind::kMax:
      return fold([&](Value a, Value b) { return e.select(e.compare(Comparison::kLess, a, b), b, a); });
    case Dim::Kind::kEqual:
      return fold([&](Value a, Value b) { return e.compare(Comparison::kEqual, a, b); });
    case Dim::Kind::kLess:
      return fold([&](Value a, Value b) { return e.compare(Comparison::kLess, a, b); });
    case Dim::Kind::kSelect: {
      const std::vector<Value> values{operand(0), operand(1), operand(2)};
      return e.select(values[0], values[1], values[2]);
    }
    case Dim::Kind::kStatic:
    case Dim::Kind::kSymbol:
      break;
  }
  throw InternalError("a size without operands cannot be computed");
}

/// Applies the coefficients in 128 bits as well, so that `end - start` is exact for any int64 bounds.
Value Frame::compute_wide_sum(const std::vector<Dim>& operands) {
  std::vector<runtime::Multiple> multiples;
  int64_t constant = 0;
  for (const Dim& operand : operands) {
    if (operand.is_static()) {
      constant += operand.value();
      continue;
    }
    runtime::Multiple multiple{find(operand), 1};
    if (operand.kind() == Dim::Kind::kMul) {
      std::vector<Dim> factors = operand.operands();
      if (factors.back().is_static()) std::swap(factors.front(), factors.back());
      if (factors.size() == 2 && factors[0].is_static()) multiple = {find(factors[1]), factors[0].value()};
    }
    multiples.push_back(multiple);
  }
  Emitter& e = emitter_;
  return e.call("kiln_host_sum", {e.frame(), e.data(multiples), e.number(std::ssize(multiples)), e.number(constant)});
}

bool Frame::knows(const std::vector<Dim>& dims) const {
  return std::ranges::all_of(dims, [&](const Dim& dim) {
    if (dim.is_static() || find(dim) != kZeroSlot) return true;
    return std::ranges::all_of(dim.symbols(), [&](const Dim& symbol) { return find(symbol) != kZeroSlot; });
  });
}

void Frame::define(const Dim& symbol, Slot slot, const Span& span) {
  scopes_.back().symbols.emplace(symbol.name(), slot);
  const int64_t lower = symbol.lower_bound();
  const int64_t upper = symbol.upper_bound();
  if (lower == Dim::kLowest && upper == Dim::kHighest) return;
  Emitter& e = emitter_;
  const auto above_lower = [&](Value value) { return e.apply(Arithmetic::kSubtract, value, e.number(lower)); };
  Value distance = above_lower(e.load(slot));
  check(e.compare(Comparison::kAtMostUnsigned, distance, above_lower(e.number(upper))),
        "a size or index is {}, and must be from {} to {}", {{.first = slot}, {.constant = lower}, {.constant = upper}},
        error_trailer(span));
}

void Frame::bind(const std::vector<Observation>& observations, const Span& span) {
  std::vector<Observation> others;
  for (const Observation& seen : observations) {
    if (seen.dim.kind() == Dim::Kind::kSymbol && find(seen.dim) == kZeroSlot) {
      define(seen.dim, seen.slot, span);
    } else {
      others.push_back(seen);
    }
    emitter_.split_point();
  }
  for (const auto& [dim, slot] : others) {
    const SlotSum expected = slot_sum(dim);
    Value wanted = emitter_.load(expected);
    check(emitter_.compare(Comparison::kEqual, emitter_.load(slot), wanted), "an axis has size {}, where {} is needed",
          {{.first = slot}, expected},
          error_trailer(span, dim.is_static() ? "" : "the model gives its size as " + to_string(dim)));
    emitter_.split_point();
  }
}

void Frame::check(Value condition, const std::string& message, const std::vector<SlotSum>& numbers,
                  const std::string& trailer) {
  using runtime::Failure;
  Emitter& e = emitter_;
  Record<Failure> failure{{.count = std::ssize(numbers), .scratch = scratch(numbers.size())}};
  failure.point(&Failure::message, e.text(message)).point(&Failure::trailer, e.text(trailer));
  failure.point(&Failure::numbers, e.data(numbers));
  e.require(condition, [&] { e.call("kiln_host_fail", {e.frame(), e.table<Failure>({failure})}); });
}

void Frame::check_shape(const Shape& shape, const Span& span) {
  if (is_static(shape)) return;
  Shape extents = shape;
  extents.push_back(volume(shape));
  Value fits = nullptr;
  Emitter& e = emitter_;
  for (const Dim& extent : extents) {
    if (extent.lower_bound() >= 0 && extent.upper_bound() <= kMaxElements) continue;
    if (std::ranges::any_of(scopes_, [&](const Known& known) { return known.extents.contains(extent); })) continue;
    scopes_.back().extents.insert(extent);
    Value in_range = e.compare(Comparison::kAtMostUnsigned, value(extent), e.number(kMaxElements));
    fits = fits == nullptr ? in_range : e.apply(Arithmetic::kAnd, fits, in_range);
  }
  if (fits == nullptr) return;
  const std::vector<std::string> blanks(shape.size(), "{}");
  check(fits, fmt::format("a tensor cannot have the shape [{}]", fmt::join(blanks, " x ")), slot_sums(shape),
        error_trailer(span, fmt::format("use inputs that give it no negative size and at most {} elements",
                                        with_separators(kMaxElements))));
}

std::string error_trailer(const Span& span, const std::string& help) {
  Error lines = Error("").at(span.empty() ? "" : describe(span));
  if (!help.empty()) lines = std::move(lines).help(help);
  return lines.what();
}

}  // namespace kiln::host
