#include "remote/contest/contest.h"
#include "tools/tune/measurer.h"

namespace kiln::tune {
namespace {

class LocalMeasurer final : public Measurer {
 public:
  [[nodiscard]] int workers() const override { return 1; }
  [[nodiscard]] std::string native_target() const override { return "native"; }

  void run(std::span<const Job> jobs, const Done& done) override {
    for (size_t index = 0; index < jobs.size(); ++index) {
      const Job& job = jobs[index];
      const auto contest = [&](size_t) {
        return run_contest(std::vector<Model>(job.libraries.begin(), job.libraries.end()), job.rules);
      };
      run_in_children(1, {.seconds = job.time_limit}, contest,
                      [&](size_t, const JobResult& result) { done(index, result); });
    }
  }
};

}  // namespace

std::unique_ptr<Measurer> local_measurer() { return std::make_unique<LocalMeasurer>(); }

}  // namespace kiln::tune
