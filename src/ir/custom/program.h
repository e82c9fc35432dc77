#pragma once
// A compute that a user wrote, as plain data. Its text is an attribute of the operators in ir/ops/custom.h, so a
// function that calls one still prints, parses and compares like any other.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "ir/ops/reduce.h"

namespace kiln::custom {

/// One scalar operation of a stage. Its operands are earlier scalars of that stage.
struct ScalarOp {
  enum class Kind : uint8_t {
    kAxis,   ///< The position along axis `number`, counting the stage's axes and then its domain.
    kSize,   ///< `size`, converted to `dtype`.
    kReal,   ///< `real`, rounded to `dtype`.
    kRead,   ///< An element of tensor `number`, counting the inputs and then the stages.
    kIndex,  ///< `function` of two i32 that must not overflow: add, sub, mul, min, max, or div and mod by a size.
    kCall,   ///< The elementwise IR operator `function`.
  };

  Kind kind = Kind::kSize;
  DType dtype = DType::kI32;
  int number = 0;
  Dim size;
  double real = 0;
  std::string function;
  std::vector<int> operands;
};

struct Axis {
  std::string name;
  Dim extent;
};

/// A tensor whose element is the last of `scalars`, combined over `domain` if there is a reducer.
struct Stage {
  std::string name;
  std::vector<Axis> axes;
  std::optional<Reducer> reducer;
  std::vector<Axis> domain;
  std::vector<ScalarOp> scalars;

  [[nodiscard]] TensorType type() const;
  [[nodiscard]] const Axis& axis(int number) const;
  /// How often the scalars are evaluated.
  [[nodiscard]] Dim points() const;
};

struct Program {
  /// Names, for messages. The types are those of a call's operands.
  std::vector<std::string> inputs;
  /// Each reads only inputs and earlier stages.
  std::vector<Stage> stages;
  /// Numbers of stages, none of which is a reduction or is read.
  std::vector<int> outputs;

  [[nodiscard]] const std::string& tensor_name(int number) const;
};

std::string to_string(const Program& program);
Program parse_program(std::string_view text);

/// The type that the elementwise operator `function` gives. Throws Error if there is none for these operands.
DType call_type(const std::string& function, const std::vector<DType>& operands);
/// Throws Error unless `name` can name a stage or a loop. `what` says which.
void check_name(const std::string& name, std::string_view what);
/// Throws Error unless the program is well formed for these inputs. Gives the type of every tensor, by number.
std::vector<TensorType> check_types(const Program& program, std::vector<TensorType> inputs);

/// Its floating-point operations.
Dim flops(const Program& program);

}  // namespace kiln::custom
