// tensorkiln._compiler: kiln/compile.h for Python. _compiler.pyi describes it.
#include "binding.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "driver/plan.h"
#include "frontends/onnx/signature.h"
#include "kiln/compile.h"

namespace kiln::python {
namespace {

using onnx_frontend::DeclaredValue, onnx_frontend::Signature;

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

Signature signature(const nb::bytes& model, bool is_path) {
  const std::string_view source(model.c_str(), model.size());
  const WithoutGil released;
  return signature_of(*(is_path ? onnx_frontend::read_model(source) : onnx_frontend::parse_model(source)));
}

std::vector<std::string> passes() {
  std::vector<std::string> names;
  for (const PassInfo& pass : list_passes()) names.push_back(pass.name);
  return names;
}

}  // namespace

NB_MODULE(_compiler, module) {
  set_up_module();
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
      .def_rw("plugins", &CompileOptions::plugins);
  nb::class_<DeclaredValue>(module, "DeclaredValue")
      .def_ro("name", &DeclaredValue::name)
      .def_ro("element_type", &DeclaredValue::element_type)
      .def_ro("shape", &DeclaredValue::shape);
  nb::class_<Signature>(module, "Signature")
      .def_ro("inputs", &Signature::inputs)
      .def_ro("defaulted", &Signature::defaulted)
      .def_ro("outputs", &Signature::outputs);
  module.def("compile", compile).def("signature", signature).def("passes", passes);
}

}  // namespace kiln::python
