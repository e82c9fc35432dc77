#include "frontends/tflite/import.h"

#include <algorithm>
#include <set>

#include "frontends/tflite/importer.h"
#include "support/suggest.h"

namespace kiln::tflite_frontend {
namespace {

constexpr int64_t kOpen = -1;

/// The given shapes, by tensor.
using Shapes = std::map<int64_t, Ints>;

Shapes given_shapes(const Part& part, const ImportOptions& options) {
  // A shape may be given for an input that a cut has dropped.
  std::vector<Endpoint> inputs = part.inputs;
  inputs.insert(inputs.end(), part.graph.inputs.begin(), part.graph.inputs.end());
  Shapes shapes;
  for (const auto& [name, shape] : options.shapes) {
    auto input = std::ranges::find(inputs, name, &Endpoint::name);
    if (input == inputs.end())
      input = std::ranges::find(inputs, find_tensor(part.graph, name).value_or(kAbsent), &Endpoint::tensor);
    if (input == inputs.end()) {
      std::vector<std::string_view> known;
      known.reserve(part.inputs.size());
      for (const Endpoint& other : part.inputs) known.emplace_back(other.name);
      throw error("a shape is given for {}, which is not an input of the model", quote(name))
          .help(suggest(name, known));
    }
    shapes[input->tensor] = shape;
  }
  return shapes;
}

Ints declared_sizes(const Tensor& tensor) {
  const auto* signature = tensor.stored->shape_signature();
  return size_of(signature) == size_of(tensor.stored->shape()) ? integers_of(signature) : tensor.shape();
}

/// As in LiteRT, a given shape may change a size that the file fixes. The operators then say whether it fits.
void define_inputs(Scope& scope, const std::vector<Endpoint>& inputs, const Shapes& shapes) {
  std::set<std::string> symbols;
  for (const Endpoint& input : inputs) {
    const Tensor& tensor = scope.graph.tensors[input.tensor];
    Ints sizes = declared_sizes(tensor);
    if (const auto given = shapes.find(input.tensor); given != shapes.end()) {
      if (given->second.size() != sizes.size() && (!sizes.empty() || tensor.stored->has_rank())) {
        throw error("the shape {} does not fit the input {}: it has rank {}, not {}", given->second, quote(input.name),
                    sizes.size(), given->second.size())
            .note(fmt::format("the model declares {}", sizes))
            .help("give one size for each axis");
      }
      sizes = given->second;
    }
    TensorType type{dtype_of(tensor)};
    for (const int64_t size : sizes) {
      // '#' marks the symbols that the compiler makes, and names reach the C interface as C strings.
      std::string name = fmt::format("{}_dim{}", input.name, type.rank());
      std::ranges::replace_if(name, [](char letter) { return letter == '#' || letter == '\0'; }, '_');
      while (!symbols.insert(name).second) name += '_';
      type.shape.push_back(size == kOpen ? Dim::symbol(name) : Dim(size));
    }
    scope.define(input.tensor, scope.builder.parameter(std::move(type), input.name));
  }
}

/// The file declares an inner tensor's shape for the sizes that it was converted with. So where others are given, the
/// cut's own follow from importing what comes before it.
Shapes with_shapes_of_cuts(const ModelFile& file, const Part& part, const ImportOptions& options, Shapes shapes) {
  const auto is_own = [&](int64_t tensor) {
    return std::ranges::count(part.graph.inputs, tensor, &Endpoint::tensor) > 0;
  };
  if (std::ranges::none_of(shapes, is_own, &Shapes::value_type::first)) return shapes;
  for (const Endpoint& cut : part.inputs) {
    if (is_own(cut.tensor) || shapes.contains(cut.tensor)) continue;
    const Part before = part_between(part.graph, {}, {cut});
    const ImportOptions lenient{.evaluator = options.evaluator};
    Importer importer{file, lenient};
    Builder b(options.evaluator);
    Scope scope(importer, part.graph, b);
    define_inputs(scope, before.inputs, shapes);
    scope.convert(before.operators);
    const Expr value = scope.stored(cut.tensor);
    Ints& sizes = shapes[cut.tensor];
    for (const Dim& size : value.shape()) sizes.push_back(size.value_or(kOpen));
  }
  return shapes;
}

}  // namespace

Module import_model(const ModelFile& file, const ImportOptions& options) {
  const Part part = choose_part(file, options);
  // Otherwise the operators before the first that has no converter are still to get types.
  if (options.types == nullptr) check_operators(part);
  Importer importer{file, options};
  Builder b(options.evaluator);
  Scope scope(importer, part.graph, b);
  const auto record_types = [&] {
    if (options.types == nullptr) return;
    for (const auto& [index, value] : scope.values())
      (*options.types)[part.graph.tensors[index].name] = to_string(value.type());
  };
  try {
    define_inputs(scope, part.inputs, with_shapes_of_cuts(file, part, options, given_shapes(part, options)));
    scope.convert(part.operators);
  } catch (const Error&) {
    record_types();
    check_operators(part);
    throw;
  }
  record_types();

  Module module;
  std::vector<Expr> results;
  for (const Endpoint& input : part.inputs) module.inputs.push_back({input.name});
  for (const Endpoint& output : part.outputs) {
    module.outputs.push_back({output.name});
    results.push_back(scope.stored(output.tensor));
  }
  module.main = b.finish(std::move(results));
  module.remarks = std::move(importer.remarks);
  return module;
}

}  // namespace kiln::tflite_frontend
