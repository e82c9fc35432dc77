#include "tools/tune/remote_measurer.h"

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <future>
#include <list>
#include <mutex>
#include <numeric>
#include <thread>

#include "remote/host.h"
#include "remote/launch.h"
#include "remote/ray.h"
#include "support/diagnostic.h"
#include "target/target.h"
#include "tools/tune/engine_measurer.h"

namespace kiln::tune {
namespace {

namespace fs = std::filesystem;
using remote::Connection;
using Connections = std::vector<std::unique_ptr<Connection>>;
using Warn = std::function<void(const std::string&)>;

/// Each takes one of the runner's descriptors.
constexpr size_t kMostCopies = 256;
/// Copies lie in the machine's memory, and may take this fraction of it.
constexpr int kMemoryDivisor = 8;

/// A runner, and the libraries of which it holds copies.
class Worker {
 public:
  explicit Worker(std::unique_ptr<Connection> connection) : connection_(std::move(connection)) {}

  [[nodiscard]] bool is_lost() const { return connection_->is_lost(); }

  JobResult run(const Job& job) {
    std::vector<uint64_t> ids;
    for (const fs::path& library : job.libraries) ids.push_back(copy_of(library));
    drop_old_copies(ids.size());
    remote::Reader reply = connection_->request(
        remote::Frame::kContest, remote::Writer().list<uint64_t>(ids).text(job.rules).put(job.time_limit));
    JobResult result;
    std::string& text = reply.get<uint8_t>() != 0 ? result.reply : result.failure;
    text = reply.text();
    return result;
  }

 private:
  struct Copy {
    fs::path original;
    uint64_t id;
    int64_t bytes;
  };

  uint64_t copy_of(const fs::path& library) {
    if (const auto found = std::ranges::find(copies_, library, &Copy::original); found != copies_.end()) {
      copies_.splice(copies_.begin(), copies_, found);
    } else {
      copies_.push_front({library, connection_->upload(library), static_cast<int64_t>(fs::file_size(library))});
      held_bytes_ += copies_.front().bytes;
    }
    return copies_.front().id;
  }

  void drop_old_copies(size_t in_use) {
    const int64_t most_bytes = connection_->machine().memory_bytes / kMemoryDivisor;
    while (copies_.size() > in_use && (copies_.size() > kMostCopies || held_bytes_ > most_bytes)) {
      connection_->release(copies_.back().id);
      held_bytes_ -= copies_.back().bytes;
      copies_.pop_back();
    }
  }

  std::unique_ptr<Connection> connection_;
  /// The most lately used first.
  std::list<Copy> copies_;
  int64_t held_bytes_ = 0;
};

/// Jobs that are running, each on a thread of its own. Its end waits for them.
class Flights {
 public:
  struct Flight {
    Worker* worker;
    size_t job;
    std::future<JobResult> result;
  };

  [[nodiscard]] bool empty() const { return flights_.empty(); }

  [[nodiscard]] bool occupy(const Worker& worker) const {
    return std::ranges::find(flights_, &worker, &Flight::worker) != flights_.end();
  }

  void start(Worker& worker, size_t index, const Job& job) {
    std::packaged_task<JobResult()> task([&worker, &job] { return worker.run(job); });
    std::future<JobResult> result = task.get_future();
    threads_.emplace_back([this, &worker, task = std::move(task)]() mutable {
      task();
      const std::lock_guard lock(mutex_);
      ended_.push_back(&worker);
      has_ended_.notify_one();
    });
    flights_.push_back({&worker, index, std::move(result)});
  }

  Flight next_to_end() {
    std::unique_lock lock(mutex_);
    has_ended_.wait(lock, [&] { return !ended_.empty(); });
    const auto found = std::ranges::find(flights_, ended_.front(), &Flight::worker);
    ended_.pop_front();
    Flight flight = std::move(*found);
    flights_.erase(found);
    return flight;
  }

 private:
  std::list<Flight> flights_;
  std::mutex mutex_;
  std::condition_variable has_ended_;
  std::deque<Worker*> ended_;
  std::vector<std::jthread> threads_;
};

class RemoteMeasurer final : public Measurer {
 public:
  RemoteMeasurer(Connections connections, Warn warn)
      : target_(connections.front()->machine().target), warn_(std::move(warn)) {
    for (auto& connection : connections) workers_.emplace_back(std::move(connection));
  }

  [[nodiscard]] int workers() const override { return static_cast<int>(workers_.size()); }
  [[nodiscard]] std::string native_target() const override { return target_; }

