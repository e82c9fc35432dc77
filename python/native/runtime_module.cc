// tensorkiln._runtime: loads and runs libraries. _runtime.pyi describes it.
#include "binding.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "loader/elf.h"
#include "remote/host.h"
#include "runner.h"
#include "stream.h"

namespace kiln::python {
namespace {

nb::list describe(const KilnSignature& side) {
  nb::list ports;
  for (const KilnPort& port : std::span(side.ports, side.port_count)) {
    nb::list tensors;
    for (const KilnTensorInfo& info : std::span(side.tensors + port.first_tensor, port.tensor_count)) {
      nb::list shape;
      for (int axis = 0; axis < info.ndim; ++axis)
        shape.append(info.shape[axis] < 0 ? nb::cast(std::string(info.dim_names[axis])) : nb::cast(info.shape[axis]));
      tensors.append(nb::make_tuple(info.dtype.code, info.dtype.bits, shape));
    }
    ports.append(nb::make_tuple(std::string(port.name), port.is_sequence, port.is_optional, tensors));
  }
  return ports;
}

nb::list describe_states(const Runner& runner) {
  nb::list pairs;
  for (const KilnState& state : runner.states()) pairs.append(nb::make_tuple(state.input, state.output));
  return pairs;
}

Runner* open_library(const std::filesystem::path& path, int threads, const std::string& on, int gpu) {
  const WithoutGil released;
  return new Runner(remote::Host(on).load(path), threads, gpu);
}

std::string resolve_target(const std::string& on, const std::string& target) {
  const WithoutGil released;
  return remote::Host(on).resolve(target);
}

}  // namespace

NB_MODULE(_runtime, module) {
  set_up_module();
  if (_import_array() < 0) throw nb::python_error();
  nb::class_<Runner>(module, "Library")
      .def("inputs", [](const Runner& runner) { return describe(runner.info().inputs); })
      .def("outputs", [](const Runner& runner) { return describe(runner.info().outputs); })
      .def("targets", [](const Runner& runner) { return std::string(runner.info().targets); })
      .def("states", describe_states)
      .def("reserve", &Runner::reserve)
      .def("gpu_name", &Runner::gpu_name)
      .def("run", &Runner::run);
  module.def("engine_for", [](const std::filesystem::path& library) {
    return std::string(engine_for(library_architecture(kiln::open_library(library).get(), library)));
  });
  nb::class_<Request>(module, "Request")
      .def(nb::init<std::vector<int64_t>, int64_t, std::vector<int64_t>, std::vector<int64_t>, double, int64_t, double,
                    uint64_t, std::vector<int32_t>, nb::list>());
  nb::class_<Stream>(module, "Stream")
      .def(nb::init<Runner&>(), nb::keep_alive<1, 2>())
      .def("step", &Stream::step)
      .def("reset", &Stream::reset)
      .def("get", &Stream::get)
      .def("set", &Stream::set)
      .def("begin", &Stream::begin)
      .def("next_token", &Stream::next_token)
      .def("close", &Stream::close);
  module.def("open_library", open_library, nb::rv_policy::take_ownership).def("resolve_target", resolve_target);
}

}  // namespace kiln::python
