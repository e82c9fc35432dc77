#include "autoschedule/nest.h"

#include <algorithm>

#include "schedule/region.h"
#include "schedule/vector_math.h"
#include "schedule/word_dots.h"

namespace kiln::autoschedule {
namespace {

namespace hi = Halide::Internal;
using LoopNumbers = std::map<std::string, size_t>;

/// What one operation costs. The figures are rough, and the same for every CPU.
Work cost_of(const Value& part) {
  constexpr double kDivision = 8, kSeries = 70, kLibraryCall = 50, kIntegerDivision = 12;
  if (const auto* call = part.as<hi::Call>()) {
    if (hi::Call::as_tag(part) != nullptr || call->is_intrinsic(hi::Call::unsafe_promise_clamped)) return {};
    if (call->name.starts_with("sqrt")) return {.instructions = kDivision};
    if (is_vector_math(*call)) return {.instructions = kSeries};
    const bool is_instruction = call->is_intrinsic() || is_word_dot(*call) || call->name.starts_with("is_") ||
                                call->name.starts_with("floor") || call->name.starts_with("ceil");
    return is_instruction ? Work{.instructions = 1} : Work{.scalar = kLibraryCall};
  }
  if (part.as<hi::Div>() != nullptr || part.as<hi::Mod>() != nullptr) {
    if (part.type().is_float()) return {.instructions = kDivision};
    return hi::is_const(operands_of(part)[1]) ? Work{.instructions = 4} : Work{.scalar = kIntegerDivision};
  }
  if (part.as<hi::Reinterpret>() != nullptr || operands_of(part).empty()) return {};
  const auto is_product = [](const Value& operand) { return operand.as<hi::Mul>() != nullptr; };
  const bool adds = part.as<hi::Add>() != nullptr || part.as<hi::Sub>() != nullptr;
  return {.instructions =
              adds && part.type().is_float() && std::ranges::any_of(operands_of(part), is_product) ? 0. : 1.};
}

class Describer {
 public:
  Describer(const Stages& stages, LoopNumbers numbers, size_t loop_count)
      : stages_(stages), numbers_(std::move(numbers)), loop_count_(loop_count) {}

  /// A stage's number is its place among all stages.
  void describe(Body& body, int& widest) {
    const StageDefinition& stage = *body.stage;
    for (const hi::Call* call : reads_in(stage))
      body.reads.push_back(read_from(*call, stage.update.has_value(), body.peeled));
    std::vector<Value> values{body_of(stage)};
    if (stage.update) values.push_back(stage.update->condition);
    for (const Value& value : values) {
      walk(value, [&](const Value& part) {
        const Dependencies::Facts& facts = dependencies_(part);
        if (!facts.reads.empty()) widest = std::max(widest, part.type().bytes());
        if (as_read(part) != nullptr) return false;
        const Work cost = cost_of(part);
        const LoopSet loops = set_of(facts.loops);
        auto same = std::ranges::find(body.work, loops, &Work::loops);
        if (same == body.work.end()) same = body.work.insert(same, {.loops = loops});
        same->instructions += cost.instructions;
        same->scalar += cost.scalar;
        if (facts.reads.contains(stage.name)) ++body.chain;
        return true;
      });
    }
    // Integer additions, and the parts of a minimum, take a cycle or two where a float's takes four.
    if (body.chain > 0)
      body.chain = stage.dtype == DType::kF32 || stage.dtype == DType::kF64 ? 1 + (body.chain - 1) / 2 : 1;
  }

 private:
  [[nodiscard]] LoopSet set_of(const NameSet& names) const {
    LoopSet loops;
    for (const std::string& name : names) {
      if (numbers_.contains(name)) loops.set(numbers_.at(name));
    }
    return loops;
  }

  Read read_from(const hi::Call& call, bool is_reduction, LoopSet& peeled) {
    const Pipeline& pipeline = stages_.pipeline();
    const auto size = [&](const std::string& name) {
      const auto found =
          std::ranges::find(pipeline.scalars(), name, [](const auto& each) { return each.second.name(); });
      return found == pipeline.scalars().end() ? 1 : estimate(pipeline, found->first);
    };
    Read read{.source = {.is_input = call.call_type == hi::Call::Image}, .bytes = call.type.bytes()};
    read.source.number =
        read.source.is_input
            ? std::ranges::find(pipeline.inputs(), call.name, &BufferDefinition::name) - pipeline.inputs().begin()
            : stages_.find(call.name) - stages_.all().data();
    for (const Value& value : indices_of(call)) {
      const Affine form = Affine::of(value, size);
      Index index{Numbers(loop_count_), form.offset, set_of(form.clamped), set_of(form.irregular)};
      if (is_reduction) {
        peeled |= set_of(form.marked);
        index.clamped &= ~set_of(form.marked);
      }
      for (const auto& [name, factor] : form.factors) {
        if (numbers_.contains(name)) index.factors[numbers_.at(name)] = factor;
      }
      read.loops |= set_of(dependencies_(value).loops);
      read.at.push_back(std::move(index));
    }
    return read;
  }

