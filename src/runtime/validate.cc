#include "runtime/validate.h"

#include <algorithm>
#include <cstring>

#include "runtime/dtype.h"

namespace kiln::runtime {
namespace {

constexpr int32_t kMostAxesShown = 64;

/// Stands for the data of an empty tensor, of which a kernel may read one element.
alignas(kAlignment) std::byte empty_tensor[kAlignment];

Message& operator<<(Message& message, DLDataType type) {
  if (const char* name = name_of(type)) return message << name;
  return message << "(DLPack code " << type.code << ", " << type.bits << " bits, " << type.lanes << " lanes)";
}

Message& fail_input(Context& context, const DLTensor* inputs, int32_t index) {
  return context.fail(KILN_INVALID_ARGUMENT) << Subject{Side::kInput, index} << " must be "
                                             << kiln_model_info.input_tensors[index] << ", but is " << inputs[index];
}

bool check_count(Context& context, const char* what, const DLTensor* tensors, int32_t count, int32_t expected) {
  if (tensors == nullptr) count = 0;
  if (count == expected) return true;
  context.fail(KILN_INVALID_ARGUMENT) << "the model has " << expected << " " << what << " tensor"
                                      << (expected == 1 ? "" : "s") << ", but was given " << count;
  return false;
}

struct Axis {
  int32_t tensor = -1, axis = 0;
};

Axis first_axis_named(const VersionInfo& version, const char* name) {
  for (int32_t i = 0;; ++i) {
    for (int32_t axis = 0; axis < version.inputs[i].rank; ++axis) {
      const char* other = version.inputs[i].axes[axis].name;
      if (other == name || (other != nullptr && std::strcmp(other, name) == 0)) return {i, axis};
    }
  }
}

/// The first input whose rank the version cannot take, or -1.
int32_t find_other_rank(const VersionInfo& version, const DLTensor* inputs) {
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i)
    if (inputs[i].ndim != version.inputs[i].rank) return i;
  return -1;
}

/// An axis whose size the version cannot take; its tensor is -1 if there is none. The ranks must be the version's.
Axis find_misfit(const VersionInfo& version, const DLTensor* inputs) {
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    for (int32_t axis = 0; axis < inputs[i].ndim; ++axis) {
      const AxisInfo& info = version.inputs[i].axes[axis];
      const int64_t size = inputs[i].shape[axis];
      if (size < info.lower || size > info.upper) return {i, axis};
      if (info.name == nullptr) continue;
      const Axis first = first_axis_named(version, info.name);
      if (size != inputs[first.tensor].shape[first.axis]) return {i, axis};
    }
  }
  return {};
}

void report_other_rank(Context& context, const DLTensor* inputs, int32_t index) {
  const auto differs = [&](const VersionInfo& version) {
    return version.inputs[index].rank != kiln_model_info.input_tensors[index].rank;
  };
  fail_input(context, inputs, index) << (std::ranges::any_of(versions(), differs)
                                             ? "\n  note: the library has versions for several ranks of it, but none "
                                               "for these inputs together\n  help: compile the model with --shape for "
                                               "it, with -1 for each size that varies"
                                             : "\n  help: give it that number of axes");
}

void report_misfit(Context& context, const VersionInfo& version, const DLTensor* inputs, Axis misfit) {
  const AxisInfo& info = version.inputs[misfit.tensor].axes[misfit.axis];
  const int64_t size = inputs[misfit.tensor].shape[misfit.axis];
  Message& message = fail_input(context, inputs, misfit.tensor);
  message << "\n  note: axis " << misfit.axis << " is " << size;
  if (info.name == nullptr) {
    message << ", and the model was compiled for " << info.lower
            << "\n  help: resize the input, or compile the model with that axis dynamic or of this size";
  } else if (size < info.lower || size > info.upper) {
    message << ", and " << info.name << " must be from " << info.lower << " to " << info.upper;
  } else {
    const Axis first = first_axis_named(version, info.name);
    message << ", but " << info.name << " is " << inputs[first.tensor].shape[first.axis] << " on axis " << first.axis
            << " of " << Subject{Side::kInput, first.tensor} << "\n  help: give axes of one name the same size";
  }
}

