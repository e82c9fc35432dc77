#include "schedule/pipeline.h"

#include <algorithm>
#include <cctype>
#include <sstream>
#include <unordered_map>

#include "schedule/expression.h"

namespace kiln {
namespace {

namespace hi = Halide::Internal;

Indices innermost_first(Indices at) {
  std::reverse(at.begin(), at.end());
  return at;
}

Indices variables_of(const Axes& axes) {
  Indices at;
  for (const Axis& axis : axes) at.push_back(Halide::Var(axis.name));
  return at;
}

TensorType type_of(DType dtype, const Axes& axes) {
  TensorType type{dtype, {}};
  for (const Axis& axis : axes) type.shape.push_back(axis.extent);
  return type;
}

bool is_affine(const Value& index) {
  if (index.as<hi::Variable>() != nullptr || hi::is_const(index)) return true;
  if (const auto* add = index.as<hi::Add>()) return is_affine(add->a) && is_affine(add->b);
  if (const auto* mul = index.as<hi::Mul>()) return hi::is_const(mul->b) && is_affine(mul->a);
  return false;
}

/// Shared subexpressions become lets at once, because most of Halide walks an expression as a tree.
Value shared(const Value& value) { return hi::common_subexpression_elimination(value); }

void define_initial(StageDefinition& stage, const Value& value) {
  ensure(value.type() == halide_type(stage.dtype), "stage " + stage.name + " has a value of another type");
  stage.initial = shared(value);
  stage.func(innermost_first(variables_of(stage.axes))) = stage.initial;
}

void define_update(StageDefinition& stage, Write write) {
  ensure(write.value.type() == halide_type(stage.dtype), "stage " + stage.name + " has an update of another type");
  write.value = shared(write.value);
  for (Value& index : write.at) index = Halide::cast<int32_t>(index);
  hi::ReductionDomain domain;
  if (!stage.domain_variables.empty()) domain = stage.domain_variables.front().domain();
  if (write.condition.defined()) domain.where(write.condition);
  stage.func.function().define_update(innermost_first(write.at), {write.value}, domain);
  stage.update = std::move(write);
}

Tensor reader_of(Pipeline& pipeline, const StageDefinition& stage) {
  return {type_of(stage.dtype, stage.axes), [&pipeline, &stage](Indices at) -> Value {
            // Halide's bounds for any other index are too wide, and it would compute the stage outside its shape.
            for (size_t i = 0; i < at.size(); ++i) {
              if (is_affine(at[i])) continue;
              at[i] = Halide::unsafe_promise_clamped(at[i], 0, pipeline.index(stage.axes[i].extent) - 1);
            }
            return stage.func(innermost_first(at));
          }};
}

/// Renumbers the temporaries ("t123"), whose names come from a counter that the whole process shares.
std::string with_stable_temporaries(const std::string& text) {
  const auto is_word = [](char letter) { return std::isalnum(static_cast<unsigned char>(letter)) || letter == '_'; };
  std::unordered_map<std::string, size_t> numbers;
  std::string stable;
  for (auto from = text.begin(); from != text.end();) {
    const auto to = is_word(*from) ? std::find_if_not(from, text.end(), is_word) : from + 1;
    const std::string word(from, to);
    const bool temporary = word.size() > 1 && word[0] == 't' && word.find_first_not_of("0123456789", 1) == word.npos;
    stable += temporary ? fmt::format("%{}", numbers.try_emplace(word, numbers.size()).first->second) : word;
    from = to;
  }
  return stable;
}

/// Halide's own printer rounds floats, and leaves out the types of variables and calls.
class ExactPrinter : public hi::IRPrinter {
 public:
  using IRPrinter::IRPrinter;

