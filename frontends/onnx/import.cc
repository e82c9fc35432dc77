#include "frontends/onnx/import.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <unordered_set>

#include "frontends/onnx/graph/cuts.h"
#include "frontends/onnx/graph/importer.h"
#include "frontends/onnx/graph/inputs.h"
#include "frontends/onnx/model_limits.h"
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

bool succeeds(const std::function<void()>& step) try {
  step();
  return true;
} catch (const Error&) {
  return false;
}

Plan plan_between(Importer& importer, const Names& cuts, const Names& outputs) {
  const pb::GraphProto& graph = importer.file.proto().graph();
  Plan plan = importer.planner.plan_part(graph, cuts, outputs);
  if (!plan.free_names.empty()) throw undefined_tensor(plan.free_names.front(), tensor_names(graph));
  return plan;
}

/// Of all the conversions that are given one `types`, the first that gets furthest fills it.
std::vector<Value> convert_graph(Importer& importer, Builder& b, const Plan& plan, const std::vector<Input>& inputs,
                                 const Names& outputs, TensorTypes* types = nullptr) {
  const Frame frame{importer.operators.opsets()};
  Scope scope{b, frame, &importer.file.proto().graph()};
  const auto record_types = [&] {
    if (types == nullptr || scope.values.size() <= types->size()) return;
    for (const auto& [name, value] : scope.values) (*types)[std::string(name)] = to_string(value);
  };
  try {
    define_inputs(scope, inputs);
    importer.define_initializers(scope, plan);
    importer.convert_nodes(scope, plan);
  } catch (const Error&) {
    record_types();
    throw;
  }
  record_types();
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
  Decisions usual;
  Importer importer(file, lenient, usual);
  const Plan plan = plan_between(importer, {}, {name});
  check_operators(plan, importer.operators, importer.planner);
  std::vector<Input> inputs = model_inputs(file.proto().graph(), plan, false, {});
  fix_shapes(inputs, shapes_of(inputs, options.shapes));
  Builder b(options.evaluator);

  Input input{name, form_of(convert_graph(importer, b, plan, with_names_resolved(inputs), {name}).front())};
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

/// The part of a model that is to be compiled.
struct Part {
  const ModelFile& file;
  const ImportOptions& options;
  Plan plan;
  Names outputs;
  /// See `usually`. `import_cases` passes on the first and gathers the second.
  bool is_general = false, has_assumed = false;

  [[nodiscard]] Module import(const std::vector<Input>& inputs, Decisions& decisions, TensorTypes* types) const {
    Importer importer(file, options, decisions);
    Builder b(options.evaluator);
    const std::vector<Value> values = convert_graph(importer, b, plan, inputs, outputs, types);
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

  [[nodiscard]] std::vector<Module> import_cases(const std::vector<Input>& inputs, size_t limit,
                                                 TensorTypes* types = nullptr) {
    const auto import_case = [&](Decisions& decisions) {
      decisions.is_general = is_general;
      try {
        Module module = import(inputs, decisions, types);
        has_assumed |= decisions.has_assumed;
        return module;
      } catch (const Error&) {
        has_assumed |= decisions.has_assumed;  // The graph may be valid only where the assumption is not.
        throw;
      }
    };
    return import_each_case(import_case, limit);
  }
};

bool has_declared_ranks(const pb::GraphProto& graph, const Module& module) {
  size_t end = 0;
  return std::ranges::all_of(module.outputs, [&](const Port& port) {
    end += port.tensor_count();
    const pb::TypeProto* type = find_declared_type(graph, port.name);
    return type == nullptr || !type->tensor_type().has_shape() ||
           type->tensor_type().shape().dim_size() == module.main.results[end - 1].rank();
  });
}

/// The inputs with each choice of missing ranks for which the graph imports. Those that give the outputs their declared
/// ranks are the only ones meant, if there are any.
std::vector<std::vector<Input>> fitting_ranks(Part& part, const std::vector<Input>& inputs) {
  if (std::ranges::none_of(inputs, &Input::lacks_rank)) return {inputs};
  std::vector<std::vector<Input>> as_declared, others;
  for (std::vector<Input>& way : with_each_rank(inputs)) {
    try {
      const bool is_meant = has_declared_ranks(part.file.proto().graph(), part.import_cases(way, 1).front());
      (is_meant ? as_declared : others).push_back(std::move(way));
    } catch (const Error&) {
      continue;
    }
  }
  if (as_declared.empty() && others.empty()) return {inputs};  // To be refused by name.
  return as_declared.empty() ? others : as_declared;
}

/// Axes of one name are equal in the first cases, whose kernels need not ask whether they broadcast. The later ones
/// assume neither that nor what `usually` holds.
std::vector<Module> import_signatures(Part& part, const std::vector<Input>& inputs, size_t limit) {
  std::vector<Module> modules;
  std::optional<Error> failure;
  const auto add_cases = [&](const std::vector<Input>& signature) {
    try {
      for (const std::vector<Input>& ranked : fitting_ranks(part, signature)) {
        if (modules.size() < limit)
          std::ranges::move(part.import_cases(ranked, limit - modules.size(), part.options.types),
                            std::back_inserter(modules));
      }
    } catch (const Error& fault) {
      if (!failure) failure = fault;
    }
  };
  const std::vector<Input> shared = with_names_resolved(inputs);
  add_cases(shared);
  const std::vector<Input> unshared = with_names_unshared(modules.empty() ? inputs : shared);
  part.is_general = true;
  if ((unshared != shared || part.has_assumed) && modules.size() < limit) add_cases(unshared);
  if (modules.empty() && failure) throw std::move(*failure);
  return modules;
}

std::vector<Input> inputs_of(const Part& part, const Names& cuts) {
  const ImportOptions& options = part.options;
  const pb::GraphProto& graph = part.file.proto().graph();
  const bool is_whole = options.inputs.empty() && options.outputs.empty();
  std::vector<Input> inputs;
  for (const std::string_view name : cuts) inputs.push_back(cut_input(part.file, options, std::string(name)));
  std::ranges::move(model_inputs(graph, part.plan, is_whole, cuts), std::back_inserter(inputs));
  // A shape may be given for an input that a cut has dropped.
  std::map<std::string, Ints> shapes = options.shapes;
  for (const auto& input : graph.input()) {
    if (!is_whole && std::ranges::count(inputs, input.name(), &Input::name) == 0) shapes.erase(input.name());
  }
  fix_shapes(inputs, shapes);
  return inputs;
}

/// With a `limit` of 0, gives one module that has only the inputs.
std::vector<Module> import_graph(const ModelFile& file, const ImportOptions& options, size_t limit) {
  const pb::GraphProto& graph = file.proto().graph();
  const Names cuts = checked_cuts(graph, options.inputs, "--inputs");
  const Names outputs = options.outputs.empty() ? without_repeats(output_names(graph))
                                                : checked_cuts(graph, options.outputs, "--outputs");
  if (outputs.empty()) {
    throw error("the model's graph has no outputs").help("export it again, or name some tensors with --outputs");
  }
  Decisions none;
  Importer planning(file, options, none);
  Part part{file, options, plan_between(planning, cuts, outputs), outputs};

  const auto check = [&](const Plan& plan) { check_operators(plan, planning.operators, planning.planner); };
  try {
    check(part.plan);
  } catch (const Error&) {
    if (options.types == nullptr) throw;
    // The nodes before the first that has no converter still have types.
    const auto fails = [&](const pb::NodeProto* node) { return !succeeds([&] { check({.nodes = {node}}); }); };
    part.plan.nodes.erase(std::ranges::find_if(part.plan.nodes, fails), part.plan.nodes.end());
    part.outputs = {};
    if (succeeds([&] { check(part.plan); })) succeeds([&] { import_signatures(part, inputs_of(part, cuts), 1); });
    throw;
  }

  const std::vector<Input> inputs = inputs_of(part, cuts);
  if (limit == 0 && std::ranges::none_of(inputs, &Input::lacks_rank)) {
    part.plan = {};
    part.outputs = {};
  }
  return import_signatures(part, inputs, std::max<size_t>(limit, 1));
}

int count_nodes(const google::protobuf::RepeatedPtrField<pb::NodeProto>& nodes) {
  int count = nodes.size();
  for (const pb::NodeProto& node : nodes) {
    for (const auto& attribute : node.attribute()) count += count_nodes(attribute.g().node());
  }
  return count;
}

std::vector<Module> import_or_suggest_cut(const ModelFile& file, const ImportOptions& options, size_t limit) {
  try {
    return import_graph(file, options, limit);
  } catch (Error& fault) {
    if (!options.outputs.empty()) throw;
    for (const Cut& cut : post_processing_cuts(file) | std::views::reverse) {
      ImportOptions shorter = options;
      shorter.outputs = cut.tensors;
      if (!succeeds([&] { import_graph(file, shorter, 1); })) continue;
      throw std::move(fault).help(
          fmt::format("the model is sound up to {}: stop there with {}", cut.before, outputs_flag(cut.tensors)));
    }
    throw;
  }
}

}  // namespace

std::vector<Module> import_cases(const ModelFile& file, const ImportOptions& options) {
  int nodes = count_nodes(file.proto().graph().node());
  for (const auto& function : file.proto().functions()) nodes += count_nodes(function.node());
  const int affordable = kNodesInAllCases / std::max(nodes, 1);
  return import_or_suggest_cut(file, options, std::clamp(affordable, kMaxCases, kMaxCasesOfSmallModel));
}

Module import_model(const ModelFile& file, const ImportOptions& options) {
  return std::move(import_or_suggest_cut(file, options, 1).front());
}

Module import_inputs(const ModelFile& file, const ImportOptions& options) {
  return std::move(import_or_suggest_cut(file, options, 0).front());
}

}  // namespace kiln::onnx_frontend