  const Stages& stages_;
  LoopNumbers numbers_;
  size_t loop_count_;
  Dependencies dependencies_;
};

struct Reading {
  const StageDefinition* reader = nullptr;
  /// For each axis of what is read, the reader's loop.
  std::vector<std::optional<std::string>> loops;
};

std::optional<Reading> pointwise_reading(const Stages& stages, const StageDefinition& source) {
  if (source.kind != StageDefinition::Kind::kReduce) return std::nullopt;
  Reading reading;
  const hi::Call* only = nullptr;
  for (const StageDefinition* stage : needed_stages(stages)) {
    for (const hi::Call* read : reads_in(*stage)) {
      if (read->name != source.name) continue;
      if (only != nullptr) return std::nullopt;
      only = read;
      reading.reader = stage;
    }
  }
  if (only == nullptr || reading.reader->kind == StageDefinition::Kind::kScatter) return std::nullopt;
  if (reading.reader->update && (reading.reader->update->condition.defined() || reads(*reading.reader, true, source)))
    return std::nullopt;
  NameSet covered;
  for (const Value& index : indices_of(*only)) {
    const std::optional<std::string> loop =
        index.as<hi::Variable>() != nullptr ? Affine::of(index).plain_loop() : std::nullopt;
    if (loop ? !covered.insert(*loop).second : !hi::is_const(index)) return std::nullopt;
    reading.loops.push_back(loop);
  }
  const auto is_covered = [&](const Axis& axis) { return axis.extent.is(1) || covered.contains(axis.name); };
  return std::ranges::all_of(loops_of(*reading.reader), is_covered) ? std::optional(reading) : std::nullopt;
}

/// Adds the reductions that join the body at `position`, and theirs.
void add_members(const Stages& stages, const std::map<const StageDefinition*, Reading>& readings, Nest& nest,
                 size_t position) {
  for (const StageDefinition& source : stages.all()) {
    const auto found = readings.find(&source);
    if (found == readings.end() || found->second.reader != nest.bodies[position].stage) continue;
    const Body reader = nest.bodies[position];
    const Axes reader_loops = loops_of(*reader.stage);
    Body body{.stage = &source, .reader = position, .reductions = reader.reductions};
    for (const std::optional<std::string>& loop : found->second.loops) {
      body.loops.push_back(
          loop ? reader.loops[std::ranges::find(reader_loops, *loop, &Axis::name) - reader_loops.begin()]
               : std::nullopt);
    }
    for (const Axis& axis : source.domain) {
      body.loops.emplace_back(nest.extents.size());
      body.reductions.push_back(nest.extents.size());
      nest.extents.push_back(estimate(stages.pipeline(), axis.extent));
    }
    nest.bodies.push_back(std::move(body));
    add_members(stages, readings, nest, nest.bodies.size() - 1);
  }
}

LoopNumbers numbers_of(const Body& body) {
  LoopNumbers numbers;
  for (size_t i = 0; const Axis& axis : loops_of(*body.stage)) {
    if (const auto loop = body.loops[i++]; loop && *loop < kMostLoops) numbers[axis.name] = *loop;
  }
  return numbers;
}

Nest nest_of(const Stages& stages, const StageDefinition& stage) {
  Nest nest{.axes = stage.axes.size(), .bodies = {{.stage = &stage}}};
  for (const Axis& axis : loops_of(stage)) {
    nest.bodies[0].loops.emplace_back(nest.extents.size());
    nest.extents.push_back(estimate(stages.pipeline(), axis.extent));
  }
  return nest;
}

/// A copy that is larger than the constant that it comes from would make the library grow.
bool is_worth_precomputing(const Stages& stages, const StageDefinition& stage) {
  const BufferDefinition* source = constant_source_of(stages, stage);
  if (source == nullptr) return false;
  double bytes = byte_size(stage.dtype);
  for (const Axis& axis : stage.axes) bytes *= static_cast<double>(axis.extent.value());
  return bytes <= static_cast<double>(volume(source->type.shape).value() * byte_size(source->type.dtype));
}

Nest::Kind kind_of(const Stages& stages, const StageDefinition& stage, size_t loops) {
  if (loops > kMostLoops || stage.kind == StageDefinition::Kind::kReduce) return Nest::Kind::kPlain;
  if (stage.update) return Nest::Kind::kScatter;
  return is_worth_precomputing(stages, stage) ? Nest::Kind::kConstant : Nest::Kind::kOrdinary;
}

}  // namespace

bool Nest::is_stored_in_order(size_t axis) const {
  if (output_strides) return (*output_strides)[axis] == 1;
  return std::all_of(extents.begin() + static_cast<ptrdiff_t>(axis) + 1, extents.begin() + static_cast<ptrdiff_t>(axes),
                     [](double size) { return size == 1; });
}

bool has_open_axis(const StageDefinition& stage) {
  return std::ranges::any_of(stage.axes, [](const Axis& axis) { return !axis.extent.is_static(); });
}

bool joins_its_reader(const Stages& stages, const StageDefinition& reduction) {
  return pointwise_reading(stages, reduction).has_value();
}

Body describe(const Stages& stages, const StageDefinition& stage) {
  Nest nest = nest_of(stages, stage);
  Describer(stages, numbers_of(nest.bodies[0]), nest.extents.size()).describe(nest.bodies[0], nest.bytes);
  return nest.bodies[0];
}

std::vector<Nest> find_nests(const Stages& stages) {
  const std::vector<const StageDefinition*> needed = needed_stages(stages);
  std::map<const StageDefinition*, Reading> readings;
  for (const StageDefinition* stage : needed) {
    if (auto reading = pointwise_reading(stages, *stage)) readings.emplace(stage, std::move(*reading));
  }
  std::vector<Nest> nests;
  std::map<size_t, size_t> nest_of_stage;
  for (const StageDefinition* stage : needed) {
    if (readings.contains(stage)) continue;
    const StageDefinition start{.name = stage->name, .axes = stage->axes, .initial = stage->initial};
    Nest nest = nest_of(stages, stage->kind == StageDefinition::Kind::kScatter ? start : *stage);
    add_members(stages, readings, nest, 0);
    nest.kind = kind_of(stages, *stage, nest.extents.size());
    for (Body& body : nest.bodies) {
      Describer(stages, numbers_of(body), nest.extents.size()).describe(body, nest.bytes);
      std::erase_if(body.reads, [&](const Read& read) {
        return !read.source.is_input && !nest_of_stage.contains(read.source.number);
      });
      for (Read& read : body.reads)
        read.source.number = read.source.is_input ? read.source.number : nest_of_stage.at(read.source.number);
    }
    nest.bodies.front().stage = stage;
    for (const Body& body : nest.bodies) {
      for (const hi::Call* read : reads_in(*body.stage)) {
        const StageDefinition* source = stages.find(read->name);
        if (source != nullptr && !readings.contains(source))
          nest.sources.insert(nest_of_stage.at(source - stages.all().data()));
      }
    }
    nest.bytes = std::max(nest.bytes, byte_size(stage->dtype));
    const auto& outputs = stages.pipeline().outputs();
    if (const auto output = std::ranges::find(outputs, stage->name, &BufferDefinition::stage);
        output != outputs.end()) {
      nest.output_strides.emplace();
      for (const Dim& stride : output->strides) nest.output_strides->push_back(estimate(stages.pipeline(), stride));
    }
    nest_of_stage[stage - stages.all().data()] = nests.size();
    nests.push_back(std::move(nest));
  }
  return nests;
}

Numbers strides_of(const Read& read, const Numbers& stored_extents) {
  Numbers strides(read.at.empty() ? 0 : read.at.front().factors.size());
  double stride = 1;
  for (size_t axis = read.at.size(); axis-- > 0;) {
    const Index& index = read.at[axis];
    for (size_t loop = 0; loop < strides.size(); ++loop) {
      // An irregular index may go anywhere, so each value counts as a line of its own.
      constexpr double kFar = 67;
      strides[loop] += stride * (loop < kMostLoops && index.irregular[loop] ? kFar : index.factors[loop]);
    }
    if (!read.source.is_input) stride *= stored_extents[axis];
  }
  return strides;
}

}  // namespace kiln::autoschedule
