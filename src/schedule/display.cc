#include "schedule/display.h"

#include <algorithm>
#include <sstream>

#include "schedule/check.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;
using Kind = Step::Kind;

/// Reads of stages as `name[outermost, ...]`, and none of the hints that only Halide needs.
class FormulaPrinter : public hi::IRPrinter {
 public:
  using IRPrinter::IRPrinter;

 private:
  using IRPrinter::visit;
  void visit(const hi::Call* call) override {
    if (call->is_intrinsic({hi::Call::unsafe_promise_clamped, hi::Call::likely})) return print(call->args[0]);
    if (call->call_type != hi::Call::Halide && call->call_type != hi::Call::Image) return IRPrinter::visit(call);
    stream << call->name << '[';
    print_list({call->args.rbegin(), call->args.rend()});
    stream << ']';
  }
  void visit(const hi::FloatImm* number) override { stream << fmt::format("{:#g}", number->value); }
};

/// Gives shared subexpressions short names that are the same in every process.
class Renamer : public hi::IRMutator {
  using IRMutator::visit;
  Value visit(const hi::Let* let) override {
    const std::string name = fmt::format("t{}", count_++);
    const Value value = mutate(let->value);
    return hi::Let::make(name, value,
                         mutate(hi::substitute(let->name, hi::Variable::make(value.type(), "." + name), let->body)));
  }
  Value visit(const hi::Variable* variable) override {
    return variable->name.starts_with('.') ? hi::Variable::make(variable->type, variable->name.substr(1)) : variable;
  }

  int count_ = 0;
};

/// Leaves the arithmetic on elements as it was written.
class IndexSimplifier : public hi::IRMutator {
 public:
  using IRMutator::mutate;
  Value mutate(const Value& value) override {
    const Value inner = IRMutator::mutate(value);
    return inner.type() == Halide::Int(32) && inner.node_type() != hi::IRNodeType::Let ? hi::simplify(inner) : inner;
  }
};

std::string formula(const Value& value) {
  std::ostringstream text;
  FormulaPrinter(text).print_no_parens(Renamer().mutate(IndexSimplifier().mutate(value)));
  return text.str();
}

std::string axes_text(const Axes& axes) {
  Names parts;
  for (const Axis& axis : axes) parts.push_back(fmt::format("{} < {}", axis.name, axis.extent));
  return fmt::to_string(fmt::join(parts, ", "));
}

std::string extent_text(const Extent& extent) {
  if (extent.exact) return to_string(*extent.exact);
  return extent.is_bounded() ? std::to_string(extent.most) : "as many as are read";
}

std::string_view keyword_of(const LoopNest::Loop& loop) {
  if (loop.is(Kind::kVectorizeReduction)) return "reduced across lanes";
  if (loop.is(Kind::kBind)) return loop.marked->names[1];
  return loop.is(Kind::kVectorize)  ? "vectorized"
         : loop.is(Kind::kUnroll)   ? "unrolled"
         : loop.is(Kind::kParallel) ? "parallel"
                                    : "for";
}

class NestPrinter {
 public:
  NestPrinter(Pipeline& pipeline, std::vector<Step> steps)
      : pipeline_(pipeline), steps_(std::move(steps)), nests_(check_steps(pipeline, steps_)) {}

  std::string run() {
    for (const StageDefinition& stage : pipeline_.stages()) {
      if (find_placement(stage.name, steps_) == nullptr) print_stage(stage, 0);
    }
    return text_;
  }

 private:
  void print_line(size_t depth, const std::string& line) { text_ += std::string(2 * depth, ' ') + line + "\n"; }

  void print_stage(const StageDefinition& stage, size_t depth) {
    if (nests_.contains({&stage, true})) print_loops(stage, true, depth);
    print_loops(stage, false, depth);
  }

  void print_loops(const StageDefinition& stage, bool initial, size_t depth) {
    for (const LoopNest::Loop& loop : nests_.at({&stage, initial}).loops()) {
      for (const Step& step : steps_) {
        if (step.kind != Kind::kTensorize || step.stage != stage.name || step.initial != initial ||
            step.names[0] != loop.name)
          continue;
        print_line(depth++, step.names[1] + ", in place of");
      }
      // A loop that runs once is no loop in the code.
      if (loop.extent.most != 1)
        print_line(depth++, fmt::format("{} {} < {}", keyword_of(loop), loop.name, extent_text(loop.extent)));
      for (const StageDefinition& inner : pipeline_.stages()) {
        const Step* step = find_placement(inner.name, steps_);
        if (initial || step == nullptr || step->kind == Kind::kInline) continue;
        if (step->names[0] == stage.name && step->names[1] == loop.name) print_stage(inner, depth);
      }
    }
    print_line(depth, fmt::format("{}{}[...] = ...", stage.name, initial ? ".initial" : ""));
  }

  Pipeline& pipeline_;
  std::vector<Step> steps_;
  LoopNests nests_;
  std::string text_;
};

}  // namespace

std::string compute_text(Pipeline& pipeline) {
  std::string text;
  for (const BufferDefinition& input : pipeline.inputs()) {
    text += fmt::format("{}: {} with strides [{}]\n", input.name, input.type, fmt::join(input.strides, ", "));
  }
  for (const auto& [size, scalar] : pipeline.scalars()) text += fmt::format("{} = {}\n", scalar.name(), size);
  for (const StageDefinition& stage : pipeline.stages()) {
    if (stage.initial.defined()) {
      text += fmt::format("{}[{}]\n  = {}\n", stage.name, axes_text(stage.axes), formula(stage.initial));
    } else {
      text += fmt::format("{}: {}\n", stage.name,
                          std::ranges::find(pipeline.outputs(), stage.name, &BufferDefinition::stage)->type);
    }
    if (!stage.update) continue;
    text += fmt::format("  for {}\n", axes_text(stage.domain));
    if (stage.update->condition.defined()) text += fmt::format("    if {}\n", formula(stage.update->condition));
    Names at;
    for (const Value& index : stage.update->at) at.push_back(formula(index));
    text += fmt::format("    {}[{}]\n      = {}\n", stage.name, fmt::join(at, ", "), formula(stage.update->value));
  }
  return text;
}

std::string loop_nest_text(Pipeline& pipeline, std::vector<Step> steps) {
  return NestPrinter(pipeline, std::move(steps)).run();
}

}  // namespace kiln
