// tensorkiln._compiler: kiln/compile.h for Python. _compiler.pyi describes it.
#include "support.h"

#include <cstdint>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "capsule.h"
#include "frontends/onnx/signature.h"
#include "kiln/compile.h"

namespace kiln::python {
namespace {

template <typename Convert>
auto to_vector(PyObject* sequence, Convert convert) {
  const Object items = own(PySequence_Tuple(sequence));
  std::vector<decltype(convert(sequence))> result;
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(items.get()); ++i)
    result.push_back(convert(PyTuple_GET_ITEM(items.get(), i)));
  return result;
}

std::string to_string(PyObject* text) {
  return std::string(bytes_of(own(PyUnicode_AsEncodedString(text, "utf-8", "surrogateescape")).get()));
}

std::vector<int64_t> to_shape(PyObject* sizes) {
  return to_vector(sizes, [](PyObject* size) -> int64_t {
    const int64_t value = PyLong_AsLongLong(size);
    if (PyErr_Occurred() != nullptr) throw PythonError();
    return value;
  });
}

PyObject* compile(PyObject* /*module*/, PyObject* args, PyObject* keywords) {
  static const char* names[] = {"model",       "is_path",         "output",          "targets",       "shapes",
                                "inputs",      "outputs",         "disabled_passes", "strict_resize", "prefix",
                                "tuning_log",  "plugins",         "converters",      "preprocess",    "require_offload",
                                "keep_on_cpu", "offload_reports", "schedules",       nullptr};
  PyObject *model = nullptr, *targets = nullptr, *shapes = nullptr, *inputs = nullptr, *outputs = nullptr;
  PyObject *disabled_passes = nullptr, *prefix = nullptr, *plugins = nullptr, *converters = nullptr;
  const char* output = nullptr;
  const char* tuning_log = nullptr;
  const char* preprocess = nullptr;
  const char* schedules = nullptr;
  PyObject *keep_on_cpu = nullptr, *offload_reports = nullptr;
  int is_path = 0, strict_resize = 0, require_offload = 0;
  if (PyArg_ParseTupleAndKeywords(args, keywords, "SpyOO!OOOpUyOOypOOy", const_cast<char**>(names), &model, &is_path,
                                  &output, &targets, &PyDict_Type, &shapes, &inputs, &outputs, &disabled_passes,
                                  &strict_resize, &prefix, &tuning_log, &plugins, &converters, &preprocess,
                                  &require_offload, &keep_on_cpu, &offload_reports, &schedules) == 0)
    return nullptr;

  return guarded([&] {
    CompileOptions options;
    options.targets = to_vector(targets, to_string);
    options.inputs = to_vector(inputs, to_string);
    options.outputs = to_vector(outputs, to_string);
    options.disabled_passes = to_vector(disabled_passes, to_string);
    options.strict_resize = strict_resize != 0;
    options.prefix = to_string(prefix);
    options.tuning_log = tuning_log;
    options.schedules = schedules;
    options.preprocess = preprocess;
    options.require_offload = require_offload != 0;
    options.keep_on_cpu = to_vector(keep_on_cpu, to_string);
    options.offload_reports =
        to_vector(offload_reports, [](PyObject* path) { return std::filesystem::path(bytes_of(path)); });
    std::vector<std::string> warnings;
    options.warn = [&](const std::string& message) { warnings.push_back(message); };
    for (const std::string& path : to_vector(plugins, to_string)) options.plugins.emplace_back(path);
    if (converters != Py_None) options.converters = held<std::shared_ptr<const Converters>>(converters, "converters");
    PyObject *name = nullptr, *choices = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(shapes, &position, &name, &choices) != 0;)
      options.shapes[to_string(name)] = to_vector(choices, to_shape);
    const std::string_view source = bytes_of(model);
    {
      WithoutGil released;
      // So that Ctrl-C ends a compile.
      options.progress = [&, caller = std::this_thread::get_id()](std::string_view, int, int) {
        if (std::this_thread::get_id() == caller) released.check_signals();
      };
      if (is_path != 0)
        compile_file(source, output, options);
      else
        compile_bytes(source, output, options);
    }
    for (const std::string& message : warnings) {
      // Level 2 is the caller of tensorkiln.compile.
      if (PyErr_WarnFormat(PyExc_RuntimeWarning, 2, "%s", message.c_str()) != 0) throw PythonError();
    }
    return own(Py_NewRef(Py_None));
  });
}

Object to_python(const onnx_frontend::DeclaredSize& size) {
  if (const auto* number = std::get_if<int64_t>(&size)) return own(PyLong_FromLongLong(*number));
  if (const auto* name = std::get_if<std::string>(&size)) return to_str(*name);
  return own(Py_NewRef(Py_None));
}

Object to_python(const std::vector<onnx_frontend::DeclaredValue>& values) {
  return make_list(std::ssize(values), [&](Py_ssize_t i) {
    const auto& [name, type, shape] = values[i];
    const Object sizes = shape
                             ? make_list(std::ssize(*shape), [&](Py_ssize_t axis) { return to_python((*shape)[axis]); })
                             : own(Py_NewRef(Py_None));
    return own(PyTuple_Pack(3, to_str(name).get(), to_str(type).get(), sizes.get()));
  });
}

PyObject* signature(PyObject* /*module*/, PyObject* args) {
  PyObject* model = nullptr;
  int is_path = 0;
  if (PyArg_ParseTuple(args, "Sp", &model, &is_path) == 0) return nullptr;
  return guarded([&] {
    const auto read = [&, source = bytes_of(model)] {
      const WithoutGil released;
      return signature_of(*(is_path != 0 ? onnx_frontend::read_model(source) : onnx_frontend::parse_model(source)));
    };
    const auto [inputs, defaulted, outputs] = read();
    return own(PyTuple_Pack(3, to_python(inputs).get(), to_python(defaulted).get(), to_python(outputs).get()));
  });
}

PyMethodDef functions[] = {
    {"signature", signature, METH_VARARGS},
    {"compile", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(compile)), METH_VARARGS | METH_KEYWORDS},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tensorkiln._compiler", nullptr, -1, functions};

}  // namespace
}  // namespace kiln::python

PyMODINIT_FUNC PyInit__compiler() { return PyModule_Create(&kiln::python::definition); }
