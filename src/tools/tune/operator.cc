// dsl::tune: a user's function from knobs to a schedule, as a task for the search.

#include "tools/tune/operator.h"

#include <xxhash.h>

#include <algorithm>

#include "api/dsl/operator.h"
#include "api/dsl/schedule.h"
#include "driver/errors.h"
#include "driver/pipeline.h"
#include "tools/tune/remote_measurer.h"
#include "tools/tune/tune.h"
#include "tools/tune/tuning_log.h"

namespace kiln {
namespace {

/// For the function of module_of, whose last call is the operator.
Function with_fixed_sizes(const Function& open, const std::function<double(const Dim&)>& estimate) {
  const auto fix = [&](Dim& size) {
    size = size.substitute([&](const Dim& symbol) { return Dim(static_cast<int64_t>(estimate(symbol))); });
  };
  Builder builder;
  std::unordered_map<Expr, Expr> params;
  for (const Expr& param : open.params) {
    TensorType type = param.type();
    std::ranges::for_each(type.shape, fix);
    params[param] = builder.parameter(type, param.name());
  }
  Binding call = open.bindings.back();
  for (Expr& arg : call.args) arg = params.at(arg);
  CustomAttrs attrs = call.attrs.as<CustomAttrs>();
  custom::Program program = custom::parse_program(attrs.compute);
  for (custom::Stage& stage : program.stages) {
    for (custom::Axis& axis : stage.axes) fix(axis.extent);
    for (custom::Axis& axis : stage.domain) fix(axis.extent);
    for (custom::ScalarOp& scalar : stage.scalars) fix(scalar.size);
  }
  attrs.compute = to_string(program);
  return builder.finish(builder.call_multi(call.op->name, call.args, attrs));
}

class Template {
 public:
  Template(std::function<dsl::Schedule(dsl::Knobs&)> make, dsl::TuneOptions options,
           std::function<double(const Dim&)> estimate)
      : make_(std::move(make)),
        options_(std::move(options)),
        estimate_(std::move(estimate)),
        target_(Target::parse(options_.target)) {}

  [[nodiscard]] const Target& target() const { return target_; }

  tune::Candidate candidate(const tune::Choice& choice) {
    dsl::Knobs knobs(choice.knobs);
    const dsl::Schedule schedule = make_(knobs);
    tune::Candidate result{.trace = schedule.trace(), .code = lower_operator(schedule, target_).symbol};
    for (auto [name, choices] : knobs.asked()) {
      result.choice.knobs[name] = knobs.values().at(name);
      std::ranges::sort(choices);
      choices.erase(std::unique(choices.begin(), choices.end()), choices.end());
      result.ranges.push_back({name, choices});
    }
    made_.insert_or_assign(choice, schedule);
    made_.insert_or_assign(result.choice, schedule);
    return result;
  }

  /// For a choice that `candidate` has seen. This runs in a forked child, where the user's function, which may be
  /// Python, must not.
  void build(const tune::Choice& choice, const std::filesystem::path& library) const {
    const dsl::Schedule& schedule = made_.at(choice);
    Module module = module_of(schedule, placeholders_of(schedule));
    if (estimate_) module.main = with_fixed_sizes(module.main, estimate_);
    build_library(prepare_library({{module}}, {.targets = {target_}}), library);
  }

  /// Covers the default schedule too, so that a log does not speak for a function that has been rewritten.
  [[nodiscard]] std::string workload() const {
    const dsl::Schedule& schedule = made_.at({});
    std::string text = to_string(schedule.state().flat.program) + schedule.trace();
    for (const dsl::Tensor& input : placeholders_of(schedule)) {
      if (!estimate_ && !is_static(input.node().type.shape)) {
        throw error("cannot time an operator whose input {} is {}", quote(input.name()), input.node().type)
            .help("tune it at the sizes that matter, and build the open one with the knobs found");
      }
      text += to_string(input.node().type);
    }
    return fmt::format("{:016x}", XXH3_64bits(text.data(), text.size()));
  }

  [[nodiscard]] std::string name() const { return made_.at({}).state().outputs.front().name(); }

 private:
  std::function<dsl::Schedule(dsl::Knobs&)> make_;
  dsl::TuneOptions options_;
  std::function<double(const Dim&)> estimate_;
  Target target_;
  std::map<tune::Choice, dsl::Schedule> made_;
};

}  // namespace

std::unique_ptr<tune::Measurer> connect_for(dsl::TuneOptions& options) {
  if (options.on.empty()) return nullptr;
  const auto command = [python = options.python](const std::string& module) { return Names{python, "-m", module}; };
  auto measurer = tune::remote_measurer({options.on, command, print_warning, {options.target}});
  options.target = tune::target_on(*measurer, options.target);
  return measurer;
}

dsl::Tuned tune_operator(const std::function<dsl::Schedule(dsl::Knobs&)>& make, const dsl::TuneOptions& options,
                         tune::Measurer* measurer, const std::function<double(const Dim&)>& estimate) {
  if (!(options.budget_seconds > 0) || options.trials < 0 || options.threads < 0) {
    throw error("tuning needs a budget above 0, and trials and threads of at least 0, and is given {}, {} and {}",
                options.budget_seconds, options.trials, options.threads);
  }
  Template user(make, options, estimate);
  if (user.candidate({}).ranges.empty()) {
    throw error("{} has no knobs to tune", quote(user.name())).help("take the numbers to try from knobs.choose");
  }
  const tune::Task task{
      .workload = user.workload(),
      .name = user.name(),
      .is_on_gpu = user.target().has_gpu(),
      .schedule = [&](const tune::Choice& choice) { return user.candidate(choice); },
      .build = [&](const tune::Choice& choice, const std::filesystem::path& library) { user.build(choice, library); }};
  tune::TuneOptions search{.log = options.log,
                           .budget_seconds = options.budget_seconds,
                           .trials = options.trials,
                           .threads = options.threads,
                           .measurer = measurer};
  if (options.progress) {
    search.progress = [&](const tune::Status& status) { options.progress(status.trials, status.elapsed); };
  }
  const tune::TuneReport report = tune::tune_task(task, user.target().processor_name(), search);
  const tune::TaskReport& found = report.tasks.at(0);
  return {dsl::Knobs(found.best.choice.knobs), found.trials, found.default_seconds, found.tuned_seconds};
}

std::optional<std::string> logged_winner(const std::function<dsl::Schedule(dsl::Knobs&)>& make,
                                         const dsl::TuneOptions& options,
                                         const std::function<double(const Dim&)>& estimate) {
  if (std::error_code ignored; !std::filesystem::exists(options.log, ignored)) return std::nullopt;
  Template user(make, options, estimate);
  user.candidate({});
  std::vector<LogEntry> entries = read_tuning_log(options.log, print_warning);
  std::erase_if(entries, [&, workload = user.workload()](const LogEntry& entry) {
    return entry.workload != workload || entry.target != user.target().processor_name() ||
           (options.threads > 0 && entry.threads != options.threads);
  });
  const auto winners = standing_winners(entries);
  if (winners.empty() || winners.begin()->second.front()->trace.empty()) return std::nullopt;
  return winners.begin()->second.front()->trace;
}

dsl::Tuned dsl::tune(const std::function<Schedule(Knobs&)>& make, const TuneOptions& options) try {
  TuneOptions resolved = options;
  const auto measurer = connect_for(resolved);
  return tune_operator(make, resolved, measurer.get());
} catch (...) {
  rethrow_as_kiln_error();
}

}  // namespace kiln
