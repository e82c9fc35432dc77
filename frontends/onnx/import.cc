#include "frontends/onnx/import.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "frontends/onnx/graph/cuts.h"
#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/graph/inputs.h"
#include "frontends/onnx/post_processing.h"

namespace kiln::onnx_frontend {
namespace {

/// The graph's own inputs: all, or only those that the plan reads. One that has an initializer is a weight.
std::vector<Input> model_inputs(const pb::GraphProto& graph, const Plan& plan, bool keep_unread, const Names& cuts) {
  const Names weights = initializer_names(graph);
  std::unordered_set<std::string_view> skipped(weights.begin(), weights.end());
  skipped.insert(cuts.begin(), cuts.end());
  std::vector<Input> inputs;
  for (const pb::ValueInfoProto& input : graph.input()) {
    if (skipped.contains(input.name()) || !(keep_unread || plan.given_names_read.contains(input.name()))) continue;
    inputs.push_back(Input::declared(input.name(), input.type()));
  }
  return inputs;
}

Plan checked_plan(Importer& importer, const Names& cuts, const Names& outputs) {
  const pb::GraphProto& graph = importer.file.proto().graph();
  Plan plan = importer.planner.plan_part(graph, cuts, outputs);
  if (!plan.free_names.empty()) throw undefined_tensor(plan.free_names.front(), tensor_names(graph));
  check_operators(plan, importer.operators, importer.planner);
  return plan;
}

std::vector<Value> convert_graph(Importer& importer, Builder& b, const Plan& plan, const std::vector<Input>& inputs,
                                 const Names& outputs) {
  const Frame frame{importer.operators.opsets()};
  Scope scope{b, frame, &importer.file.proto().graph()};
  define_inputs(scope, inputs);
  importer.define_initializers(scope, plan);
  importer.convert_nodes(scope, plan);
  std::vector<Value> values;
  for (const std::string_view name : outputs) values.push_back(scope.values.at(name));
  return values;
}

/// The shapes that are given for the inputs of the whole model.
std::map<std::string, Ints> shapes_of(const std::vector<Input>& inputs, std::map<std::string, Ints> shapes) {
  std::erase_if(shapes, [&](const auto& entry) { return std::ranges::count(inputs, entry.first, &Input::name) == 0; });
  return shapes;
}

/// Finds the type of an inner tensor by importing what computes it, because value_info is often absent or stale.
Input inferred_input(const ModelFile& file, const ImportOptions& options, const std::string& name) {
  const ImportOptions lenient{.evaluator = options.evaluator};
  Importer importer(file, lenient);
  const Plan plan = checked_plan(importer, {}, {name});
  std::vector<Input> inputs = model_inputs(file.proto().graph(), plan, false, {});
  fix_shapes(inputs, shapes_of(inputs, options.shapes));
  Builder b(options.evaluator);

  Input input{name, form_of(convert_graph(importer, b, plan, inputs, {name}).front())};
  for (std::optional<Dim>& size : input.form.outline.axes) {
    const bool is_named =
        size && size->kind() == Dim::Kind::kSymbol && std::ranges::any_of(inputs, [&](const Input& of) {
          return std::ranges::count(of.size_names, size->name()) > 0;
        });
    input.size_names.push_back(is_named ? size->name() : "");
    if (size && !size->is_static()) size.reset();
  }
  return input;
}

Input cut_input(const ModelFile& file, const ImportOptions& options, const std::string& name) {
  const pb::GraphProto& graph = file.proto().graph();
  const pb::TypeProto* declared = find_declared_type(graph, name);
  if (std::ranges::any_of(graph.input(), [&](const auto& input) { return input.name() == name; })) {
    return Input::declared(name, *declared);
  }
  try {
    return inferred_input(file, options, name);
  } catch (Error& fault) {
    if (declared != nullptr) return Input::declared(name, *declared);
    if (options.shapes.contains(name)) return {name, {.dtype = DType::kF32}};
    throw std::move(fault)
        .note(fmt::format("this is in the part that is cut off, which was read to find the type of {}", quote(name)))
        .help("declare that tensor in value_info, or if it is float32 give its shape with --shape");
  }
}

bool has_declared_rank(const pb::GraphProto& graph, std::string_view name, const Value& value) {
  const pb::TypeProto* type = find_declared_type(graph, name);
  if (type == nullptr || !value.tensor || !type->tensor_type().has_shape()) return true;
  return type->tensor_type().shape().dim_size() == value.tensor.rank();
}

/// Gives the inputs that lack a rank the only one with which the graph imports and its outputs are as declared.
void settle_missing_ranks(const ModelFile& file, const ImportOptions& options, const Plan& plan,
                          std::vector<Input>& inputs, const Names& outputs) {
  constexpr size_t kHighestTried = 6;
  if (std::ranges::none_of(inputs, &Input::lacks_rank)) return;
  std::vector<std::vector<Input>> fitting;
  for (size_t rank = 0; rank <= kHighestTried && fitting.size() < 2; ++rank) {
    std::vector<Input> trial = inputs;
    for (Input& input : trial) {
      if (input.lacks_rank()) input.set_rank(rank);
    }
    Importer importer(file, options);
    Builder b(options.evaluator);
    std::vector<Value> values;
    try {
      values = convert_graph(importer, b, plan, trial, outputs);
    } catch (const Error&) {
      continue;
    }
    const auto as_declared = [&](std::string_view name, const Value& value) {
      return has_declared_rank(file.proto().graph(), name, value);
    };
    if (std::ranges::equal(outputs, values, as_declared)) fitting.push_back(std::move(trial));
  }
  if (fitting.size() == 1) inputs = std::move(fitting.front());
}

Module import_graph(const ModelFile& file, const ImportOptions& options) {
  const pb::GraphProto& graph = file.proto().graph();
  Importer importer(file, options);
  const Names cuts = checked_cuts(graph, options.inputs, "--inputs");
  const Names outputs = options.outputs.empty() ? without_repeats(output_names(graph))
                                                : checked_cuts(graph, options.outputs, "--outputs");
  if (outputs.empty()) {
    throw error("the model's graph has no outputs").help("export it again, or name some tensors with --outputs");
  }
  const Plan plan = checked_plan(importer, cuts, outputs);

  const bool is_whole = options.inputs.empty() && options.outputs.empty();
  std::vector<Input> inputs;
  for (const std::string_view name : cuts) inputs.push_back(cut_input(file, options, std::string(name)));
  std::ranges::move(model_inputs(graph, plan, is_whole, cuts), std::back_inserter(inputs));
  // A shape may be given for an input that a cut has dropped.
  std::map<std::string, Ints> shapes = options.shapes;
  for (const auto& input : graph.input()) {
    if (!is_whole && std::ranges::count(inputs, input.name(), &Input::name) == 0) shapes.erase(input.name());
  }
  fix_shapes(inputs, shapes);
  settle_missing_ranks(file, options, plan, inputs, outputs);

  Builder b(options.evaluator);
  const std::vector<Value> values = convert_graph(importer, b, plan, inputs, outputs);
  Module module;
  for (const Input& input : inputs)
    module.inputs.push_back({input.name, input.form.is_sequence, input.form.is_optional});
  std::vector<Expr> results;
  for (size_t i = 0; i < outputs.size(); ++i) {
    const Form form = form_of(values[i]);
    module.outputs.push_back({std::string(outputs[i]), form.is_sequence, form.is_optional});
    flatten(b, values[i], form, results);
  }
  module.main = b.finish(std::move(results));
  module.remarks = std::move(importer.remarks);
  return module;
}

bool imports_up_to(const ModelFile& file, ImportOptions options, const Cut& cut) {
  options.outputs = cut.tensors;
  try {
    import_graph(file, options);
  } catch (const Error&) {
    return false;
  }
  return true;
}

}  // namespace

Module import_model(const ModelFile& file, const ImportOptions& options) {
  try {
    return import_graph(file, options);
  } catch (Error& fault) {
    if (!options.outputs.empty()) throw;
    for (const Cut& cut : post_processing_cuts(file) | std::views::reverse) {
      if (!imports_up_to(file, options, cut)) continue;
      throw std::move(fault).help(
          fmt::format("the model is sound up to {}: stop there with {}", cut.before, outputs_flag(cut.tensors)));
    }
    throw;
  }
}

}  // namespace kiln::onnx_frontend