 private:
  using IRPrinter::visit;
  void visit(const hi::FloatImm* number) override {
    stream << fmt::format("{}f{}", number->value, number->type.bits());
  }
};

}  // namespace

Halide::Type halide_type(DType dtype) {
  const int bits = 8 * byte_size(dtype);
  if (dtype == DType::kBool) return Halide::Bool();
  if (is_storage_only(dtype) || is_unsigned_integer(dtype)) return Halide::UInt(bits);
  return is_float(dtype) ? Halide::Float(bits) : Halide::Int(bits);
}

struct Tensor::State {
  TensorType type;
  Body body;
  Indices last_at;
  Value last_value;
};

Tensor::Tensor(TensorType type, Body body) : state_(std::make_shared<State>(std::move(type), std::move(body))) {}

const TensorType& Tensor::type() const { return state_->type; }

Value Tensor::operator()(const Indices& at) const {
  ensure(static_cast<int>(at.size()) == rank(), "a tensor is read with the wrong number of indices");
  // Readers of one element share one expression, or a chain of diamonds would double at every link.
  const auto same = [](const Value& a, const Value& b) { return a.same_as(b) || (hi::is_const(a) && hi::equal(a, b)); };
  if (state_->last_value.defined() && std::ranges::equal(at, state_->last_at, same)) return state_->last_value;
  Indices narrow;
  for (const Value& index : at) narrow.push_back(Halide::cast<int32_t>(index));
  Value value = state_->body(narrow);
  state_->last_at = at;
  return state_->last_value = value;
}

Axes numbered_axes(const std::string& prefix, const Shape& shape) {
  Axes axes;
  for (const Dim& extent : shape) axes.push_back({prefix + std::to_string(axes.size()), extent});
  return axes;
}

Value Pipeline::integer(const Dim& dim) {
  if (dim.is_static()) return Value(dim.value());
  auto known = std::ranges::find(scalars_, dim, &std::pair<Dim, Halide::Parameter>::first);
  if (known == scalars_.end()) {
    const Halide::Parameter scalar(Halide::Int(64), false, 0, fmt::format("size_{}", scalars_.size()));
    known = scalars_.emplace(known, dim, scalar);
  }
  return hi::Variable::make(Halide::Int(64), known->second.name(), known->second);
}

Value Pipeline::index(const Dim& dim) {
  if (!dim.is_static()) return Halide::cast<int32_t>(integer(dim));
  return static_cast<int32_t>(std::clamp(dim.value(), -Dim::kMaxExtent, Dim::kMaxExtent));
}

Value Pipeline::flat_index(const Indices& at, const TensorType& type, const Shape& strides) {
  Value flat = 0;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type[axis].is(1) || strides[axis].is(0)) continue;
    const Value term = strides[axis].is(1) ? at[axis] : at[axis] * index(strides[axis]);
    flat = hi::is_const_zero(flat) ? term : flat + term;
  }
  return flat;
}

Tensor Pipeline::add_input(BufferDefinition input) {
  input.parameter = Halide::Parameter(halide_type(input.type.dtype), true, 1, input.name);
  inputs_.push_back(input);
  const bool empty = std::ranges::any_of(input.type.shape, [](const Dim& size) { return size.is(0); });
  return {input.type, [=, this](const Indices& at) {
            return empty ? hi::make_zero(input.parameter.type())
                         : hi::Call::make(input.parameter, {flat_index(at, input.type, input.strides)});
          }};
}

Tensor Pipeline::input(const TensorType& type, const Shape& strides, bool is_constant) {
  return add_input(
      {.name = fmt::format("input_{}", inputs_.size()), .type = type, .strides = strides, .is_constant = is_constant});
}

Tensor Pipeline::derived_input(const std::string& name, DType dtype, const Axes& axes, const Value& element) {
  const TensorType type = type_of(dtype, axes);
  return add_input(
      {.name = name, .type = type, .strides = dense_strides(type.shape), .element = element, .axes = axes});
}

void Pipeline::remove_input(const std::string& name) {
  std::erase_if(inputs_, [&](const BufferDefinition& input) { return input.name == name; });
}

const StageDefinition* Pipeline::find_stage(const std::string& name) const {
  const auto found = std::ranges::find(stages_, name, &StageDefinition::name);
  return found == stages_.end() ? nullptr : &*found;
}

StageDefinition& Pipeline::declare(const std::string& name, DType dtype, const Axes& axes) {
  std::string unique = name;
  for (int suffix = 2; find_stage(unique) != nullptr; ++suffix) unique = fmt::format("{}_{}", name, suffix);
  // Every scalar is named here, so that the list is complete before a schedule asks for an extent.
  for (const Axis& axis : axes) index(axis.extent);
  return stages_.emplace_back(
      StageDefinition{.name = unique, .dtype = dtype, .axes = axes, .func = Halide::Func(hi::Function(unique))});
}

Indices Pipeline::open_domain(StageDefinition& stage, const Axes& domain) {
  stage.domain = domain;
  if (domain.empty()) return {};
  std::vector<hi::ReductionVariable> variables;
  for (auto axis = domain.rbegin(); axis != domain.rend(); ++axis) {
    variables.push_back({axis->name, 0, index(axis->extent)});
  }
  const hi::ReductionDomain whole(variables);
  for (auto i = static_cast<int>(domain.size()); i-- > 0;) stage.domain_variables.emplace_back(whole, i);
  return {stage.domain_variables.begin(), stage.domain_variables.end()};
}

Tensor Pipeline::map(const std::string& name, DType dtype, const Axes& axes, const Tensor::Body& body) {
  const Value value = body(variables_of(axes));
  StageDefinition& stage = declare(name, dtype, axes);
  define_initial(stage, value);
  return reader_of(*this, stage);
}

Tensor Pipeline::reduce(const std::string& name, DType dtype, const Axes& axes, const Axes& domain,
                        const Value& initial, const Step& step, const Condition& taken) {
  StageDefinition& stage = declare(name, dtype, axes);
  stage.kind = StageDefinition::Kind::kReduce;
  define_initial(stage, Halide::cast(halide_type(dtype), initial));
  const Indices at = variables_of(axes);
  const Indices point = open_domain(stage, domain);
  define_update(stage, {at, step(stage.func(innermost_first(at)), at, point), taken ? taken(at, point) : Value()});
  return reader_of(*this, stage);
}