bool is_too_large(const DLTensor& tensor) {
  int64_t count = 1;
  for (const int64_t size : std::span(tensor.shape, tensor.ndim)) count = std::min(count * size, kMaxElements + 1);
  return count > kMaxElements;
}

void report_no_version(Context& context, const DLTensor* inputs) {
  const VersionInfo* general = nullptr;
  for (const VersionInfo& version : versions())
    if (find_other_rank(version, inputs) < 0) general = &version;
  if (general == nullptr) return report_other_rank(context, inputs, find_other_rank(versions().back(), inputs));
  if (const Axis misfit = find_misfit(*general, inputs); misfit.tensor >= 0)
    return report_misfit(context, *general, inputs, misfit);
  context.fail(KILN_UNSUPPORTED_CPU) << "the library has no code for inputs of these shapes on this CPU";
}

bool choose_version(Context& context, const DLTensor* inputs) {
  const auto chosen = std::ranges::find_if(
      versions(), [&](const VersionInfo& version) { return context.can_run(version) && fits(version, inputs); });
  if (chosen == versions().end()) {
    report_no_version(context, inputs);
    return false;
  }
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    if (!is_too_large(inputs[i])) continue;
    context.fail(KILN_INVALID_ARGUMENT) << Subject{Side::kInput, i} << " is " << inputs[i]
                                        << ", and a tensor holds at most " << kMaxElements
                                        << " elements\n  help: run it in smaller parts";
    return false;
  }
  context.first_fit = &*chosen;
  return true;
}

bool is_dense(const DLTensor& tensor) {
  if (tensor.strides == nullptr) return true;
  int64_t stride = 1;
  for (int32_t axis = tensor.ndim - 1; axis >= 0; stride *= tensor.shape[axis--])
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != stride) return false;
  return true;
}

std::nullptr_t refuse(Context& context, Subject subject, const char* fault) {
  context.fail(KILN_INVALID_ARGUMENT) << subject << fault;
  return nullptr;
}

}  // namespace

Message& operator<<(Message& message, const DLTensor& tensor) {
  message << tensor.dtype;
  if (tensor.ndim < 0 || tensor.ndim > kMostAxesShown || (tensor.ndim > 0 && tensor.shape == nullptr))
    return message << " of rank " << tensor.ndim << " with no valid shape";
  message << "[";
  for (int32_t axis = 0; axis < tensor.ndim; ++axis) message << (axis == 0 ? "" : ", ") << tensor.shape[axis];
  return message << "]";
}

Message& operator<<(Message& message, const TensorInfo& tensor) {
  message << to_dlpack(tensor.dtype) << "[";
  for (int32_t axis = 0; axis < tensor.rank; ++axis) {
    message << (axis == 0 ? "" : ", ");
    const AxisInfo& info = tensor.axes[axis];
    info.name != nullptr ? message << info.name : message << info.lower;
  }
  return message << "]";
}

Message& operator<<(Message& message, Subject subject) {
  const bool is_input = subject.side == Side::kInput;
  const PortInfo* port = is_input ? kiln_model_info.inputs : kiln_model_info.outputs;
  while (subject.index >= port->first_tensor + port->tensor_count) ++port;
  const int32_t part = subject.index - port->first_tensor - (port->is_optional != 0 ? 1 : 0);
  if (part < 0) message << "the presence flag of ";
  if (part >= 0 && port->is_sequence != 0) message << (part == 0 ? "the elements of " : "the shapes of ");
  return message << (is_input ? "input \"" : "output \"") << port->name << "\"";
}

bool fits(const VersionInfo& version, const DLTensor* inputs) {
  return find_other_rank(version, inputs) < 0 && find_misfit(version, inputs).tensor < 0;
}

bool has_type_and_rank(const DLTensor& tensor, const TensorInfo& info) {
  return same_type(tensor.dtype, to_dlpack(info.dtype)) && tensor.ndim == info.rank &&
         (tensor.ndim == 0 || tensor.shape != nullptr);
}

