#include "frontends/onnx/graph/inputs.h"

#include <algorithm>
#include <set>

#include "ir/compose/packing.h"
#include "ir/element_limit.h"
#include "ir/ops/elementwise.h"
#include "ir/ops/movement.h"
#include "support/suggest.h"

namespace kiln::onnx_frontend {
namespace {

/// Converters write these for "unknown", and do not mean that the sizes are equal.
bool is_placeholder(std::string_view size_name) {
  return size_name == "?" || size_name == "*" || size_name == "-1" || size_name == "None";
}

std::string declared_shape(const Input& input) {
  std::vector<std::string> sizes;
  for (size_t axis = 0; axis < input.form.outline.axes.size(); ++axis) {
    const std::optional<Dim>& size = input.form.outline.axes[axis];
    const std::string& name = input.size_names[axis];
    sizes.push_back(size ? to_string(*size) : name.empty() ? "?" : name);
  }
  return fmt::format("[{}]", fmt::join(sizes, ", "));
}

template <typename Visit>
void for_each_named_axis(std::vector<Input>& inputs, const Visit& visit) {
  for (Input& input : inputs) {
    for (size_t axis = 0; axis < input.size_names.size(); ++axis) {
      if (!input.size_names[axis].empty()) visit(input.size_names[axis], input.form.outline.axes[axis]);
    }
  }
}

void fix_shape(Input& input, const Ints& shape) {
  const auto misfit = [&](const std::string& reason) {
    return error("the shape [{}] does not fit the input {}: {}", fmt::join(shape, ", "), quote(input.name), reason);
  };
  Outline& outline = input.form.outline;
  if (std::ssize(shape) > kMaxRank) throw misfit(fmt::format("the limit is rank {}", kMaxRank)).help("merge some axes");
  if (outline.kind != Outline::Kind::kRanked) input.set_rank(shape.size());
  const std::string declared = "the model declares " + declared_shape(input);
  if (shape.size() != outline.axes.size()) {
    throw misfit(fmt::format("it has rank {}, not {}", outline.axes.size(), shape.size()))
        .note(declared)
        .help("give one size for each axis");
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t size = shape[axis];
    if (size == -1) continue;
    if (size < 0) throw misfit(fmt::format("{} is negative", size)).help("give a size, or -1 to leave an axis open");
    if (const std::optional<Dim>& known = outline.axes[axis]; known && !known->is(size)) {
      throw misfit(fmt::format("axis {} is fixed at {}, not {}", axis, *known, size))
          .note(declared)
          .help("keep that size, or export the model again with that axis dynamic");
    }
    outline.axes[axis] = size;
  }
}

void check_size(const Input& input) {
  if (input.lacks_rank()) {
    throw error("the model does not declare the rank of its input {}, and the graph is valid for none that was tried",
                quote(input.name))
        .help("give its shape with --shape, with -1 for each size that varies");
  }
  int64_t elements = 1;
  for (const std::optional<Dim>& axis : input.form.outline.axes) {
    const int64_t size = std::max<int64_t>(axis.value_or(1).value(), 1);
    if (size > kMaxElements || (elements *= size) > kMaxElements) {
      throw error("the input {} of shape {} is past the limit of {} elements in one tensor", quote(input.name),
                  declared_shape(input), with_separators(kMaxElements))
          .help("use a smaller shape");
    }
  }
}

/// Gives each size a symbol, under the model's own name for it where that is possible.
class SymbolTable {
 public:
  explicit SymbolTable(const std::vector<Input>& inputs) {
    for (const Input& input : inputs) {
      for (const std::string& name : input.size_names) {
        if (!name.empty() && name == usable(name) && taken_.insert(name).second)
          symbols_.emplace(name, Dim::symbol(name));
      }
    }
  }

  Dim symbol(const Input& input, size_t axis) {
    const std::string& name = input.size_names[axis];
    if (name.empty()) return unique(fmt::format("{}_dim{}", input.name, axis));
    const auto known = symbols_.find(name);
    return known != symbols_.end() ? known->second : symbols_.emplace(name, unique(name)).first->second;
  }

 private:
  /// '#' marks the symbols that the compiler makes, and names reach the C interface as C strings.
  static std::string usable(std::string text) {
    std::ranges::replace_if(text, [](char letter) { return letter == '#' || letter == '\0'; }, '_');
    return text;
  }

  Dim unique(const std::string& text) {
    std::string name = usable(text);
    while (!taken_.insert(name).second) name = fmt::format("{}_{}", usable(text), taken_.size() + attempts_++);
    return Dim::symbol(name);
  }

