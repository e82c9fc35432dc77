#include "tools/tune/given_shapes.h"

#include <algorithm>

#include "support/suggest.h"

namespace kiln::tune {
namespace {

using Inputs = std::vector<std::pair<std::string, TensorType>>;

Inputs inputs_of(const LibrarySpec& model) {
  Inputs inputs;
  for (auto param = model.versions.front().code.function.params.begin(); const Port& port : model.inputs) {
    if (port.is_sequence) {
      throw error("cannot tune a model whose input {} is a sequence", quote(port.name))
          .help("start the graph after it, with --inputs");
    }
    param += port.tensor_count();
    inputs.emplace_back(port.name, param[-1].type());
  }
  return inputs;
}

void take_sizes(Run& run, const std::string& name, const TensorType& type, const Ints& shape) {
  const Run earlier = run;
  bool fits = std::ssize(shape) == type.rank();
  for (int axis = 0; fits && axis < type.rank(); ++axis) {
    const Dim& size = type[axis];
    if (size.kind() == Dim::Kind::kSymbol && shape[axis] >= size.lower_bound() && shape[axis] <= size.upper_bound())
      run.sizes.try_emplace(size, shape[axis]);
    fits = run.at(size).is(shape[axis]);
  }
  if (fits) return;
  const TensorType settled{type.dtype, earlier.at(type.shape)};
  throw error("cannot tune at {}, since the input {} is {}{}", fmt::join(shape, "x"), quote(name), type,
              settled.shape == type.shape ? "" : fmt::format(", which another input's shape makes {}", settled))
      .help("give each of its sizes, as the model and any --shape have them");
}

void require_settled(const Run& run, const Inputs& inputs) {
  Names types, flags;
  for (const auto& [name, type] : inputs) {
    if (is_static(run.at(type.shape))) continue;
    Ints guess;
    for (const Dim& size : run.at(type.shape)) guess.push_back(size.value_or(guess.empty() ? 1 : 224));
    types.push_back(fmt::format("{} is {}", quote(name), type));
    flags.push_back(fmt::format("{}={}", name, fmt::join(guess, "x")));
  }
  if (types.empty()) return;
  throw error("tuning needs sizes to time at, but {}", fmt::join(types, ", "))
      .help(fmt::format("fix them, both here and for `kiln compile`, as in --shape {}; or keep them open, and give "
                        "the ones that matter, as in --at {}",
                        fmt::join(flags, " --shape "), fmt::join(flags, " --at ")));
}

}  // namespace

Dim Run::at(const Dim& size) const {
  return size.substitute(
      [&](const Dim& symbol) { return sizes.contains(symbol) ? std::optional<Dim>(sizes.at(symbol)) : std::nullopt; });
}

Shape Run::at(Shape shape) const {
  for (Dim& size : shape) size = at(size);
  return shape;
}

std::vector<Run> runs_of(const LibrarySpec& model, const GivenShapes& shapes) {
  const Inputs inputs = inputs_of(model);
  size_t count = 1;
  for (const auto& [name, own] : shapes) count = std::max(count, own.size());
  std::vector<Run> runs(count);
  for (const auto& [name, own] : shapes) {
    const auto input = std::ranges::find(inputs, name, &Inputs::value_type::first);
    if (input == inputs.end()) {
      std::vector<std::string_view> names;
      for (const auto& known : inputs) names.push_back(known.first);
      throw error("--at names {}, but the model has no such input", quote(name)).help(suggest(name, names));
    }
    if (own.size() != 1 && own.size() != count) {
      throw error("--at gives the input {} {} shapes, and another {}", quote(name), own.size(), count)
          .help("give each input one shape, or as many as the others have");
    }
    for (size_t run = 0; run < count; ++run) take_sizes(runs[run], name, input->second, own[run % own.size()]);
  }
  for (Run& run : runs) {
    require_settled(run, inputs);
    for (const auto& [name, type] : inputs) run.input_shapes.push_back(to_ints(run.at(type.shape)));
  }
  return runs;
}

}  // namespace kiln::tune