bool check_layout(Context& context, Subject subject, const DLTensor& tensor) {
  if (tensor.data != nullptr && is_dense(tensor)) return true;
  refuse(context, subject,
         tensor.data == nullptr ? " has no data" : " is not dense and row-major\n  help: pass a contiguous copy");
  return false;
}

void* checked_data(Context& context, Subject subject, const DLTensor& tensor) {
  if (std::find(tensor.shape, tensor.shape + tensor.ndim, 0) != tensor.shape + tensor.ndim) return empty_tensor;
  if (tensor.device.device_type != kDLCPU) {
    return refuse(context, subject,
                  context.lacks_gpu ? " is not in CPU memory, and the model runs on the CPU for want of a usable GPU"
                                      "\n  help: to be told why, compile it for the GPU alone"
                                    : " is not in CPU memory, and the model runs on the CPU"
                                      "\n  help: its device must be kDLCPU, unless you compile the model for that GPU");
  }
  if (!check_layout(context, subject, tensor)) return nullptr;
  std::byte* const data = static_cast<std::byte*>(tensor.data) + tensor.byte_offset;
  if ((reinterpret_cast<uintptr_t>(data) & (element_bytes(tensor.dtype) - 1)) != 0)
    return refuse(context, subject, " is not aligned to the size of its elements\n  help: pass an aligned copy");
  return data;
}

bool check_input_count(Context& context, const DLTensor* inputs, int32_t count) {
  return check_count(context, "input", inputs, count, kiln_model_info.input_tensor_count);
}

bool check_output_count(Context& context, const DLTensor* outputs, int32_t count) {
  return check_count(context, "output", outputs, count, kiln_model_info.output_tensor_count);
}

bool bind_input_shapes(Context& context, const DLTensor* inputs, int32_t count) {
  if (!check_input_count(context, inputs, count)) return false;
  int64_t* sizes = context.input_sizes;
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    const DLTensor& input = inputs[i];
    const auto takes_rank = [&](const VersionInfo& version) { return version.inputs[i].rank == input.ndim; };
    if (std::ranges::none_of(versions(), takes_rank) || (input.ndim > 0 && input.shape == nullptr)) {
      report_other_rank(context, inputs, i);
      return false;
    }
    const int32_t dtype = kiln_model_info.input_tensors[i].dtype;
    if (!same_type(input.dtype, to_dlpack(dtype))) {
      fail_input(context, inputs, i) << "\n  help: convert it to that type";
      return false;
    }
    if (context.inputs[i].rank != input.ndim) context.first_fit = nullptr;
    context.inputs[i] = {nullptr, sizes, input.ndim, dtype};
    for (const int64_t size : std::span(input.shape, input.ndim)) {
      if (*sizes != size) context.first_fit = nullptr;
      *sizes++ = size;
    }
  }
  return context.first_fit != nullptr || choose_version(context, inputs);
}

bool bind_input_data(Context& context, const DLTensor* inputs) {
  for (int32_t i = 0; i < kiln_model_info.input_tensor_count; ++i) {
    context.inputs[i].data = checked_data(context, {Side::kInput, i}, inputs[i]);
    if (context.inputs[i].data == nullptr) return false;
  }
  return true;
}

bool check_output_buffer(Context& context, int32_t index, const int64_t* shape) {
  const TensorInfo& info = context.version->outputs[index];
  const DLTensor& given = context.outputs[index];
  if (has_type_and_rank(given, info) && std::equal(shape, shape + info.rank, given.shape)) return true;
  const DLTensor result{.ndim = info.rank, .dtype = to_dlpack(info.dtype), .shape = const_cast<int64_t*>(shape)};
  context.fail(KILN_INVALID_ARGUMENT) << Subject{Side::kOutput, index} << " is " << result
                                      << ", but the buffer for it is " << given
                                      << "\n  help: ask `output_shapes`, or pass NULL data for the context's memory";
  return false;
}

}  // namespace kiln::runtime