  std::map<std::string, Dim> symbols_;
  std::set<std::string> taken_;
  size_t attempts_ = 0;
};

/// The runtime checks the tensors that carry a sequence, and this the sizes in its table.
void require_declared_sizes(Builder& b, const Sequence& sequence, const std::string& name) {
  const std::vector<std::optional<Dim>>& axes = sequence.packed_outline.axes;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    const std::optional<Dim>& size = axes[axis];
    if (!size) continue;
    const Expr column = op::slice_axis(b, sequence.shapes, 1, axis, 1);
    const Expr fits = op::elementwise(b, "equal", {column, b.from_dims({*size}, {})});
    require_none(b, op::elementwise(b, "not", {fits}),
                 fmt::format("every item of the input {} must have size {} on axis {}", quote(name), *size, axis),
                 "feed items of the shape that the model declares");
  }
}

}  // namespace

Input Input::declared(const std::string& name, const pb::TypeProto& type) {
  Input input{name};
  try {
    input.form = declared_form(type);
  } catch (Error& fault) {
    throw std::move(fault).at("input " + quote(name));
  }
  for (const auto& dim : innermost_tensor(type).shape().dim()) {
    // The items of a sequence may differ in a size that has a name.
    const bool is_shared = !input.form.is_sequence && !is_placeholder(dim.dim_param());
    input.size_names.push_back(is_shared ? dim.dim_param() : "");
  }
  return input;
}

void Input::set_rank(size_t rank) {
  form.outline = {Outline::Kind::kRanked, std::vector<std::optional<Dim>>(rank)};
  size_names.assign(rank, "");
}

void fix_shapes(std::vector<Input>& inputs, const std::map<std::string, Ints>& shapes) {
  for (const auto& [name, shape] : shapes) {
    const auto input = std::ranges::find(inputs, name, &Input::name);
    if (input == inputs.end()) {
      std::vector<std::string_view> known;
      known.reserve(inputs.size());
      for (const Input& other : inputs) known.emplace_back(other.name);
      throw error("a shape is given for {}, which is not an input of the model", quote(name))
          .help(suggest(name, known));
    }
    fix_shape(*input, shape);
  }
}

std::vector<Input> with_names_resolved(std::vector<Input> inputs) {
  std::map<std::string, std::set<int64_t>> fixed;
  for_each_named_axis(inputs, [&](const std::string& name, const std::optional<Dim>& size) {
    if (size) fixed[name].insert(size->value());
  });
  for_each_named_axis(inputs, [&](const std::string& name, std::optional<Dim>& size) {
    if (!size && fixed[name].size() == 1) size = *fixed[name].begin();
  });
  return inputs;
}

std::vector<Input> with_names_unshared(std::vector<Input> inputs) {
  std::set<std::string> taken;
  for_each_named_axis(inputs, [&](std::string& name, const std::optional<Dim>& size) {
    if (!size && !taken.insert(name).second) name.clear();
  });
  return inputs;
}

std::vector<std::vector<Input>> with_each_rank(const std::vector<Input>& inputs) {
  constexpr size_t kHighestRank = 6, kMostWays = 100;
  std::vector<std::vector<Input>> ways;
  // One input, or none, has a rank of its own, and the rest share one.
  const auto add = [&](size_t shared, size_t odd_one, size_t own) {
    std::vector<Input> way = inputs;
    for (size_t i = 0; i < way.size(); ++i) {
      if (way[i].lacks_rank()) way[i].set_rank(i == odd_one ? own : shared);
    }
    if (ways.size() < kMostWays && std::ranges::find(ways, way) == ways.end()) ways.push_back(std::move(way));
  };
  for (size_t shared = 0; shared <= kHighestRank; ++shared) add(shared, inputs.size(), 0);
  for (size_t own = 0; own <= kHighestRank; ++own) {
    for (size_t shared = 0; shared <= kHighestRank; ++shared) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (inputs[i].lacks_rank()) add(shared, i, own);
      }
    }
  }
  return ways;
}

void define_inputs(Scope& scope, const std::vector<Input>& inputs) {
  SymbolTable symbols(inputs);
  for (const Input& input : inputs) {
    check_size(input);
    Form form = input.form;
    for (size_t axis = 0; !form.is_sequence && axis < form.outline.axes.size(); ++axis) {
      if (!form.outline.axes[axis]) form.outline.axes[axis] = symbols.symbol(input, axis);
    }
    const std::vector<Expr> parameters = declare_parameters(scope.builder, form, input.name);
    std::span<const Expr> rest = parameters;
    const Value value = unflatten(form, rest);
    if (value.sequence) require_declared_sizes(scope.builder, *value.sequence, input.name);
    scope.values.emplace(input.name, value);
  }
}

}  // namespace kiln::onnx_frontend
