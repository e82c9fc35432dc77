#include "fold/interpreter.h"

#include <algorithm>
#include <cstring>

#include "ir/elements.h"

namespace kiln {
namespace {

/// Small enough that a program's registers stay in the cache.
constexpr int64_t kMaxLanes = 256;
/// What starting a step costs, counted in lanes.
constexpr double kStepOverhead = 4;

Ints extents_of(const Axes& axes) {
  Ints extents;
  for (const Axis& axis : axes) extents.push_back(axis.extent.value());
  return extents;
}

int64_t point_count(const Axes& axes) { return volume(to_shape(extents_of(axes))).value(); }

/// Counts through the points of some axes in row-major order, and then starts again.
class Odometer {
 public:
  Odometer(LaneProgram& program, const Axes& axes) : points_(point_count(axes)) {
    for (const Axis& axis : axes) wheels_.push_back({program.variable(axis.name), axis.extent.value()});
    std::ranges::reverse(wheels_);
  }

  [[nodiscard]] int64_t points() const { return points_; }

  /// Puts the current point in lanes [first, end), and moves to the next.
  void emit(size_t first, size_t end) {
    bool carry = true;
    for (Wheel& wheel : wheels_) {
      for (size_t lane = first; lane < end; ++lane) wheel.cells[lane] = wheel.position;
      if (carry) carry = ++wheel.position == wheel.extent;
      if (wheel.position == wheel.extent) wheel.position = 0;
    }
  }

 private:
  struct Wheel {
    Cell* cells = nullptr;
    int64_t extent = 0;
    int64_t position = 0;
  };

  int64_t points_;
  std::vector<Wheel> wheels_;
};

}  // namespace

/// One definition of a stage. The points of `parallel` are independent and fill the lanes; those of `serial` go in
/// order.
struct Interpreter::Sweep {
  Sweep(const LaneProgram::Resolver& resolver, const Axes& parallel_axes, const Axes& serial_axes)
      : program(std::clamp<int64_t>(point_count(parallel_axes), 1, kMaxLanes), resolver),
        parallel(program, parallel_axes),
        serial(program, serial_axes) {}

  [[nodiscard]] double cost() const {
    const double per_point = 1 + kStepOverhead / static_cast<double>(program.lanes());
    return static_cast<double>(parallel.points()) * static_cast<double>(serial.points()) *
           static_cast<double>(program.step_count() + 1) * per_point;
  }

  /// `T` is the unsigned integer of an element's size.
  template <typename T>
  void run(T* out) {
    for (int64_t first = 0; first < parallel.points(); first += kMaxLanes) {
      const size_t lanes = std::min(kMaxLanes, parallel.points() - first);
      for (size_t lane = 0; lane < lanes; ++lane) parallel.emit(lane, lane + 1);
      for (int64_t step = 0; step < serial.points(); ++step) {
        serial.emit(0, lanes);
        program.run(lanes);
        for (size_t lane = 0; lane < lanes; ++lane) {
          if (condition != nullptr && condition[lane] == 0) continue;
          const auto element = static_cast<T>(value[lane]);
          std::memcpy(out + (position != nullptr ? position[lane] : first + lane), &element, sizeof(T));
        }
      }
    }
  }

  LaneProgram program;
  Odometer parallel, serial;
  const Cell* value = nullptr;
  /// Null for the point of `parallel` itself.
  const Cell* position = nullptr;
  /// Null for always.
  const Cell* condition = nullptr;
};

struct Interpreter::Stage {
  std::string name;
  std::vector<std::unique_ptr<Sweep>> sweeps;
};

Interpreter::Interpreter(const Pipeline& pipeline, const std::vector<Expr>& inputs) : pipeline_(pipeline) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Expr& input = inputs[i];
    storage_[pipeline.inputs().at(i).name] = {input.dtype(), {element_count(input)}, input.bytes().view.data()};
  }
  for (const BufferDefinition& output : pipeline.outputs()) resolve(output.stage);
}

Interpreter::~Interpreter() = default;

const Storage& Interpreter::resolve(const std::string& name) {
  if (const auto found = storage_.find(name); found != storage_.end()) return found->second;
  const StageDefinition* definition = pipeline_.find_stage(name);
  if (definition == nullptr || !definition->initial.defined()) throw LaneProgram::Unsupported();
  const Storage& storage = storage_[name] = {definition->dtype, extents_of(definition->axes)};

  auto stage = std::make_unique<Stage>();
  stage->name = name;
  const auto add_sweep = [&](const Axes& parallel, const Axes& serial, const Value& value) -> Sweep& {
    const auto resolver = [this](const std::string& callee) -> const Storage& { return resolve(callee); };
    Sweep& sweep = *stage->sweeps.emplace_back(std::make_unique<Sweep>(resolver, parallel, serial));
    sweep.value = sweep.program.add(value);
    return sweep;
  };
  add_sweep(definition->axes, {}, definition->initial);
  if (const std::optional<Write>& update = definition->update; update && point_count(definition->axes) > 0) {
    const bool scatters = definition->kind == StageDefinition::Kind::kScatter;
    Sweep& sweep = add_sweep(scatters ? Axes() : definition->axes, definition->domain, update->value);
    if (scatters) sweep.position = sweep.program.add_position({update->at.rbegin(), update->at.rend()}, storage.shape);
    if (update->condition.defined()) sweep.condition = sweep.program.add(update->condition);
  }
  stages_.push_back(std::move(stage));
  return storage;
}

double Interpreter::cost() const {
  double total = 0;
  for (const auto& stage : stages_) {
    for (const auto& sweep : stage->sweeps) total += sweep->cost();
  }
  return total;
}

std::vector<Bytes> Interpreter::run() {
  std::map<std::string, Bytes> computed;
  for (const auto& stage : stages_) {
    Storage& storage = storage_.at(stage->name);
    const int element_size = byte_size(storage.dtype);
    computed[stage->name] = Bytes::make(volume(to_shape(storage.shape)).value() * element_size, [&](std::byte* out) {
      storage.data = out;
      for (const auto& sweep : stage->sweeps) {
        if (element_size == 1) sweep->run(reinterpret_cast<uint8_t*>(out));
        if (element_size == 2) sweep->run(reinterpret_cast<uint16_t*>(out));
        if (element_size == 4) sweep->run(reinterpret_cast<uint32_t*>(out));
        if (element_size == 8) sweep->run(reinterpret_cast<uint64_t*>(out));
      }
    });
  }
  std::vector<Bytes> outputs;
  for (const BufferDefinition& output : pipeline_.outputs()) outputs.push_back(computed.at(output.stage));
  return outputs;
}

}  // namespace kiln
