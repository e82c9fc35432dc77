// Makes a recording's calls again, with the sizes that are now known in place of their symbols.
#include <algorithm>
#include <sstream>

#include "api/graph/recording.h"
#include "ir/custom/program.h"
#include "ir/ops/host.h"
#include "ir/rewrite.h"
#include "ir/symbol_values.h"
#include "support/suggest.h"

namespace kiln {
namespace {

std::string tensor_name(const Recording& recording, Recording::Id id) {
  if (id < 0) return fmt::format("constant {}", -1 - id);
  if (id < std::ssize(recording.inputs)) return recording.inputs[id].name;
  for (const auto& [name, output] : recording.outputs) {
    if (output == id) return name;
  }
  return fmt::format("%{}", id);
}

Shape parse_shape(const std::vector<std::string>& sizes) {
  Shape shape;
  for (const std::string& size : sizes) std::istringstream(size) >> shape.emplace_back();
  return shape;
}

class Player {
 public:
  Player(const Recording& recording, const Replay& options)
      : recording_(recording), options_(options), builder_(options.evaluator) {}

  Module run() {
    for (const auto& [name, shape] : options_.shapes) fix_sizes(name, shape);
    Module module;
    for (const Recording::Input& input : recording_.inputs) {
      define(builder_.parameter({input.dtype, shape_now(input)}, input.name));
      module.inputs.push_back({.name = input.name});
    }
    std::vector<Span> spans;
    spans.reserve(recording_.labels.size());
    for (const Recording::Label& label : recording_.labels)
      spans.push_back({std::make_shared<const SourceNode>(label.name, label.op_type)});
    for (const Recording::Call& call : recording_.calls) {
      builder_.set_span(spans.at(call.label));
      try {
        play(call);
      } catch (Error& fault) {
        const std::string& origin = recording_.labels[call.label].origin;
        throw origin.empty() ? std::move(fault) : std::move(fault).note("it comes from " + origin);
      }
    }
    std::vector<Expr> results;
    for (const auto& [name, id] : wanted_outputs()) {
      module.outputs.push_back({.name = name});
      results.push_back(value(id));
    }
    module.main = remove_dead_code(builder_.finish(std::move(results)));
    return module;
  }

 private:
  void fix_sizes(const std::string& name, const Ints& shape) {
    const auto input = std::ranges::find(recording_.inputs, name, &Recording::Input::name);
    if (input == recording_.inputs.end()) {
      std::vector<std::string_view> names;
      names.reserve(recording_.inputs.size());
      for (const Recording::Input& other : recording_.inputs) names.emplace_back(other.name);
      throw error("the model has no input named {}", quote(name)).help(suggest(name, names));
    }
    const Shape declared = parse_shape(input->shape);
    const auto misfit = [&] {
      return error("the input {} is {}, and cannot have the shape [{}]", quote(name),
                   TensorType{input->dtype, declared}, fmt::join(shape, ", "));
    };
    if (declared.size() != shape.size()) throw misfit().help(fmt::format("give {} sizes", declared.size()));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == -1 || declared[axis].is(shape[axis])) continue;
      if (declared[axis].is_static()) throw misfit().help("build or export the model with that axis open");
      const Dim& fixed = symbols_.emplace(declared[axis].name(), shape[axis]).first->second;
      if (!fixed.is(shape[axis])) throw misfit().note(fmt::format("another axis makes {} {}", declared[axis], fixed));
    }
  }

  [[nodiscard]] std::vector<std::pair<std::string, Recording::Id>> wanted_outputs() const {
    if (options_.outputs.empty()) return recording_.outputs;
    std::vector<std::string_view> names;
    names.reserve(recording_.outputs.size());
    for (const auto& output : recording_.outputs) names.emplace_back(output.first);
    std::vector<std::pair<std::string, Recording::Id>> wanted;
    for (const std::string& name : options_.outputs) {
      const auto found = std::ranges::find(names, name);
      if (found == names.end()) throw error("the model has no output named {}", quote(name)).help(suggest(name, names));
      if (std::ranges::count(options_.outputs, name) > 1) throw error("the output {} is named twice", quote(name));
      wanted.push_back(recording_.outputs[found - names.begin()]);
    }
    return wanted;
  }

