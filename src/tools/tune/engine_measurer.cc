#include "tools/tune/engine_measurer.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "loader/cpu_name.h"
#include "remote/contest/contest.h"
#include "remote/remote_model.h"

namespace kiln::tune {
namespace {

class EngineMeasurer final : public Measurer {
 public:
  explicit EngineMeasurer(const remote::Engine& engine) : engine_(engine) {}

  [[nodiscard]] int workers() const override { return 1; }

  [[nodiscard]] std::string native_target() const override {
    return engine_.is_emulator ? std::string(engine_.target) : engine_.start({})->machine().target;
  }

  void run(std::span<const Job> jobs, const Done& done) override {
    for (size_t i = 0; i < jobs.size(); ++i) done(i, result_of(jobs[i]));
  }

 private:
  JobResult result_of(const Job& job) {
    // A candidate that crashes takes the runner with it.
    if (!job.libraries.empty() && (!connection_ || connection_->is_lost()))
      connection_ = engine_.start(remote::architecture_of(job.libraries.front()));
    nlohmann::json rules = nlohmann::json::parse(job.rules);
    rules["elsewhere"] = std::string(engine_.name) + " on " + cpu_name();
    JobResult result;
    try {
      std::vector<Model> models;
      models.reserve(job.libraries.size());
      for (const auto& library : job.libraries) models.push_back(remote::load_model(connection_, library));
      if (connection_) connection_->limit_time(job.time_limit);
      result.reply = run_contest(models, rules.dump());
    } catch (const Error& fault) {
      result.failure = fault.what();
    }
    if (connection_) connection_->limit_time(std::numeric_limits<double>::infinity());
    return result;
  }

  const remote::Engine& engine_;
  std::shared_ptr<remote::Connection> connection_;
};

}  // namespace

std::unique_ptr<Measurer> engine_measurer(const remote::Engine& engine) {
  return std::make_unique<EngineMeasurer>(engine);
}

}  // namespace kiln::tune
