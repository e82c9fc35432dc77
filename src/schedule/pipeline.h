#pragma once

#include <Halide.h>

#include <deque>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ir/type.h"

namespace kiln {

/// One element, or one index. An element of a storage-only type is its bits, as an unsigned integer.
using Value = Halide::Expr;
/// int32 indices, outermost axis first.
using Indices = std::vector<Value>;

/// The type of a Value that holds an element of `dtype`.
Halide::Type halide_type(DType dtype);

/// A tensor inside a kernel: a function from indices to an element. Reading one outside its shape reads outside a
/// buffer.
class Tensor {
 public:
  using Body = std::function<Value(const Indices&)>;

  Tensor() = default;
  /// `body` is evaluated wherever the tensor is read, so it must capture by value (or refer to the pipeline).
  Tensor(TensorType type, Body body);

  Value operator()(const Indices& at) const;
  [[nodiscard]] const TensorType& type() const;
  [[nodiscard]] DType dtype() const { return type().dtype; }
  [[nodiscard]] const Shape& shape() const { return type().shape; }
  [[nodiscard]] int rank() const { return type().rank(); }
  [[nodiscard]] const Dim& dim(int64_t axis) const { return type()[axis]; }

 private:
  struct State;
  std::shared_ptr<State> state_;
};

struct Axis {
  std::string name;
  Dim extent;
  /// In the domain of a tiled output: its points may write one element in turn, so they must keep their order.
  bool is_ordered = false;
};
using Axes = std::vector<Axis>;
/// Axes named `prefix`0, `prefix`1 and so on.
Axes numbered_axes(const std::string& prefix, const Shape& shape);

/// What an update does at one point of its domain.
struct Write {
  Indices at;
  Value value;
  /// Undefined for always.
  Value condition = {};
};

/// A tensor that is stored, and whose loops a schedule arranges.
struct StageDefinition {
  enum class Kind : uint8_t {
    kMap,      ///< Only `initial`.
    kReduce,   ///< For each point of `axes`, the update runs over `domain` and writes that point.
    kScatter,  ///< The update runs over `domain` in order, and writes anywhere.
  };

  std::string name;
  Kind kind = Kind::kMap;
  DType dtype = DType::kF32;
  Axes axes;
  Axes domain;
  /// Both are written in Halide variables named as the axes are. `initial` is undefined for a scatter that fills an
  /// output.
  Value initial;
  std::optional<Write> update;
  std::vector<Halide::RVar> domain_variables;
  /// Takes the indices innermost first.
  Halide::Func func;
};

/// A buffer that a kernel reads or writes.
struct BufferDefinition {
  std::string name;
  TensorType type;
  Shape strides;
  /// For an input, a buffer of rank 1 that is indexed through `strides`. Undefined for an output.
  Halide::Parameter parameter;
  /// For an output, the stage that fills it.
  std::string stage;
  /// For an input, whether its elements are known when compiling.
  bool is_constant = false;
  /// For an input that is worked out when compiling: its element, in terms of `axes` and one constant input.
  Value element;
  Axes axes;
};

/// The stages of one kernel, with no decision yet about their loops.
class Pipeline {
 public:
  Pipeline() = default;
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;

  /// A Dim as an int32 for indexing, or as an int64. One that is not static becomes an argument of the kernel.
  Value index(const Dim& dim);
  Value integer(const Dim& dim);

  /// Takes back the arguments after the first `count`, which nothing may use.
  void forget_scalars(size_t count) { scalars_.resize(count); }

  Tensor input(const TensorType& type, const Shape& strides, bool is_constant = false);
  /// Adds a dense input that holds `element`, which reads one constant input and nothing else.
  Tensor derived_input(const std::string& name, DType dtype, const Axes& axes, const Value& element);
  void remove_input(const std::string& name);

  /// Stage names are made unique by a suffix.
  Tensor map(const std::string& name, DType dtype, const Axes& axes, const Tensor::Body& body);
  using Step = std::function<Value(const Value& so_far, const Indices& at, const Indices& step)>;
  /// Steps for which `taken` is false are skipped.
  using Condition = std::function<Value(const Indices& at, const Indices& step)>;
  Tensor reduce(const std::string& name, DType dtype, const Axes& axes, const Axes& domain, const Value& initial,
                const Step& step, const Condition& taken = {});
  /// Starts as `initial`. `write` may read the stage itself through `self`; its indices must be clamped.
  using Scatter = std::function<Write(const Tensor& self, const Indices& step)>;
  Tensor scatter(const std::string& name, const Tensor& initial, const Axes& domain, const Scatter& write);

  /// Adds an output that holds `tensor`, with a stage of that name.
  void output(const std::string& name, const Tensor& tensor, const Shape& strides, const Axes& axes);
  /// Adds an output that is written tile by tile: the points of `domain` must together write each element, and any two
  /// that write one element must agree, unless they differ only along an ordered axis, where the later wins.
  void tiled_output(const std::string& name, const TensorType& type, const Shape& strides, const Axes& domain,
                    const std::function<Write(const Indices&)>& write);

  /// Replaces all stages by these, whose expressions name the stages that they read. The outputs must be among them.
  void redefine(const std::vector<StageDefinition>& stages);

  [[nodiscard]] const std::deque<StageDefinition>& stages() const { return stages_; }
  [[nodiscard]] const StageDefinition* find_stage(const std::string& name) const;
  [[nodiscard]] const std::vector<BufferDefinition>& inputs() const { return inputs_; }
  [[nodiscard]] const std::vector<BufferDefinition>& outputs() const { return outputs_; }
  /// The int64 arguments, and the Dim that each stands for.
  [[nodiscard]] const std::vector<std::pair<Dim, Halide::Parameter>>& scalars() const { return scalars_; }

  /// The definitions as text. Two pipelines with the same text compute the same.
  [[nodiscard]] std::string text();

 private:
  Tensor add_input(BufferDefinition input);
  StageDefinition& declare(const std::string& name, DType dtype, const Axes& axes);
  Indices open_domain(StageDefinition& stage, const Axes& domain);
  void lay_out_output(const BufferDefinition& output);
  Value flat_index(const Indices& at, const TensorType& type, const Shape& strides);

  std::deque<StageDefinition> stages_;
  std::vector<BufferDefinition> inputs_, outputs_;
  std::vector<std::pair<Dim, Halide::Parameter>> scalars_;
};

}  // namespace kiln
