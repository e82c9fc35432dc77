// tensorkiln._runtime: runs a library on flat lists of arrays. _runtime.pyi describes it.
#include "support.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>
#include <vector>

#include "kiln/model.h"
#include "recycler.h"
#include "remote/host.h"
#include "run_watch.h"

namespace kiln::python {
namespace {

PyArrayObject* as_array(PyObject* object) { return reinterpret_cast<PyArrayObject*>(object); }

bool is_known(const int64_t* shape, int32_t rank) {
  return std::none_of(shape, shape + rank, [](int64_t size) { return size < 0; });
}

size_t byte_size(const DLTensor& tensor) {
  size_t bytes = (tensor.dtype.bits + 7) / 8;
  for (const int64_t size : std::span(tensor.shape, tensor.ndim)) bytes *= size;
  return bytes;
}

/// The tensor of a _device.CudaTensor, which starts the DLManagedTensor in its capsule.
DLTensor view_cuda_tensor(PyObject* pair) {
  PyObject* const capsule = PyTuple_GET_ITEM(pair, 0);
  if (PyCapsule_IsValid(capsule, "dltensor") == 0)
    throw Error("an input's __dlpack__ did not give an unused DLPack capsule").help("pass a NumPy array");
  const auto& tensor = *static_cast<const DLTensor*>(PyCapsule_GetPointer(capsule, "dltensor"));
  if (tensor.dtype.bits >= 8) return tensor;
  throw Error("an input on the GPU has packed elements of under 8 bits, and kernels take a byte for each")
      .help("pass it as a NumPy array of the type from ml_dtypes");
}

/// What one thread needs during a run.
struct Lane {
  Lane(const Model& model, const KilnOptions& options)
      : context(model, watched(options)),
        inputs(model.info().inputs.tensor_count),
        outputs(model.info().outputs.tensor_count) {}

  KilnOptions watched(KilnOptions options) {
    options.cancel = watch.hook();
    return options;
  }

  RunWatch watch;
  Context context;
  std::vector<DLTensor> inputs, outputs;
};

/// The GIL guards its members.
class Runner {
 public:
  Runner(Model model, int threads, int gpu)
      : model_(std::move(model)),
        inputs_(model_.info().inputs.tensors, model_.info().inputs.tensor_count),
        outputs_(model_.info().outputs.tensors, model_.info().outputs.tensor_count),
        // Enough for a caller who drops the outputs of one run only after the next.
        recycler_(std::make_shared<Recycler>(2 * outputs_.size() + 2)) {
    options_.threads = threads;
    options_.gpu = gpu;
    options_.pads_sub_byte_types = 1;  // As ml_dtypes does.
    has_static_outputs_ =
        std::ranges::all_of(outputs_, [](const auto& info) { return is_known(info.shape, info.ndim); });
  }

  [[nodiscard]] const KilnModelInfo& info() const { return model_.info(); }

  void reserve() { idle_.push_back(take_lane()); }

  std::string gpu_name() {
    reserve();
    return std::string(idle_.back()->context.gpu_name());
  }

  Object run(PyObject* arrays, PyObject* dtypes, uint8_t* stop) {
    if (!PyList_Check(arrays) || std::cmp_not_equal(PyList_GET_SIZE(arrays), inputs_.size()) || !PyList_Check(dtypes) ||
        std::cmp_not_equal(PyList_GET_SIZE(dtypes), outputs_.size()))
      throw InternalError("a run needs a list of the input arrays and one of the output types");
    std::unique_ptr<Lane> lane = take_lane();
    try {
      Object results = run_on(*lane, arrays, dtypes, stop);
      idle_.push_back(std::move(lane));
      return results;
    } catch (...) {
      idle_.push_back(std::move(lane));
      throw;
    }
  }

 private:
  std::unique_ptr<Lane> take_lane() {
    if (idle_.empty()) {
      // Runs that overlap must not draw the same random numbers.
      KilnOptions options = options_;
      options.random_series = lane_count_++;
      const WithoutGil released;  // A GPU's driver may compile for seconds.
      return std::make_unique<Lane>(model_, options);
    }
    std::unique_ptr<Lane> lane = std::move(idle_.back());
    idle_.pop_back();
    return lane;
  }

