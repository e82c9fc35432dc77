#include "ir/builder.h"

#include <algorithm>
#include <deque>
#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

#include "ir/dim_node.h"
#include "ir/element_limit.h"
#include "ir/elements.h"
#include "ir/known_elements.h"
#include "ir/ops/host.h"

namespace kiln {
namespace {

/// Larger constants wait for the fold-constants pass, which can be switched off and which skips dead code.
constexpr int64_t kMaxEagerResult = 4096;
constexpr int64_t kMaxEagerOperand = 65536;
/// An element whose expression is larger is left to a kernel, and becomes a symbol if it is needed as a size.
constexpr int64_t kMaxTrackedTree = 1000;

/// The conditions that guards have checked, in one function and those around it.
struct Facts {
  std::unordered_set<Dim> conditions;
  std::shared_ptr<const Facts> outer;

  [[nodiscard]] bool include(const Dim& condition) const {
    for (const Facts* facts = this; facts != nullptr; facts = facts->outer.get()) {
      if (facts->conditions.contains(condition)) return true;
    }
    return false;
  }
};

std::string fill_in(std::string_view message, const std::vector<Dim>& numbers) {
  std::string text;
  for (const Dim& number : numbers) {
    const size_t hole = message.find("{}");
    if (hole == std::string_view::npos) break;
    text += message.substr(0, hole);
    text += number.is_static() ? with_separators(number.value()) : to_string(number);
    message.remove_prefix(hole + 2);
  }
  return text += message;
}

/// "[{}, {}, {}]" for rank 3.
std::string shape_holes(int rank) { return fmt::format("[{}]", fmt::join(std::vector<std::string>(rank, "{}"), ", ")); }

constexpr const char* kSizeHelp = "check the sizes of the inputs, and the shape values that reach this node";

std::string too_many_elements(int rank) {
  return fmt::format("a tensor of shape {} is too large: at most {} elements are supported", shape_holes(rank),
                     with_separators(kMaxElements));
}

/// Refuses a type that is wrong whatever the symbols are.
void check_static_limits(const TensorType& type) {
  if (type.rank() > kMaxRank) {
    throw error("a tensor of rank {} is not supported: the limit is rank {}", type.rank(), kMaxRank)
        .help("merge neighbouring axes before exporting");
  }
  double least_volume = 1;
  bool has_long_axis = false;
  for (const Dim& size : type.shape) {
    if (size.upper_bound() < 0) throw error("a tensor would be {}, with a negative size", type).help(kSizeHelp);
    least_volume *= static_cast<double>(std::max<int64_t>(size.lower_bound(), 0));
    has_long_axis |= size.lower_bound() > kMaxElements;
  }
  if (has_long_axis || least_volume > static_cast<double>(kMaxElements)) {
    throw Error(fill_in(too_many_elements(type.rank()), type.shape)).help(kSizeHelp);
  }
}

void require_dynamic_limits(Builder& b, const TensorType& type, const std::vector<Expr>& operands) {
  const auto has_shape = [&](const Expr& x) { return x.shape() == type.shape; };
  if (is_static(type.shape) || std::ranges::any_of(operands, has_shape)) return;
  for (const Dim& size : type.shape) {
    const auto has_size = [&](const Expr& x) { return std::ranges::find(x.shape(), size) != x.shape().end(); };
    if (size.is_static() || std::ranges::any_of(operands, has_size)) continue;
    b.require(less_equal(0, size), "a tensor would have shape " + shape_holes(type.rank()) + ", with a negative size",
              type.shape, kSizeHelp);
    b.require(less_equal(size, Dim::kMaxExtent), too_many_elements(type.rank()), type.shape, kSizeHelp);
  }
  b.require(less_equal(volume(type.shape), kMaxElements), too_many_elements(type.rank()), type.shape, kSizeHelp);
}

std::optional<std::vector<Dim>> track(const Binding& call) {
  if (!call.op->track_rule || call.results.size() != 1) return std::nullopt;
  if (!holds_dims(call.result().dtype()) || !is_static(call.result().shape())) return std::nullopt;
  if (element_count(call.result()) > Expr::kMaxTracked) return std::nullopt;
  try {
    std::optional<std::vector<Dim>> elements = call.op->track_rule(call);
    const auto is_large = [](const Dim& element) { return tree_size(element) > kMaxTrackedTree; };
    if (elements && std::ranges::any_of(*elements, is_large)) return std::nullopt;
    return elements;
  } catch (const DimLimitError&) {
    return std::nullopt;  // Tensor arithmetic wraps, so the kernel has an answer where Dims have none.
  }
}

bool is_cheap_to_fold(const Binding& call) {
  if (!std::ranges::all_of(call.args, &Expr::is_constant)) return false;
  if (call.is("reshape")) return true;  // Shares the bytes.
  const auto within = [](int64_t limit) {
    return [limit](const Expr& value) { return is_static(value.shape()) && element_count(value) <= limit; };
  };
  return std::ranges::all_of(call.args, within(kMaxEagerOperand)) &&
         std::ranges::all_of(call.results, within(kMaxEagerResult));
}

}  // namespace

struct Builder::State {
  Evaluator evaluator;
  Span span;
  std::shared_ptr<Facts> facts = std::make_shared<Facts>();
  std::vector<Expr> params;
  std::deque<Binding> bindings;
  /// Keeps the table's nodes together, instead of leaving a hole beside every binding when they are freed.
  std::pmr::monotonic_buffer_resource arena;
  std::pmr::unordered_map<const void*, const Binding*> producers{&arena};
  std::unordered_map<Expr, std::vector<Dim>> read_dims;
};

Builder::Builder(Evaluator evaluator) : state_(std::make_unique<State>()) { state_->evaluator = std::move(evaluator); }
Builder::Builder(Builder&&) noexcept = default;
Builder& Builder::operator=(Builder&&) noexcept = default;
Builder::~Builder() = default;

Builder Builder::nested() const {
  Builder inner(state_->evaluator);
  inner.state_->span = state_->span;
  inner.state_->facts->outer = state_->facts;
  return inner;
}

void Builder::set_span(Span span) { state_->span = std::move(span); }
const Span& Builder::span() const { return state_->span; }

Expr Builder::parameter(TensorType type, std::string name) {
  try {
    check_static_limits(type);
  } catch (Error& fault) {
    throw std::move(fault).at(name.empty() ? describe(span()) : "input " + quote(name));
  }
  return state_->params.emplace_back(Expr::variable(std::move(type), std::move(name)));
}

Expr Builder::call(std::string_view op, std::vector<Expr> args, Attrs attrs) {
  std::vector<Expr> results = call_multi(op, std::move(args), std::move(attrs));
  if (results.size() != 1) throw InternalError(fmt::format("{} has {} results, not one", op, results.size()));
  return std::move(results.front());
}

std::vector<Expr> Builder::call_multi(std::string_view op, std::vector<Expr> args, Attrs attrs,
                                      std::vector<FunctionPtr> bodies) {
  Binding call{&Op::get(op), std::move(args), std::move(attrs), {}, std::move(bodies), span()};
  std::vector<TensorType> types;
  try {
    Relation relation(*this, call);
    types = call.op->body(relation);
    for (const TensorType& type : types) {
      check_static_limits(type);
      if (!call.op->defines_symbols) require_dynamic_limits(*this, type, call.args);
      call.results.push_back(Expr::variable(type));
    }
    if (auto elements = track(call)) {
      return {from_dims(std::move(*elements), to_ints(types[0].shape), types[0].dtype)};
    }
    if (state_->evaluator && is_cheap_to_fold(call)) {
      if (auto folded = state_->evaluator(call)) return std::move(*folded);
    }
  } catch (Error& fault) {
    throw std::move(fault).at(describe(span()));
  }
  std::vector<Expr> results = call.results;
  append(std::move(call));
  return results;
}

void Builder::append(Binding binding) {
  const Binding& added = state_->bindings.emplace_back(std::move(binding));
  for (const Expr& result : added.results) state_->producers[result.identity()] = &added;
  if (added.is("guard")) state_->facts->conditions.insert(added.attrs.as<GuardAttrs>().condition);
}

const Binding* Builder::producer(const Expr& value) const {
  const auto found = state_->producers.find(value.identity());
  return found == state_->producers.end() ? nullptr : found->second;
}

void Builder::require(const Dim& condition, std::string message, std::vector<Dim> numbers, std::string help) {
  if (condition.is(0)) {
    Error fault = Error(fill_in(message, numbers)).at(describe(span()));
    throw help.empty() ? fault : std::move(fault).help(help);
  }
  if (condition.lower_bound() > 0 || condition.upper_bound() < 0 || state_->facts->include(condition)) return;
  GuardAttrs attrs;
  attrs.condition = condition;
  attrs.message = std::move(message);
  attrs.numbers = std::move(numbers);
  attrs.help = std::move(help);
  append({&Op::get("guard"), {}, std::move(attrs), {}, {}, span()});
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static)
Dim Builder::fresh_symbol(std::string_view hint, int64_t lower, int64_t upper) {
  return Dim::symbol(unused_symbol_name(hint), lower, upper);
}

Expr Builder::from_dims(std::vector<Dim> elements, const Ints& shape, DType dtype) {
  TensorType type{dtype, to_shape(shape)};
  ensure(holds_dims(dtype) && volume(type.shape).is(std::ssize(elements)), "from_dims needs one Dim for each integer");
  if (dtype == DType::kBool) {
    for (Dim& element : elements) element = negation(negation(element));
  }
  if (is_static(elements)) {
    return with_element_type(dtype, [&]<typename T>(T) {
      const Ints values = to_ints(elements);
      return Expr::constant(dtype, shape, std::vector<T>(values.begin(), values.end()));
    });
  }
  FromDimsAttrs attrs;
  attrs.elements = elements;
  attrs.shape = shape;
  attrs.dtype = dtype;
  Expr result = Expr::variable(std::move(type), {}, std::move(elements));
  append({&Op::get("from_dims"), {}, std::move(attrs), {result}, {}, span()});
  return result;
}

std::vector<Dim> Builder::to_dims(const Expr& tensor) {
  constexpr int64_t kMaxSymbols = 65536;
  if (!holds_dims(tensor.dtype())) {
    throw error("sizes, axes and indices must be integers, and these are {}", tensor.type())
        .at(describe(span()))
        .help("cast them to int64");
  }
  if (auto known = tensor.is_constant() ? constant_dims(tensor) : tensor.tracked()) return std::move(*known);
  if (!is_static(tensor.shape()) || element_count(tensor) > kMaxSymbols) {
    throw error(
        "a list of sizes, axes or indices of type {} is not supported: it must have a fixed length of at most {}",
        tensor.type(), with_separators(kMaxSymbols))
        .at(describe(span()))
        .help("fix the sizes that its length depends on with --shape");
  }
  const auto [entry, is_new] = state_->read_dims.try_emplace(tensor);
  std::vector<Dim>& symbols = entry->second;
  if (!is_new || element_count(tensor) == 0) return symbols;
  const Interval range = integer_range(tensor.dtype());
  symbols.resize(element_count(tensor));
  for (Dim& symbol : symbols) symbol = fresh_symbol("value", range.lower, range.upper);
  ReadDimsAttrs attrs;
  attrs.symbols = symbols;
  append({&Op::get("read_dims"), {tensor}, std::move(attrs), {}, {}, span()});
  const std::vector<std::optional<Dim>> known = known_elements(*this, tensor);
  for (size_t k = 0; k < symbols.size(); ++k) symbols[k] = known[k].value_or(symbols[k]);
  return symbols;
}

Function Builder::finish(std::vector<Expr> results) {
  Function function{
      std::move(state_->params),
      {std::make_move_iterator(state_->bindings.begin()), std::make_move_iterator(state_->bindings.end())},
      std::move(results)};
  state_->params.clear();
  state_->bindings.clear();
  state_->producers.clear();
  state_->read_dims.clear();
  state_->facts->conditions.clear();
  return function;
}

}  // namespace kiln
