// tensorkiln._dsl: kiln/compute.h, kiln/dsl.h and kiln/plugin.h for the package tensorkiln.dsl, which wraps the
// handles.
#include "bind.h"

#include <thread>

#include "kiln/plugin.h"
#include "remote/contest/peak.h"

namespace kiln::python {

using dsl::Knobs, dsl::Schedule, dsl::Stage, dsl::Tensor, dsl::Tensors, dsl::Value;

template <>
struct Convert<Value> {
  static Value from(PyObject* object) {
    if (const Value* value = find_held<Value>(object)) return *value;
    if (find_held<Tensor>(object) != nullptr) {
      throw Error("expected a value, but got a whole tensor").help("index it, as in A[i, j]");
    }
    if (PySequence_Check(object) != 0 || PyNumber_Check(object) == 0)
      throw unexpected("a number or a dsl.Value", object);
    return PyIndex_Check(object) != 0 ? Value(from_python<int64_t>(object)) : Value(from_python<double>(object));
  }
};

template <>
struct Convert<Attribute> {
  static Attribute from(PyObject* object) {
    if (PyUnicode_Check(object) != 0) return from_python<std::string>(object);
    if (PySequence_Check(object) != 0) return from_python<dsl::Values>(object);
    return from_python<Value>(object);
  }
};

#define KILN_CONVERT_HANDLE(Type)                                                      \
  template <>                                                                          \
  struct Convert<Type> {                                                               \
    static Type& from(PyObject* object) { return held<Type>(object, "a dsl." #Type); } \
  }
KILN_CONVERT_HANDLE(Tensor);
KILN_CONVERT_HANDLE(Schedule);
KILN_CONVERT_HANDLE(Stage);
KILN_CONVERT_HANDLE(Knobs);
KILN_CONVERT_HANDLE(Node);

namespace {

using Strings = std::vector<std::string>;

Value to_value(const Value& value) { return value; }
Schedule make_schedule(const Tensors& outputs) { return Schedule(outputs); }
Stage stage_of(const Schedule& schedule, const Tensor& compute) { return schedule[compute]; }
Stage stage_named(const Schedule& schedule, const std::string& name) { return schedule[name]; }
Knobs make_knobs(const std::map<std::string, int64_t>& values) { return Knobs(values); }

void build(const Schedule& schedule, const Tensors& inputs, const std::string& library, const Strings& targets,
           const std::string& prefix) {
  WithoutGil released;
  CompileOptions options{.targets = targets, .prefix = prefix};
  // So that Ctrl-C ends a build.
  options.progress = [&, caller = std::this_thread::get_id()](std::string_view, int, int) {
    if (std::this_thread::get_id() == caller) released.check_signals();
  };
  dsl::build(schedule, inputs, library, options);
}

/// Gives the best knobs, and the trials and the seconds before and after.
std::pair<Knobs, std::vector<double>> tune(PyObject* make, const std::string& target, const std::string& log,
                                           double budget_seconds, int trials, int threads) {
  const auto call_make = [make](Knobs& knobs) {
    const WithGil gil;
    const Object capsule = hold(knobs);
    const Object schedule = call_python(make, capsule);
    knobs = from_python<Knobs>(capsule.get());
    return from_python<Schedule>(schedule.get());
  };
  WithoutGil released;
  const dsl::Tuned tuned = dsl::tune(
      call_make, {target, log, budget_seconds, trials, threads, [&](int, double) { released.check_signals(); }});
  return {tuned.knobs, {static_cast<double>(tuned.trials), tuned.default_seconds, tuned.tuned_seconds}};
}

double peak_flops(int threads) {
  const WithoutGil released;
  return measure_peak_flops(threads);
}

/// The capsule that `_compiler.compile` is given holds the last reference, so the functions are dropped with the GIL.
std::shared_ptr<const Converters> make_converters(const Strings& ops, const std::vector<PyObject*>& functions) {
  const auto converters = std::make_shared<Converters>();
  for (size_t i = 0; i < ops.size(); ++i) {
    const std::shared_ptr<PyObject> function = own(Py_NewRef(functions.at(i)));
    converters->add(ops[i], [function](Node& node) {
      const WithGil gil;
      return from_python<Tensors>(call_python(function.get(), hold(node)).get());
    });
  }
  return converters;
}

PyMethodDef functions[] = {
    offer<to_value>("value"),
    offer<&Value::dtype>("value_dtype"),
    offer<&Value::known>("value_known"),
    offer<dsl::size>("size"),
    offer<dsl::axis>("axis"),
    offer<dsl::cast>("cast"),
    offer<dsl::call>("call"),
    offer<dsl::sum>("sum"),
    offer<dsl::product>("product"),
    offer<dsl::max_over>("max_over"),
    offer<dsl::min_over>("min_over"),
    offer<dsl::placeholder>("placeholder"),
    offer<dsl::compute>("compute"),
    offer<&Tensor::name>("tensor_name"),
    offer<&Tensor::dtype>("tensor_dtype"),
    offer<&Tensor::shape>("tensor_shape"),
    offer<&Tensor::at>("tensor_at"),

    offer<make_schedule>("schedule"),
    offer<stage_of>("stage_of"),
    offer<stage_named>("stage_named"),
    offer<&Schedule::cache_read>("cache_read"),
    offer<&Schedule::cache_write>("cache_write"),
    offer<&Schedule::trace>("trace"),
    offer<&Schedule::replay>("replay"),
    offer<&Stage::name>("stage_name"),
    offer<&Stage::initial>("initial"),
    offer<&Stage::split>("split"),
    offer<&Stage::tile>("tile"),
    offer<&Stage::fuse>("fuse"),
    offer<&Stage::reorder>("reorder"),
    offer<&Stage::vectorize>("vectorize"),
    offer<&Stage::vectorize_reduction>("vectorize_reduction"),
    offer<&Stage::unroll>("unroll"),
    offer<&Stage::parallel>("parallel"),
    offer<&Stage::bind>("bind"),
    offer<&Stage::tensorize>("tensorize"),
    offer<&Stage::prefetch>("prefetch"),
    offer<&Stage::compute_at>("compute_at"),
    offer<&Stage::compute_tile_at>("compute_tile_at"),
    offer<&Stage::compute_inline>("compute_inline"),
    offer<&Stage::store_in>("store_in"),
    offer<&Stage::pad_storage>("pad_storage"),
    offer<dsl::show>("show"),
    offer<build>("build"),
    offer<make_knobs>("knobs"),
    offer<&Knobs::choose>("choose"),
    offer<&Knobs::values>("knob_values"),
    offer<tune>("tune"),
    offer<peak_flops>("peak_flops"),

    offer<make_converters>("converters"),
    offer<&Node::name>("node_name"),
    offer<&Node::op_type>("node_op_type"),
    offer<&Node::opset>("node_opset"),
    offer<&Node::input_count>("node_input_count"),
    offer<&Node::has_input>("node_has_input"),
    offer<&Node::input>("node_input"),
    offer<&Node::output_count>("node_output_count"),
    offer<&Node::has>("node_has"),
    offer<&Node::integer>("node_integer"),
    offer<&Node::real>("node_real"),
    offer<&Node::text>("node_text"),
    offer<&Node::integers>("node_integers"),
    offer<&Node::reals>("node_reals"),
    offer<&Node::texts>("node_texts"),
    offer<&Node::tensor>("node_tensor"),
    offer<&Node::choice>("node_choice"),
    offer<&Node::allow_attributes>("node_allow_attributes"),
    offer<&Node::values>("node_values"),
    offer<&Node::sizes>("node_sizes"),
    offer<&Node::require>("node_require"),
    offer<&Node::constant>("node_constant"),
    offer<&Node::call>("node_call"),
    offer<&Node::call_multi>("node_call_multi"),
    offer<&Node::build>("node_build"),
    offer<&Node::standard>("node_standard"),
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tensorkiln._dsl", nullptr, -1, functions};

}  // namespace
}  // namespace kiln::python

PyMODINIT_FUNC PyInit__dsl() { return PyModule_Create(&kiln::python::definition); }