  /// Puts a dense, aligned copy in the list if the array is not that.
  static DLTensor view_input(PyObject* arrays, Py_ssize_t index, const KilnTensorInfo& info) {
    PyObject* const item = PyList_GET_ITEM(arrays, index);
    if (PyTuple_Check(item) && PyTuple_GET_SIZE(item) == 2) return view_cuda_tensor(item);
    PyArrayObject* array = as_array(item);
    if (!PyArray_Check(array) || PyArray_ITEMSIZE(array) != (info.dtype.bits + 7) / 8)
      throw InternalError("an input is not an array of the model's type");
    if (!PyArray_ISCARRAY_RO(array)) {
      PyObject* const copy = own(PyArray_NewCopy(array, NPY_CORDER)).release();
      PyList_SetItem(arrays, index, copy);
      array = as_array(copy);
    }
    DLTensor tensor = kiln_tensor(&info, PyArray_DATA(array), PyArray_DIMS(array));
    tensor.ndim = PyArray_NDIM(array);
    return tensor;
  }

  Object new_array(const DLTensor& tensor, PyObject* dtype) {
    if (!PyArray_DescrCheck(dtype)) throw InternalError("an output's type is not a dtype");
    const size_t bytes = byte_size(tensor);
    std::unique_ptr<Recycler::Loan> loan = bytes >= Recycler::kSmallest ? recycler_->lend(bytes) : nullptr;
    Object array = own(PyArray_NewFromDescr(&PyArray_Type, reinterpret_cast<PyArray_Descr*>(Py_NewRef(dtype)),
                                            tensor.ndim, tensor.shape, nullptr, loan ? loan->block.get() : nullptr,
                                            loan ? NPY_ARRAY_CARRAY : 0, nullptr));
    if (!loan) return array;
    const auto end_loan = [](PyObject* self) {
      delete static_cast<Recycler::Loan*>(PyCapsule_GetPointer(self, nullptr));
    };
    Object owner = own(PyCapsule_New(loan.get(), nullptr, end_loan));
    static_cast<void>(loan.release());
    if (PyArray_SetBaseObject(as_array(array.get()), owner.release()) != 0) throw PythonError();
    return array;
  }

  Object run_on(Lane& lane, PyObject* arrays, PyObject* dtypes, uint8_t* stop) {
    for (Py_ssize_t i = 0; i < std::ssize(inputs_); ++i) lane.inputs[i] = view_input(arrays, i, inputs_[i]);
    if (has_static_outputs_) {
      for (size_t i = 0; i < outputs_.size(); ++i) lane.outputs[i] = kiln_tensor(&outputs_[i], nullptr, nullptr);
    } else {
      lane.context.output_shapes(lane.inputs, lane.outputs);
    }

    // The model writes straight into the arrays of those outputs whose sizes are known by now.
    Object results = make_list(std::ssize(outputs_), [&](Py_ssize_t i) {
      DLTensor& tensor = lane.outputs[i];
      if (!is_known(tensor.shape, tensor.ndim)) return own(Py_NewRef(Py_None));
      Object array = new_array(tensor, PyList_GET_ITEM(dtypes, i));
      tensor.data = PyArray_DATA(as_array(array.get()));
      return array;
    });
    lane.watch.watch(stop, [&] { lane.context.run(lane.inputs, lane.outputs); });
    for (Py_ssize_t i = 0; i < std::ssize(outputs_); ++i) {
      if (PyList_GET_ITEM(results.get(), i) != Py_None) continue;
      Object array = new_array(lane.outputs[i], PyList_GET_ITEM(dtypes, i));
      std::memcpy(PyArray_DATA(as_array(array.get())), lane.outputs[i].data, byte_size(lane.outputs[i]));
      PyList_SetItem(results.get(), i, array.release());
    }
    return results;
  }