Tensor Pipeline::scatter(const std::string& name, const Tensor& initial, const Axes& domain, const Scatter& write) {
  const Axes axes = numbered_axes("at", initial.shape());
  const Value start = initial(variables_of(axes));
  StageDefinition& stage = declare(name, initial.dtype(), axes);
  stage.kind = StageDefinition::Kind::kScatter;
  define_initial(stage, start);
  Tensor self = reader_of(*this, stage);
  // A condition needs a domain to belong to.
  Indices step = open_domain(stage, domain.empty() ? Axes{{"once", 1}} : domain);
  step.resize(domain.size());
  define_update(stage, write(self, step));
  return self;
}

void Pipeline::output(const std::string& name, const Tensor& tensor, const Shape& strides, const Axes& axes) {
  map(name, tensor.dtype(), axes, tensor);
  const std::string& unique = stages_.back().name;
  lay_out_output(outputs_.emplace_back(
      BufferDefinition{.name = unique, .type = tensor.type(), .strides = strides, .stage = unique}));
}

void Pipeline::lay_out_output(const BufferDefinition& output) {
  const Halide::Func func = find_stage(output.stage)->func;
  if (func.has_update_definition()) {
    // No point of a tiled output reads or contradicts another, so the loops may run in any order.
    for (hi::Dim& loop : func.function().update(0).schedule().dims()) {
      if (loop.dim_type == hi::DimType::ImpureRVar) loop.dim_type = hi::DimType::PureRVar;
    }
    return;
  }
  Halide::OutputImageParam buffer = func.output_buffer();
  for (int axis = 0, rank = output.type.rank(); axis < rank; ++axis)
    buffer.dim(rank - 1 - axis).set_bounds(0, index(output.type[axis])).set_stride(index(output.strides[axis]));
}

void Pipeline::tiled_output(const std::string& name, const TensorType& type, const Shape& strides, const Axes& domain,
                            const std::function<Write(const Indices&)>& write) {
  StageDefinition& stage = declare(name, type.dtype, {{"element", Dim::kMaxExtent}});
  stage.kind = StageDefinition::Kind::kScatter;
  stage.func(Halide::Var("element")) = Halide::undef(halide_type(type.dtype));
  Write point = write(open_domain(stage, domain));
  point.at = {flat_index(point.at, type, strides)};
  define_update(stage, std::move(point));
  lay_out_output(outputs_.emplace_back(
      BufferDefinition{.name = stage.name, .type = type, .strides = strides, .stage = stage.name}));
}

void Pipeline::redefine(const std::vector<StageDefinition>& stages) {
  stages_.clear();
  for (const StageDefinition& given : stages) {
    StageDefinition& stage = declare(given.name, given.dtype, given.axes);
    stage.kind = given.kind;
    Substitution variables;
    for (const Axis& axis : given.axes) variables[axis.name] = Halide::Var(axis.name);
    const Indices point = open_domain(stage, given.domain);
    for (size_t i = 0; i < point.size(); ++i) variables[given.domain[i].name] = point[i];
    const auto bound = [&](const Value& value) {
      return with_stage_reads(substituted(value, variables), [&](const std::string& name, const Indices& at) -> Value {
        return find_stage(name)->func(innermost_first(at));
      });
    };
    if (given.initial.defined()) {
      define_initial(stage, bound(given.initial));
    } else {
      stage.func(innermost_first(variables_of(stage.axes))) = Halide::undef(halide_type(stage.dtype));
    }
    if (!given.update) continue;
    Write write{.value = bound(given.update->value), .condition = bound(given.update->condition)};
    for (const Value& at : given.update->at) write.at.push_back(bound(at));
    define_update(stage, std::move(write));
  }
  for (const BufferDefinition& output : outputs_) lay_out_output(output);
}

std::string Pipeline::text() {
  std::ostringstream out;
  ExactPrinter printer(out);
  const auto print_axes = [&](const Axes& axes) {
    for (const Axis& axis : axes) out << ' ' << axis.name << '<' << index(axis.extent);
  };
  for (const BufferDefinition& buffer : inputs_) out << buffer.name << ": " << buffer.type.dtype << '\n';
  for (const StageDefinition& stage : stages_) {
    out << stage.name << ": " << stage.dtype;
    print_axes(stage.axes);
    if (stage.initial.defined()) {
      out << "\n  = ";
      printer.print(stage.initial);
    }
    if (stage.update) {
      out << "\n  for";
      print_axes(stage.domain);
      if (stage.update->condition.defined()) {
        out << " if ";
        printer.print(stage.update->condition);
      }
      out << "\n  [";
      printer.print_list(stage.update->at);
      out << "] = ";
      printer.print(stage.update->value);
    }
    out << '\n';
  }
  for (const BufferDefinition& buffer : outputs_) {
    out << "output " << buffer.name;
    if (find_stage(buffer.stage)->initial.defined()) print_axes(numbered_axes("stride", buffer.strides));
    out << '\n';
  }
  return with_stable_temporaries(out.str());
}

}  // namespace kiln
