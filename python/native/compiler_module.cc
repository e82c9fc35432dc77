// tensorkiln._compiler: kiln/compile.h for Python. _compiler.pyi describes it.
#include "binding.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "api/plugin/load.h"
#include "driver/plan.h"
#include "entry/graph_source.h"
#include "kiln/compile.h"
#include "session_support.h"

namespace kiln::python {
namespace {

auto compile(const nb::bytes& model, bool is_path, const std::filesystem::path& output, CompileOptions options,
             bool reports_offload) {
  const std::string_view source(model.c_str(), model.size());
  std::vector<std::string> warnings;
  std::string offload;
  WithoutGil released;
  options.warn = [&](const std::string& message) { warnings.push_back(message); };
  options.progress = [&](std::string_view, int, int) { released.check_signals(); };
  if (reports_offload) options.offloaded = [&](std::string_view json) { offload = json; };
  if (is_path)
    compile_file(source, output, options);
  else
    compile_bytes(source, output, options);
  return std::pair(warnings, offload);
}

const Converters* read_script(const std::filesystem::path& path) {
  const nb::gil_scoped_acquire gil;
  try {
    const nb::object options = nb::module_::import_("tensorkiln._plugins").attr("read_script")(path);
    return nb::cast<const CompileOptions&>(options).converters.get();
  } catch (nb::python_error& raised) {
    if (raised.matches(error_type())) throw Error(nb::cast<std::string>(nb::str(raised.value())));
    raised.restore();
    throw PythonError();
  }
}

std::vector<std::string> passes() {
  std::vector<std::string> names;
  for (const PassInfo& pass : list_passes()) names.push_back(pass.name);
  return names;
}

}  // namespace

NB_MODULE(_compiler, module) {
  set_up_module();
  set_script_reader(read_script);
  nb::class_<CompileOptions>(module, "Options")
      .def(nb::init<>())
      .def_rw("targets", &CompileOptions::targets)
      .def_rw("shapes", &CompileOptions::shapes)
      .def_rw("inputs", &CompileOptions::inputs)
      .def_rw("outputs", &CompileOptions::outputs)
      .def_rw("states", &CompileOptions::states)
      .def_rw("disabled_passes", &CompileOptions::disabled_passes)
      .def_rw("no_templates", &CompileOptions::no_templates)
      .def_rw("strict_resize", &CompileOptions::strict_resize)
      .def_rw("prefix", &CompileOptions::prefix)
      .def_rw("schedules", &CompileOptions::schedules)
      .def_rw("tuning_log", &CompileOptions::tuning_log)
      .def_rw("require_offload", &CompileOptions::require_offload)
      .def_rw("keep_on_cpu", &CompileOptions::keep_on_cpu)
      .def_rw("offload_reports", &CompileOptions::offload_reports)
      .def_rw("preprocess", &CompileOptions::preprocess)
      .def_rw("plugins", &CompileOptions::plugins)
      .def("share_converters",
           [](CompileOptions& self, const CompileOptions& other) { self.converters = other.converters; });
  define_session_support(module);
  module.def("library_suffix",
             [](const std::vector<std::string>& targets) { return std::string(Target::library_suffix(targets)); });
  module.def("is_torch_program", is_torch_program);
  module.def("compile", compile).def("passes", passes);
}

}  // namespace kiln::python
