#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "fold/lane_program.h"
#include "ir/expr.h"
#include "schedule/pipeline.h"

namespace kiln {

/// Runs the stages of a pipeline of static shape without compiling it.
class Interpreter {
 public:
  /// `inputs` are the constants behind the pipeline's dense inputs. Throws LaneProgram::Unsupported.
  Interpreter(const Pipeline& pipeline, const std::vector<Expr>& inputs);
  Interpreter(const Interpreter&) = delete;
  Interpreter& operator=(const Interpreter&) = delete;
  ~Interpreter();

  /// Roughly how many nanoseconds `run` takes.
  [[nodiscard]] double cost() const;
  /// The pipeline's outputs, dense.
  std::vector<Bytes> run();

 private:
  struct Sweep;
  struct Stage;

  /// Translates a stage when it is first read, which puts `stages_` in an order in which they can run.
  const Storage& resolve(const std::string& name);

  const Pipeline& pipeline_;
  std::map<std::string, Storage> storage_;
  std::vector<std::unique_ptr<Stage>> stages_;
};

}  // namespace kiln
