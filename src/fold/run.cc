#include "fold/run.h"

#include "fold/interpreter.h"
#include "fold/jit.h"
#include "topi/long_sums.h"

namespace kiln {

std::optional<std::vector<Bytes>> run_pipeline(const Pipeline& pipeline, const std::vector<Expr>& inputs,
                                               double most_cost) {
  // Compiling takes about as long as interpreting this much.
  constexpr double kMostInterpreted = 2e8;
  try {
    Interpreter interpreter(pipeline, inputs);
    if (interpreter.cost() <= kMostInterpreted && !has_long_sums(pipeline)) return interpreter.run();
    if (interpreter.cost() > most_cost) return std::nullopt;
  } catch (const LaneProgram::Unsupported&) {  // NOLINT(bugprone-empty-catch): Halide knows every expression.
  }
  return compile_and_run(pipeline, inputs);
}

}  // namespace kiln