  void run(std::span<const Job> jobs, const Done& done) override {
    if (workers_.empty()) throw error("no machine is left to measure on");
    std::deque<size_t> waiting(jobs.size());
    std::iota(waiting.begin(), waiting.end(), 0);
    for (Flights flights; !waiting.empty() || !flights.empty();) {
      for (Worker& worker : workers_) {
        if (waiting.empty() || flights.occupy(worker)) continue;
        flights.start(worker, waiting.front(), jobs[waiting.front()]);
        waiting.pop_front();
      }
      Flights::Flight flight = flights.next_to_end();
      JobResult result;
      try {
        result = flight.result.get();
      } catch (const Error& fault) {
        if (!flight.worker->is_lost()) throw;
        dismiss(*flight.worker, fault);
        waiting.push_front(flight.job);
        continue;
      }
      done(flight.job, result);
    }
  }

 private:
  void dismiss(const Worker& lost, const Error& fault) {
    workers_.remove_if([&](const Worker& worker) { return &worker == &lost; });
    if (workers_.empty()) {
      throw Error(fault).help(
          "no machine is left to measure on; the log has every finished trial, so run this again to go on");
    }
    const std::string_view text = fault.what();
    warn_(fmt::format("{}; going on with the other {}", text.substr(0, text.find('\n')), workers_.size()));
  }

  std::string target_;
  Warn warn_;
  std::list<Worker> workers_;
};

bool is_ray(std::string_view place) { return place == "ray" || place.starts_with("ray://"); }

void check_place(const std::string& place) {
  if (remote::find_engine(place) != nullptr)
    throw error("cannot share tuning between {} and other places", place).help("give --on once");
  if (place.starts_with("ssh://")) {
    remote::SshAddress::parse(place);
  } else if (!is_ray(place)) {
    throw error("cannot tune on {}", quote(place))
        .help(fmt::format("name ssh://[user@]host[:port], ray, {}", remote::engine_names()));
  }
}

std::string kind_of(const Connection& connection) {
  const remote::Machine& machine = connection.machine();
  return fmt::format("{} x {} ({})", machine.cpus, machine.cpu, machine.target);
}

/// Times from one kind of machine say little about another.
void keep_commonest_kind(Connections& connections, const Warn& warn) {
  std::vector<std::string> kinds;
  for (const auto& connection : connections) kinds.push_back(kind_of(*connection));
  const std::string kept =
      *std::ranges::max_element(kinds, {}, [&](const std::string& kind) { return std::ranges::count(kinds, kind); });
  std::erase_if(connections, [&](const auto& connection) {
    if (kind_of(*connection) == kept) return false;
    warn(fmt::format("left out {}, which has {} and not {}", connection->name(), kind_of(*connection), kept));
    return true;
  });
}

}  // namespace

std::unique_ptr<Measurer> remote_measurer(const RemoteOptions& options) {
  ensure(!options.places.empty(), "a remote measurer needs a place");
  if (const remote::Engine* engine = remote::find_engine(options.places[0]);
      engine != nullptr && options.places.size() == 1) {
    if (engine->is_emulator) {
      options.warn(
          fmt::format("times under {} say nothing about hardware, where these schedules may be slower than the "
                      "defaults\n  help: tune on ssh://HOST",
                      engine->name));
    }
    return engine_measurer(*engine);
  }
  std::ranges::for_each(options.places, check_place);
  Connections connections;
  for (const std::string& place : options.places) {
    if (is_ray(place)) {
      const bool uses_gpu = std::ranges::any_of(options.targets, Target::names_gpu);
      Connections nodes =
          remote::connect_to_ray(options.python_command("tensorkiln._ray"), place, uses_gpu, options.warn);
      std::ranges::move(nodes, std::back_inserter(connections));
    } else {
      connections.push_back(remote::connect_by_ssh(remote::SshAddress::parse(place)));
    }
  }
  keep_commonest_kind(connections, options.warn);
  return std::make_unique<RemoteMeasurer>(std::move(connections), options.warn);
}

std::string target_on(const Measurer& measurer, const std::string& target) {
  if (Target::parse_all({target}).size() > 1) {
    if (std::string native = measurer.native_target(); native.starts_with(target + "+")) return native;
  }
  return remote::resolve_native(target, [&] { return measurer.native_target(); });
}

std::unique_ptr<Measurer> runner_measurer() {
  Connections connections;
  connections.push_back(remote::start_here());
  return std::make_unique<RemoteMeasurer>(std::move(connections), Warn());
}

}  // namespace kiln::tune
