#include "ir/custom/program.h"

#include <algorithm>
#include <regex>
#include <set>

#include "ir/custom/scan.h"

namespace kiln::custom {
namespace {

using Kind = ScalarOp::Kind;

bool is_index_operation(const ScalarOp& scalar, const std::vector<ScalarOp>& scalars) {
  const auto is_i32 = [&](int operand) { return scalars[operand].dtype == DType::kI32; };
  if (scalar.dtype != DType::kI32 || scalar.operands.size() != 2 || !std::ranges::all_of(scalar.operands, is_i32))
    return false;
  const std::string& name = scalar.function;
  if (name != "div" && name != "mod") {
    return name == "add" || name == "sub" || name == "mul" || name == "min" || name == "max";
  }
  const ScalarOp& divisor = scalars[scalar.operands[1]];
  return divisor.kind == Kind::kSize && divisor.size.lower_bound() >= 0;
}

bool is_well_typed(const ScalarOp& scalar, const Stage& stage, const std::vector<TensorType>& tensors) {
  std::vector<DType> operands;
  for (const int operand : scalar.operands) operands.push_back(stage.scalars[operand].dtype);
  const auto is_position = [](DType dtype) { return is_integer(dtype) && !is_storage_only(dtype); };
  switch (scalar.kind) {
    case Kind::kAxis:
      return scalar.dtype == DType::kI32 && scalar.number >= 0 &&
             scalar.number < std::ssize(stage.axes) + std::ssize(stage.domain);
    case Kind::kSize:
      return !is_storage_only(scalar.dtype);
    case Kind::kReal:
      return is_float(scalar.dtype) && !is_storage_only(scalar.dtype);
    case Kind::kRead:
      return scalar.number >= 0 && scalar.number < std::ssize(tensors) &&
             tensors[scalar.number].dtype == scalar.dtype && tensors[scalar.number].rank() == std::ssize(operands) &&
             std::ranges::all_of(operands, is_position);
    case Kind::kIndex:
      return is_index_operation(scalar, stage.scalars);
    case Kind::kCall:
      if (is_previous(scalar)) return operands.size() == 1 && stage.scalars[scalar.operands[0]].kind == Kind::kAxis;
      if (scalar.function == "rank_greatest" || scalar.function == "rank_least") {
        return scalar.dtype == DType::kI64 && operands.size() == 2 && operands[1] == DType::kI32 &&
               operands[0] != DType::kBool && !is_storage_only(operands[0]) && bit_width(operands[0]) <= 32;
      }
      return scalar.function == "cast" ? operands.size() == 1 : call_type(scalar.function, operands) == scalar.dtype;
  }
  return false;
}

void check_scan(const Stage& stage) {
  for (const ScalarOp& scalar : stage.scalars) {
    if (!is_previous(scalar)) continue;
    if (stage.reducer) {
      throw error("{} is a reduction, and `previous` cannot stand in its term", quote(stage.name))
          .help("reduce first, and combine the result with `previous`");
    }
    if (const int along = stage.scalars[scalar.operands[0]].number; along != scan_axis(stage)) {
      throw error("{} scans along both {} and {}", quote(stage.name), quote(stage.axis(*scan_axis(stage)).name),
                  quote(stage.axis(along).name))
          .help("write a compute for each");
    }
    if (scalar.dtype != stage.type().dtype) {
      throw error("the elements of {} are {}, but its `previous` starts from {}", quote(stage.name), stage.type().dtype,
                  scalar.dtype)
          .help("cast the first value to the type of the elements");
    }
  }
}

void check_stage(const Stage& stage, const std::vector<TensorType>& tensors) {
  check_name(stage.name, "a compute");
  std::set<std::string> names;
  for (const auto* axes : {&stage.axes, &stage.domain}) {
    for (const Axis& axis : *axes) {
      check_name(axis.name, "an axis");
      if (names.insert(axis.name).second) continue;
      throw error("{} has two axes named {}", quote(stage.name), quote(axis.name)).help("rename one of them");
    }
  }
  if (stage.scalars.empty() || stage.reducer.has_value() == stage.domain.empty() || stage.reducer == Reducer::kMean ||
      (stage.reducer && is_storage_only(stage.scalars.back().dtype))) {
    throw error("the stage {} is malformed", quote(stage.name));
  }
  for (int k = 0; k < std::ssize(stage.scalars); ++k) {
    const ScalarOp& scalar = stage.scalars[k];
    const auto is_earlier = [k](int operand) { return operand >= 0 && operand < k; };
    if (!std::ranges::all_of(scalar.operands, is_earlier) || !is_well_typed(scalar, stage, tensors)) {
      throw error("term {} of the stage {} is malformed", k, quote(stage.name));
    }
  }
  check_scan(stage);
}

void check_outputs(const Program& program) {
  std::set<int> taken;
  for (const Stage& stage : program.stages) {
    for (const ScalarOp& scalar : stage.scalars) {
      if (scalar.kind == Kind::kRead) taken.insert(scalar.number - static_cast<int>(program.inputs.size()));
    }
  }
  if (program.outputs.empty()) throw error("a compute needs an output");
  for (const int output : program.outputs) {
    if (output < 0 || output >= std::ssize(program.stages) || program.stages[output].reducer ||
        scan_axis(program.stages[output]) || !taken.insert(output).second) {
      throw error("stage {} cannot be an output", output);
    }
  }
}

}  // namespace

TensorType Stage::type() const {
  TensorType result{scalars.back().dtype, {}};
  for (const Axis& each : axes) result.shape.push_back(each.extent);
  return result;
}

const Axis& Stage::axis(int number) const {
  return number < std::ssize(axes) ? axes.at(number) : domain.at(number - axes.size());
}

Dim Stage::points() const {
  Dim count = volume(type().shape);
  for (const Axis& step : domain) count = count * step.extent;
  return count;
}

const std::string& Program::tensor_name(int number) const {
  return number < std::ssize(inputs) ? inputs.at(number) : stages.at(number - inputs.size()).name;
}

DType call_type(const std::string& function, const std::vector<DType>& operands) {
  const Op* op = Op::find(function);
  if (op == nullptr || op->fusion_class != Fusion::kElementwise || op->parse_attrs) {
    std::set<std::string> known;
    for (const Op* each : dmlc::Registry<Op>::List()) {
      if (each->fusion_class == Fusion::kElementwise && !each->parse_attrs) known.insert(each->name);
    }
    throw error("there is no elementwise function {}", quote(function))
        .help(fmt::format("choose from {}", fmt::join(known, ", ")));
  }
  std::vector<Expr> scalars;
  scalars.reserve(operands.size());
  for (const DType dtype : operands) scalars.push_back(Expr::variable({dtype, {}}));
  return Builder().call(function, std::move(scalars)).dtype();
}

void check_name(const std::string& name, std::string_view what) {
  constexpr size_t kLongest = 100;
  static const std::regex identifier("[A-Za-z][A-Za-z0-9_]*");
  // A kernel's temporaries and arguments.
  static const std::regex reserved("(t|input_|size_)[0-9]+");
  if (name.size() > kLongest || !std::regex_match(name, identifier)) {
    throw error("{} cannot be the name of {}", quote(name), what)
        .help(fmt::format("use up to {} letters, digits and underscores, and start with a letter", kLongest));
  }
  if (std::regex_match(name, reserved)) {
    throw error("{} cannot be the name of {}: the compiler keeps t, input_ and size_ with a number for itself",
                quote(name), what)
        .help("choose another name");
  }
}

std::vector<TensorType> check_types(const Program& program, std::vector<TensorType> inputs) {
  if (inputs.size() != program.inputs.size()) {
    throw error("the compute takes {} inputs, and is given {}", program.inputs.size(), inputs.size());
  }
  std::vector<TensorType> tensors = std::move(inputs);
  for (const Stage& stage : program.stages) {
    check_stage(stage, tensors);
    tensors.push_back(stage.type());
  }
  check_outputs(program);
  return tensors;
}

Dim flops(const Program& program) {
  Dim total = 0;
  for (const Stage& stage : program.stages) {
    const auto is_arithmetic = [](const ScalarOp& scalar) {
      return scalar.kind == Kind::kCall && is_float(scalar.dtype) && scalar.function != "where" &&
             scalar.function != "cast" && !is_previous(scalar);
    };
    const int64_t combining = stage.reducer && is_float(stage.type().dtype) ? 1 : 0;
    total = total + stage.points() * (std::ranges::count_if(stage.scalars, is_arithmetic) + combining);
  }
  return total;
}

}  // namespace kiln::custom