  [[nodiscard]] const Expr& value(Recording::Id id) const {
    return id < 0 ? recording_.constants.at(-1 - id) : values_.at(id);
  }

  void define(const Expr& tensor) {
    if (options_.types != nullptr)
      (*options_.types)[tensor_name(recording_, std::ssize(values_))] = fmt::format("{}", tensor.type());
    values_.push_back(tensor);
  }

  [[nodiscard]] Shape shape_now(const Recording::Input& input) const {
    const ReadingSymbolsAs reading(symbols_);
    return parse_shape(input.shape);
  }

  /// Symbols are replaced here alone, and once: a new one may have the name of another that the recording holds.
  [[nodiscard]] Attrs attributes_now(const Op& op, AttrFields fields) const {
    if (!op.parse_attrs || fields.empty()) return {};
    const ReadingSymbolsAs reading(symbols_);
    if (const auto compute = fields.find("compute"); compute != fields.end())
      compute->second = to_string(custom::parse_program(compute->second));
    return op.parse_attrs(fields);
  }

  void play(const Recording::Call& call) {
    const Op& op = Op::get(call.op);
    const Attrs attrs = attributes_now(op, call.attrs);
    std::vector<Expr> args;
    args.reserve(call.args.size());
    for (const Recording::Id id : call.args) args.push_back(value(id));

    if (call.op == "guard") {
      const auto& guard = attrs.as<GuardAttrs>();
      builder_.require(guard.condition, guard.message, guard.numbers, guard.help);
    } else if (call.op == "from_dims") {
      const auto& listed = attrs.as<FromDimsAttrs>();
      define(builder_.from_dims(listed.elements, listed.shape, listed.dtype));
    } else if (call.op == "read_dims") {
      const std::vector<Dim> sizes = builder_.to_dims(args.at(0));
      for (size_t i = 0; i < sizes.size(); ++i)
        symbols_.emplace(attrs.as<ReadDimsAttrs>().symbols.at(i).name(), sizes[i]);
    } else {
      const std::vector<Expr> results = builder_.call_multi(call.op, std::move(args), attrs);
      for (size_t i = 0; i < results.size(); ++i) {
        define(results[i]);
        // A size that depends on data has a new symbol each time.
        for (int axis = 0; op.defines_symbols && axis < results[i].rank(); ++axis)
          symbols_.emplace(call.symbols.at(i).at(axis), results[i].dim(axis));
      }
    }
  }

  const Recording& recording_;
  const Replay& options_;
  Builder builder_;
  SymbolValues symbols_;
  std::vector<Expr> values_;
};

}  // namespace

Module replay(const Recording& recording, const Replay& options) { return Player(recording, options).run(); }

GraphSummary summarize(const Recording& recording) {
  GraphSummary summary;
  for (const Recording::Input& input : recording.inputs) summary.inputs.push_back(input.name);
  for (const auto& output : recording.outputs) summary.outputs.push_back(tensor_name(recording, output.second));
  for (const Recording::Label& label : recording.labels)
    summary.nodes.push_back({.name = label.name, .op = label.op_type, .origin = label.origin});

  std::vector<std::optional<size_t>> makers(recording.inputs.size());
  const auto add_once = [](std::vector<std::string>& names, const std::string& name) {
    if (std::ranges::count(names, name) == 0) names.push_back(name);
  };
  const auto publish = [&](Recording::Id id) {
    std::string name = tensor_name(recording, id);
    if (id < 0) summary.weights[name] = to_ints(recording.constants.at(-1 - id).shape());
    if (id >= 0 && makers.at(id)) add_once(summary.nodes[*makers[id]].outputs, name);
    return name;
  };
  for (const Recording::Call& call : recording.calls) {
    for (const Recording::Id id : call.args) {
      if (id < 0 || makers.at(id) != call.label) add_once(summary.nodes[call.label].inputs, publish(id));
    }
    makers.resize(makers.size() + call.symbols.size(), call.label);
  }
  for (const auto& output : recording.outputs) publish(output.second);
  std::erase_if(summary.nodes, [](const NodeSummary& node) { return node.outputs.empty(); });
  return summary;
}

}  // namespace kiln
