// tensorkiln._commands: the subcommands of `kiln`, inside Python. _commands.pyi describes it.
#include "binding.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <mutex>
#include <optional>

#include "cli/caller.h"
#include "cli/command.h"
#include "cli/python.h"

namespace kiln::python {
namespace {

/// Calls Python from any thread. What it raises is kept for the thread that Python is waiting on.
class Callbacks {
 public:
  template <typename Body>
  auto call(const Body& body) {
    const nb::gil_scoped_acquire gil;
    try {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      return body();
    } catch (nb::python_error& raised) {
      if (!raised_) raised_.emplace(std::move(raised));
      throw PythonError();
    }
  }

  template <typename Body>
  auto release_gil_for(const Body& body) try {
    const WithoutGil released;
    return body();
  } catch (const PythonError&) {
    if (raised_) raised_->restore();
    throw;
  }

 private:
  std::optional<nb::python_error> raised_;
};

nb::list as_list(const eval::Outputs& outputs) {
  nb::list list;
  for (const eval::Output& output : outputs) {
    const nb::bytes values(output.values.data(), output.values.size() * sizeof(float));
    list.append(nb::make_tuple(output.name, output.shape, values, output.is_integer));
  }
  return list;
}

/// It is destroyed without the GIL, so something else must own `scorer`.
class PythonMetric : public eval::OwnMetric {
 public:
  PythonMetric(nb::handle scorer, Callbacks& callbacks) : scorer_(scorer), callbacks_(callbacks) {}

  void observe(const Batch::Sample& sample, std::optional<int64_t> label,
               const std::vector<eval::Outputs>& outputs) override {
    callbacks_.call([&] {
      nb::list models;
      for (const eval::Outputs& each : outputs) models.append(as_list(each));
      scorer_.attr("observe")(sample.file, label, models);
    });
  }

  std::vector<eval::Metric> finish() override {
    using Rows = std::vector<std::tuple<std::string, std::vector<std::optional<double>>>>;
    std::vector<eval::Metric> metrics;
    for (const auto& [name, values] : callbacks_.call([&] { return nb::cast<Rows>(scorer_.attr("finish")()); }))
      metrics.push_back({name, name, values, false});
    return metrics;
  }

 private:
  nb::handle scorer_;
  Callbacks& callbacks_;
};

auto call(const std::vector<std::string>& words, const CompileOptions& options, const nb::object& progress,
          const nb::object& serve, const nb::object& metric, const std::filesystem::path& folder) {
  Callbacks callbacks;
  std::mutex mutex;
  std::vector<std::string> warnings;
  cli::Caller caller{.converters = options.converters, .folder = folder};
  caller.warn = [&](const std::string& message) {
    const std::scoped_lock lock(mutex);
    warnings.push_back(message);
  };
  caller.progress = [&](std::string_view phase, int done, int total) {
    callbacks.call([&] { progress(std::string(phase), done, total); });
  };
  caller.serve = [&](const std::string& request) {
    return callbacks.call([&] { return nb::cast<int>(serve(request)); });
  };
  if (!metric.is_none()) caller.metric = std::make_shared<PythonMetric>(metric, callbacks);
  callbacks.release_gil_for([&] {
    const cli::CallerScope scope(caller);
    cli::run_for_caller(words);
  });
  return std::tuple(caller.json, caller.text, warnings);
}

int run_program(const std::vector<std::string>& words, const nb::object& read_metric) {
  Callbacks callbacks;
  nb::object scorer;
  cli::host_python().read_metric = [&](const std::string& flag, size_t models) {
    callbacks.call([&] { scorer = read_metric(flag, models); });
    return std::make_shared<PythonMetric>(scorer, callbacks);
  };
  return callbacks.release_gil_for([&] { return cli::run_program(words); });
}

}  // namespace

NB_MODULE(_commands, module) {
  set_up_module();
  nb::module_::import_("tensorkiln._compiler");  // For its Options, and its reader of plugins in Python.
  cli::host_python().executable = nb::cast<std::string>(nb::module_::import_("sys").attr("executable"));
  module.def("call", call, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg().none(), nb::arg());
  module.def("run_program", run_program);
}

}  // namespace kiln::python
