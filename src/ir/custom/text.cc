// A Program as text, here on several lines:
//
//   [A, B]
//   C[i: 4, j: 4] = sum[k: 8] (i32 axis 0, i32 axis 2, f32 read 0(0, 1), ..., f32 call mul(2, 4));
//   C_out[i: 4, j: 4] = (i32 axis 0, i32 axis 1, f32 read 2(0, 1));
//   -> [1]
//
// A scalar's operands are the numbers of earlier scalars.

#include <algorithm>
#include <array>
#include <sstream>

#include "ir/custom/program.h"
#include "ir/text.h"

namespace kiln::custom {
namespace {

using Kind = ScalarOp::Kind;
constexpr std::array<std::string_view, 6> kKindNames = {"axis", "size", "real", "read", "index", "call"};

bool has_operands(Kind kind) { return kind == Kind::kRead || kind == Kind::kIndex || kind == Kind::kCall; }

void write_axes(std::ostream& out, const std::vector<Axis>& axes) {
  out << '[';
  for (const Axis& axis : axes) out << (&axis == axes.data() ? "" : ", ") << axis.name << ": " << axis.extent;
  out << ']';
}

void write_scalar(std::ostream& out, const ScalarOp& scalar) {
  out << scalar.dtype << ' ' << kKindNames.at(static_cast<size_t>(scalar.kind)) << ' ';
  if (scalar.kind == Kind::kSize) {
    out << scalar.size;
  } else if (scalar.kind == Kind::kReal) {
    out << fmt::to_string(scalar.real);
  } else {
    out << (scalar.function.empty() ? std::to_string(scalar.number) : scalar.function);
  }
  if (has_operands(scalar.kind)) out << fmt::format("({})", fmt::join(scalar.operands, ", "));
}

template <typename Enum>
Enum read_word(Scanner& in, const std::string& what) {
  std::istringstream word(in.word());
  Enum value{};
  if (!(word >> value)) in.fail("expected " + what);
  return value;
}

std::vector<Axis> read_axes(Scanner& in) {
  std::vector<Axis> axes;
  in.list("[", "]", [&] {
    std::string name = in.word();
    in.expect(":");
    axes.push_back({std::move(name), read_dim(in)});
  });
  return axes;
}

ScalarOp read_scalar(Scanner& in) {
  ScalarOp scalar{.dtype = read_word<DType>(in, "an element type")};
  const size_t kind = std::ranges::find(kKindNames, in.word()) - kKindNames.begin();
  if (kind == kKindNames.size()) in.fail("expected a kind of term");
  scalar.kind = static_cast<Kind>(kind);
  if (scalar.kind == Kind::kSize) {
    scalar.size = read_dim(in);
  } else if (scalar.kind == Kind::kReal) {
    scalar.real = in.number<double>();
  } else if (scalar.kind == Kind::kAxis || scalar.kind == Kind::kRead) {
    scalar.number = in.number<int>();
  } else {
    scalar.function = in.word();
  }
  if (has_operands(scalar.kind)) in.list("(", ")", [&] { scalar.operands.push_back(in.number<int>()); });
  return scalar;
}

Stage read_stage(Scanner& in) {
  Stage stage{.name = in.word(), .axes = read_axes(in)};
  in.expect("=");
  if (in.peek() != '(') {
    stage.reducer = read_word<Reducer>(in, "a reducer");
    stage.domain = read_axes(in);
  }
  in.list("(", ")", [&] { stage.scalars.push_back(read_scalar(in)); });
  in.expect(";");
  return stage;
}

}  // namespace

std::string to_string(const Program& program) {
  std::vector<std::string> inputs;
  for (const std::string& input : program.inputs) inputs.push_back(quote_if_needed(input));
  std::ostringstream out;
  out << fmt::format("[{}] ", fmt::join(inputs, ", "));
  for (const Stage& stage : program.stages) {
    out << stage.name;
    write_axes(out, stage.axes);
    out << " = ";
    if (stage.reducer) {
      write_axes(out << *stage.reducer, stage.domain);
      out << ' ';
    }
    for (const ScalarOp& scalar : stage.scalars)
      write_scalar(out << (&scalar == stage.scalars.data() ? "(" : ", "), scalar);
    out << "); ";
  }
  out << fmt::format("-> [{}]", fmt::join(program.outputs, ", "));
  return out.str();
}

Program parse_program(std::string_view text) {
  Scanner in(text);
  Program program;
  in.list("[", "]", [&] { program.inputs.push_back(in.name()); });
  while (!in.accept("->")) program.stages.push_back(read_stage(in));
  in.list("[", "]", [&] { program.outputs.push_back(in.number<int>()); });
  if (!in.at_end()) in.fail("expected the end of the compute");
  return program;
}

}  // namespace kiln::custom