  Model model_;
  std::span<const KilnTensorInfo> inputs_, outputs_;
  std::shared_ptr<Recycler> recycler_;
  KilnOptions options_ = kiln_default_options();
  bool has_static_outputs_ = false;
  int32_t lane_count_ = 0;
  std::vector<std::unique_ptr<Lane>> idle_;
};

Object describe_tensor(const KilnTensorInfo& info) {
  const Object shape = make_list(info.ndim, [&](Py_ssize_t axis) {
    return info.shape[axis] < 0 ? to_str(info.dim_names[axis]) : own(PyLong_FromLongLong(info.shape[axis]));
  });
  return own(Py_BuildValue("iiO", info.dtype.code, info.dtype.bits, shape.get()));
}

Object describe_side(const KilnSignature& side) {
  return make_list(side.port_count, [&](Py_ssize_t i) {
    const KilnPort& port = side.ports[i];
    const Object tensors = make_list(
        port.tensor_count, [&](Py_ssize_t k) { return describe_tensor(side.tensors[port.first_tensor + k]); });
    return own(Py_BuildValue("OiiO", to_str(port.name).get(), port.is_sequence, port.is_optional, tensors.get()));
  });
}

Runner& runner_of(PyObject* handle) {
  void* const runner = PyCapsule_GetPointer(handle, nullptr);
  if (runner == nullptr) throw PythonError();
  return *static_cast<Runner*>(runner);
}

PyObject* open_library(PyObject* /*module*/, PyObject* args) {
  const char* path = nullptr;
  int threads = 0, gpu = 0;
  const char* on = nullptr;
  if (PyArg_ParseTuple(args, "yisi", &path, &threads, &on, &gpu) == 0) return nullptr;
  return guarded([&] {
    const auto load = [&] {
      const WithoutGil released;
      return remote::Host(on).load(path);
    };
    auto runner = std::make_unique<Runner>(load(), threads, gpu);
    Object handle = own(PyCapsule_New(runner.get(), nullptr, [](PyObject* self) { delete &runner_of(self); }));
    static_cast<void>(runner.release());
    return handle;
  });
}

PyObject* resolve_target(PyObject* /*module*/, PyObject* args) {
  const char *on = nullptr, *target = nullptr;
  if (PyArg_ParseTuple(args, "ss", &on, &target) == 0) return nullptr;
  return guarded([&] {
    const auto ask = [&] {
      const WithoutGil released;
      return remote::Host(on).resolve(target);
    };
    return to_str(ask());
  });
}

PyObject* describe(PyObject* /*module*/, PyObject* handle) {
  return guarded([&] {
    const KilnModelInfo& info = runner_of(handle).info();
    return own(PyTuple_Pack(3, describe_side(info.inputs).get(), describe_side(info.outputs).get(),
                            to_str(info.targets).get()));
  });
}

PyObject* reserve(PyObject* /*module*/, PyObject* handle) {
  return guarded([&] {
    runner_of(handle).reserve();
    return own(Py_NewRef(Py_None));
  });
}

PyObject* gpu_name(PyObject* /*module*/, PyObject* handle) {
  return guarded([&] { return to_str(runner_of(handle).gpu_name()); });
}

PyObject* run(PyObject* /*module*/, PyObject* const* args, Py_ssize_t count) {
  return guarded([&] {
    if (count != 4) throw InternalError("run takes four arguments");
    const bool has_flag = PyByteArray_Check(args[3]) && PyByteArray_GET_SIZE(args[3]) > 0;
    auto* const stop = has_flag ? reinterpret_cast<uint8_t*>(PyByteArray_AS_STRING(args[3])) : nullptr;
    return runner_of(args[0]).run(args[1], args[2], stop);
  });
}

PyMethodDef functions[] = {
    {"open_library", open_library, METH_VARARGS},
    {"resolve_target", resolve_target, METH_VARARGS},
    {"describe", describe, METH_O},
    {"reserve", reserve, METH_O},
    {"gpu_name", gpu_name, METH_O},
    {"run", reinterpret_cast<PyCFunction>(reinterpret_cast<void (*)()>(run)), METH_FASTCALL},
    {},
};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tensorkiln._runtime", nullptr, -1, functions};

}  // namespace
}  // namespace kiln::python

PyMODINIT_FUNC PyInit__runtime() {
  import_array();
  return PyModule_Create(&kiln::python::definition);
}
