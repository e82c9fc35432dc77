// tensorkiln._dsl: kiln/compute.h, kiln/dsl.h, kiln/graph.h and kiln/plugin.h for the package tensorkiln.dsl, which
// wraps the handles. A method is offered as a function that takes its object first.
#include "binding.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "api/graph/recording.h"
#include "kiln/plugin.h"
#include "remote/contest/peak.h"

namespace kiln::python {
namespace {

using dsl::Knobs, dsl::Schedule, dsl::Stage, dsl::Tensor, dsl::Tensors, dsl::Value;

/// The Error that prints as `text`, with its parts apart so that C++ can add to each.
Error parse_error(const std::string& text) {
  const std::string place = "\n  --> ", note = "\n  note: ", help = "\n  help: ";
  const auto next_part = [&](size_t from) {
    return std::min({text.find(place, from), text.find(note, from), text.find(help, from)});
  };
  Error fault(text.substr(0, next_part(0)));
  for (size_t at = next_part(0); at != std::string::npos; at = next_part(at + 1)) {
    const std::string part = text.substr(at, next_part(at + 1) - at);
    if (part.starts_with(place)) {
      fault = std::move(fault).at(part.substr(place.size()));
    } else {
      const std::string rest = part.substr(note.size());
      fault = part.starts_with(note) ? std::move(fault).note(rest) : std::move(fault).help(rest);
    }
  }
  return fault;
}

/// Calls Python from a thread that has released the GIL. The function gets a copy of `argument`, which it may keep.
template <typename Result, typename Argument>
Result call_python(nb::handle function, Argument argument) {
  const nb::gil_scoped_acquire gil;
  try {
    return nb::cast<Result>(function(std::move(argument)));
  } catch (nb::python_error& raised) {
    if (raised.matches(error_type())) throw parse_error(nb::cast<std::string>(nb::str(raised.value())));
    raised.restore();
    throw PythonError();
  }
}

void build(const Schedule& schedule, const Tensors& inputs, const std::filesystem::path& library,
           const std::vector<std::string>& targets, const std::string& prefix) {
  WithoutGil released;
  const auto progress = [&](std::string_view, int, int) { released.check_signals(); };
  dsl::build(schedule, inputs, library, {.targets = targets, .prefix = prefix, .progress = progress});
}

/// `make` gives a schedule, and the knobs as it has left them.
auto tune(nb::handle make, const std::string& target, const std::filesystem::path& log, double budget_seconds,
          int trials, int threads, const std::vector<std::string>& on, const std::string& python) {
  const auto call_make = [make](Knobs& knobs) {
    auto [schedule, asked] = call_python<std::pair<Schedule, Knobs>>(make, knobs);
    knobs = std::move(asked);
    return schedule;
  };
  WithoutGil released;
  const dsl::Tuned tuned = dsl::tune(call_make, {target, log, budget_seconds, trials, threads,
                                                 [&](int, double) { released.check_signals(); }, on, python});
  return std::tuple(tuned.knobs, tuned.trials, tuned.default_seconds, tuned.tuned_seconds);
}

Schedule auto_schedule(const Tensors& outputs, const std::string& target, const std::filesystem::path& log,
                       double budget_seconds, int threads, const std::vector<std::string>& on,
                       const std::string& python) {
  WithoutGil released;
  return dsl::auto_schedule(
      outputs, {target, log, budget_seconds, 0, threads, [&](int, double) { released.check_signals(); }, on, python});
}

void add_converters(CompileOptions& options, const std::vector<std::pair<std::string, nb::object>>& functions) {
  const auto converters = std::make_shared<Converters>();
  for (const auto& [op, function] : functions) {
    // The compiler copies converters without the GIL. Python's options hold the last reference, and die with it held.
    const auto shared = std::make_shared<nb::object>(function);
    converters->add(op, [shared](Node& node) { return call_python<Tensors>(*shared, node); });
  }
  options.converters = converters;
}

using ByteArray = nb::ndarray<const uint8_t, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

Tensor constant_from_bytes(const GraphBuilder& builder, const ByteArray& bytes, const std::vector<int64_t>& shape,
                           const std::string& dtype) {
  return builder.constant_from_bytes(std::as_bytes(std::span(bytes.data(), bytes.size())), shape, dtype);
}

}  // namespace

NB_MODULE(_dsl, module) {
  set_up_module();
  nb::class_<Value>(module, "Value").def(nb::init<int64_t>()).def(nb::init<double>());
  nb::class_<Attribute>(module, "Attribute")
      .def(nb::init<std::string>())
      .def(nb::init<const Value&>())
      .def(nb::init<const dsl::Values&>());
  const nb::class_<Tensor> tensor(module, "Tensor");
  const nb::class_<Schedule> schedule(module, "Schedule");
  const nb::class_<Stage> stage(module, "Stage");
  const nb::class_<Knobs> knobs(module, "Knobs");
  const nb::class_<GraphBuilder> builder(module, "GraphBuilder");
  const nb::class_<Node, GraphBuilder> node(module, "Node");
  nb::class_<Graph, GraphBuilder>(module, "Graph").def(nb::init<>());

  module.def("schedule", [](const Tensors& outputs) { return Schedule(outputs); })
      .def("knobs", [](const std::map<std::string, int64_t>& values) { return Knobs(values); })
      .def("value_dtype", &Value::dtype)
      .def("value_known", &Value::known)
      .def("size", dsl::size)
      .def("axis", dsl::axis)
      .def("cast", dsl::cast)
      .def("call", dsl::call)
      .def("sum", dsl::sum)
      .def("product", dsl::product)
      .def("max_over", dsl::max_over)
      .def("min_over", dsl::min_over)
      .def("argmax", dsl::argmax)
      .def("argmin", dsl::argmin)
      .def("previous", dsl::previous)
      .def("placeholder", dsl::placeholder)
      .def("compute", dsl::compute)
      .def("tensor_name", &Tensor::name)
      .def("tensor_dtype", &Tensor::dtype)
      .def("tensor_shape", &Tensor::shape)
      .def("tensor_at", &Tensor::at)
      .def("stage", nb::overload_cast<const Tensor&>(&Schedule::operator[], nb::const_))
      .def("stage", nb::overload_cast<const std::string&>(&Schedule::operator[], nb::const_))
      .def("cache_read", &Schedule::cache_read)
      .def("cache_write", &Schedule::cache_write)
      .def("trace", &Schedule::trace)
      .def("replay", &Schedule::replay)
      .def("stage_name", &Stage::name)
      .def("initial", &Stage::initial)
      .def("split", &Stage::split)
      .def("tile", &Stage::tile)
      .def("fuse", &Stage::fuse)
      .def("reorder", &Stage::reorder)
      .def("vectorize", &Stage::vectorize)
      .def("vectorize_reduction", &Stage::vectorize_reduction)
      .def("unroll", &Stage::unroll)
      .def("parallel", &Stage::parallel)
      .def("bind", &Stage::bind)
      .def("tensorize", &Stage::tensorize)
      .def("prefetch", &Stage::prefetch)
      .def("stage_cache_read", &Stage::cache_read)
      .def("hoist", &Stage::hoist)
      .def("rfactor", &Stage::rfactor)
      .def("dot_product", &Stage::dot_product)
      .def("compute_at", &Stage::compute_at)
      .def("compute_tile_at", &Stage::compute_tile_at)
      .def("compute_inline", &Stage::compute_inline)
      .def("store_in", &Stage::store_in)
      .def("pad_storage", &Stage::pad_storage)
      .def("reorder_storage", &Stage::reorder_storage)
      .def("store_at", &Stage::store_at)
      .def("specialize", &Stage::specialize)
      .def("show", dsl::show)
      .def("build", build)
      .def("choose", &Knobs::choose)
      .def("knob_values", &Knobs::values)
      .def("tune", tune)
      .def("auto_schedule", auto_schedule)
      .def("peak_flops", measure_peak_flops, nb::call_guard<WithoutGil>())
      .def("add_converters", add_converters)
      .def("node_name", &Node::name)
      .def("node_op_type", &Node::op_type)
      .def("node_opset", &Node::opset)
      .def("node_input_count", &Node::input_count)
      .def("node_has_input", &Node::has_input)
      .def("node_input", &Node::input)
      .def("node_output_count", &Node::output_count)
      .def("node_has", &Node::has)
      .def("node_integer", &Node::integer)
      .def("node_real", &Node::real)
      .def("node_text", &Node::text)
      .def("node_integers", &Node::integers)
      .def("node_reals", &Node::reals)
      .def("node_texts", &Node::texts)
      .def("node_tensor", &Node::tensor)
      .def("node_choice", &Node::choice)
      .def("node_allow_attributes", &Node::allow_attributes)
      .def("graph_values", &GraphBuilder::values)
      .def("graph_sizes", &GraphBuilder::sizes)
      .def("graph_require", &GraphBuilder::require)
      .def("graph_constant", &GraphBuilder::constant)
      .def("graph_call", &GraphBuilder::call)
      .def("graph_call_multi", &GraphBuilder::call_multi)
      .def("graph_build", &GraphBuilder::build)
      .def("graph_constant_from_bytes", constant_from_bytes)
      .def("graph_from_sizes", &GraphBuilder::from_sizes)
      .def("graph_input", &Graph::input)
      .def("graph_output", &Graph::output)
      .def("graph_label", &Graph::label)
      .def("graph_save", [](const Graph& graph, const std::filesystem::path& path) { save(record(graph), path); })
      .def("checksum", [](const ByteArray& bytes) { return XXH3_64bits(bytes.data(), bytes.size()); })
      .def("node_onnx", &Node::onnx)
      .def("node_standard", &Node::standard);
}

}  // namespace kiln::python
