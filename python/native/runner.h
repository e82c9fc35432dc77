#pragma once
// Runs a library on flat lists of arrays. Only the file that imports NumPy's C API may include this.

#include "binding.h"

#define NPY_NO_DEPRECATED_API NPY_1_7_API_VERSION
#include <numpy/arrayobject.h>

#include <algorithm>
#include <cstring>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "kiln/model.h"
#include "recycler.h"
#include "run_watch.h"

namespace kiln::python {

// Arrays go through NumPy's own C API. nb::ndarray refuses the types of ml_dtypes, and takes 0.64 us for one input and
// one output where this takes 0.12, when the whole run of a tiny model is 1.3.
inline PyArrayObject* as_array(nb::handle object) { return reinterpret_cast<PyArrayObject*>(object.ptr()); }

inline nb::object own(PyObject* made) {
  if (made == nullptr) throw nb::python_error();
  return nb::steal(made);
}

inline bool is_known(const int64_t* shape, int32_t rank) {
  return std::none_of(shape, shape + rank, [](int64_t size) { return size < 0; });
}

inline size_t byte_size(const DLTensor& tensor) {
  size_t bytes = (tensor.dtype.bits + 7) / 8;
  for (const int64_t size : std::span(tensor.shape, tensor.ndim)) bytes *= size;
  return bytes;
}

/// The tensor of a _device.CudaTensor, which starts the DLManagedTensor in its capsule.
inline DLTensor view_cuda_tensor(const nb::tuple& pair) {
  PyObject* const capsule = pair[0].ptr();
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

  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  [[nodiscard]] const KilnModelInfo& info() const { return model_.info(); }

  [[nodiscard]] std::span<const KilnState> states() const { return model_.states(); }

  void reserve() { idle_.push_back(take_lane()); }

  std::string gpu_name() {
    reserve();
    return std::string(idle_.back()->context.gpu_name());
  }

  nb::list run(const nb::list& arrays, const nb::list& dtypes, std::optional<nb::bytearray> flag) {
    if (arrays.size() != inputs_.size() || dtypes.size() != outputs_.size())
      throw InternalError("a run needs a list of the input arrays and one of the output types");
    auto* const stop = flag && flag->size() > 0 ? static_cast<uint8_t*>(flag->data()) : nullptr;
    std::unique_ptr<Lane> lane = take_lane();
    try {
      nb::list results = run_on(*lane, arrays, dtypes, stop);
      idle_.push_back(std::move(lane));
      return results;
    } catch (...) {
      idle_.push_back(std::move(lane));
      throw;
    }
  }

 private:
  friend class Stream;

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
  static DLTensor view_input(const nb::list& arrays, size_t index, const KilnTensorInfo& info) {
    const nb::handle item = arrays[index];
    if (nb::isinstance<nb::tuple>(item) && nb::len(item) == 2) return view_cuda_tensor(nb::borrow<nb::tuple>(item));
    if (!PyArray_Check(item.ptr()) || PyArray_ITEMSIZE(as_array(item)) != (info.dtype.bits + 7) / 8)
      throw InternalError("an input is not an array of the model's type");
    if (!PyArray_ISCARRAY_RO(as_array(item))) arrays[index] = own(PyArray_NewCopy(as_array(item), NPY_CORDER));
    PyArrayObject* const array = as_array(arrays[index]);
    DLTensor tensor = kiln_tensor(&info, PyArray_DATA(array), PyArray_DIMS(array));
    tensor.ndim = PyArray_NDIM(array);
    return tensor;
  }

  nb::object new_array(const DLTensor& tensor, nb::handle dtype) {
    if (!PyArray_DescrCheck(dtype.ptr())) throw InternalError("an output's type is not a dtype");
    const size_t bytes = byte_size(tensor);
    std::unique_ptr<Recycler::Loan> loan = bytes >= Recycler::kSmallest ? recycler_->lend(bytes) : nullptr;
    nb::object array = own(PyArray_NewFromDescr(&PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.inc_ref().ptr()),
                                                tensor.ndim, tensor.shape, nullptr, loan ? loan->block.get() : nullptr,
                                                loan ? NPY_ARRAY_CARRAY : 0, nullptr));
    if (!loan) return array;
    nb::capsule owner(loan.get(), [](void* ended) noexcept { delete static_cast<Recycler::Loan*>(ended); });
    static_cast<void>(loan.release());
    if (PyArray_SetBaseObject(as_array(array), owner.release().ptr()) != 0) throw nb::python_error();
    return array;
  }

  nb::object copy_of(const DLTensor& tensor, nb::handle dtype) {
    nb::object array = new_array(tensor, dtype);
    std::memcpy(PyArray_DATA(as_array(array)), tensor.data, byte_size(tensor));
    return array;
  }

  nb::list run_on(Lane& lane, const nb::list& arrays, const nb::list& dtypes, uint8_t* stop) {
    for (size_t i = 0; i < inputs_.size(); ++i) lane.inputs[i] = view_input(arrays, i, inputs_[i]);
    if (has_static_outputs_) {
      for (size_t i = 0; i < outputs_.size(); ++i) lane.outputs[i] = kiln_tensor(&outputs_[i], nullptr, nullptr);
    } else {
      lane.context.output_shapes(lane.inputs, lane.outputs);
    }

    // The model writes straight into the arrays of those outputs whose sizes are known by now.
    nb::list results;
    for (size_t i = 0; i < outputs_.size(); ++i) {
      DLTensor& tensor = lane.outputs[i];
      const nb::object array = is_known(tensor.shape, tensor.ndim) ? new_array(tensor, dtypes[i]) : nb::none();
      if (!array.is_none()) tensor.data = PyArray_DATA(as_array(array));
      results.append(array);
    }
    lane.watch.watch(stop, [&] { lane.context.run(lane.inputs, lane.outputs); });
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (results[i].is_none()) results[i] = copy_of(lane.outputs[i], dtypes[i]);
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

}  // namespace kiln::python
