#include "kiln/model.h"

#include <algorithm>
#include <chrono>
#include <new>
#include <string>
#include <utility>

#include "loader/library.h"
#include "loader/proxy.h"

namespace kiln {
namespace {

/// Only the bytes of tensors travel to another process.
void require_cpu_memory(std::span<const DLTensor> tensors) {
  for (const DLTensor& tensor : tensors) {
    if (tensor.data == nullptr || tensor.device.device_type == kDLCPU) continue;
    throw Error("a tensor is not in CPU memory, and the model runs in another process").help("copy it to the CPU");
  }
}

/// The first that was released.
constexpr uint32_t kOldestAbiVersion = 2;
constexpr uint32_t kFirstAbiWithStates = 4;

/// A library of version 2 should ignore the options that it lacks, not refuse them.
KilnOptions options_for(const Model& model, KilnOptions options) {
  if (model.api().abi_version >= 3) return options;
  for (const KilnSignature& side : {model.info().inputs, model.info().outputs}) {
    for (const KilnTensorInfo& tensor : std::span(side.tensors, side.tensor_count)) {
      if (tensor.dtype.bits >= 8 || options.pads_sub_byte_types != 0) continue;
      throw Error("the library has ABI version 2, and cannot pack the elements of \"" + std::string(tensor.name) + "\"")
          .help("give each a byte and set KilnOptions.pads_sub_byte_types, or compile the model again");
    }
  }
  options.size = std::min(options.size, offsetof(KilnOptions, cancel));
  return options;
}

}  // namespace

Model::Model(const std::filesystem::path& path) {
  Library library = load_library(path.string());
  library_ = std::move(library.handle);
  api_ = library.api;
  if (const uint32_t version = api_->abi_version; version < kOldestAbiVersion || version > KILN_ABI_VERSION) {
    throw Error(path.string() + " has ABI version " + std::to_string(version) +
                ", and this tensorkiln loads versions " + std::to_string(kOldestAbiVersion) + " to " +
                std::to_string(KILN_ABI_VERSION))
        .help(version < kOldestAbiVersion ? "compile the model again"
                                          : "upgrade tensorkiln, or compile the model again with this one");
  }
  info_ = api_->describe();
  if (info_ == nullptr) throw std::bad_alloc();
}

Model::Model(std::shared_ptr<ModelProxy> proxy) : proxy_(std::move(proxy)), info_(&proxy_->info()) {}

std::span<const KilnState> Model::states() const {
  if (info().abi_version < kFirstAbiWithStates) return {};
  return {info().states, static_cast<size_t>(info().state_count)};
}

const KilnPort& Model::input(std::string_view name) const {
  const std::span ports(info().inputs.ports, info().inputs.port_count);
  for (const KilnPort& port : ports)
    if (name == port.name) return port;
  std::string names;
  for (const KilnPort& port : ports) names += (names.empty() ? "\"" : ", \"") + std::string(port.name) + "\"";
  throw Error("the model has no input named \"" + std::string(name) + "\"")
      .help(ports.empty() ? "it takes no inputs" : "its inputs are " + names);
}

Context::Context(Model model, const KilnOptions& options)
    : model_(std::move(model)), context_(nullptr, model_.proxy_ ? nullptr : model_.api().destroy) {
  if (model_.proxy_) {
    if (options.gpu_queue != nullptr)
      throw Error("a model that runs in another process cannot use this one's GPU queue").help("leave gpu_queue null");
    proxy_ = model_.proxy_->create(options);
    return;
  }
  KilnContext* context = nullptr;
  const KilnOptions understood = options_for(model_, options);
  const KilnStatus status = model_.api().create(&understood, &context);
  context_.reset(context);
  if (status != KILN_OK) throw Error(model_.api().last_error(context));
}

void Context::run(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) {
  if (proxy_) {
    require_cpu_memory(inputs);
    require_cpu_memory(outputs);
    return proxy_->run(inputs, outputs);
  }
  check(model_.api().run(context_.get(), inputs.data(), static_cast<int32_t>(inputs.size()), outputs.data(),
                         static_cast<int32_t>(outputs.size())));
}

std::vector<DLTensor> Context::run(std::span<const DLTensor> inputs) {
  std::vector<DLTensor> outputs(model_.info().outputs.tensor_count);
  run(inputs, outputs);
  return outputs;
}

std::vector<double> Context::time(std::span<const DLTensor> inputs, int least, int most, double seconds) {
  if (proxy_) {
    require_cpu_memory(inputs);
    return proxy_->time(inputs, least, most, seconds);
  }
  using Clock = std::chrono::steady_clock;
  const auto since = [](Clock::time_point start) {
    return std::chrono::duration<double>(Clock::now() - start).count();
  };
  std::vector<double> times;
  for (const auto first = Clock::now();
       std::ssize(times) < least || (std::ssize(times) < most && since(first) < seconds);) {
    const auto start = Clock::now();
    run(inputs);
    times.push_back(since(start));
  }
  return times;
}

void Context::output_shapes(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) {
  if (proxy_) return proxy_->output_shapes(inputs, outputs);
  check(model_.api().output_shapes(context_.get(), inputs.data(), static_cast<int32_t>(inputs.size()), outputs.data(),
                                   static_cast<int32_t>(outputs.size())));
}

void Context::step(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) {
  require_states();
  if (proxy_) {
    // The states' entries may hold anything.
    std::vector<DLTensor> given(inputs.begin(), inputs.end()), wanted(outputs.begin(), outputs.end());
    for (const KilnState& state : model_.states()) {
      if (state.input < std::ssize(given)) given[state.input] = {};
      if (state.output < std::ssize(wanted)) wanted[state.output] = {};
    }
    require_cpu_memory(given);
    require_cpu_memory(wanted);
    proxy_->step(given, wanted);
    for (const KilnState& state : model_.states()) wanted[state.output] = outputs[state.output];
    std::ranges::copy(wanted, outputs.begin());
    return;
  }
  check(model_.api().step(context_.get(), inputs.data(), static_cast<int32_t>(inputs.size()), outputs.data(),
                          static_cast<int32_t>(outputs.size())));
}

void Context::reset_states() {
  require_states();
  proxy_ ? proxy_->reset_states() : check(model_.api().reset_states(context_.get()));
}

DLTensor Context::get_state(int32_t index) {
  require_states();
  if (proxy_) return proxy_->get_state(index);
  DLTensor value{};
  check(model_.api().get_state(context_.get(), index, &value));
  return value;
}

void Context::set_state(int32_t index, const DLTensor& value) {
  require_states();
  if (!proxy_) return check(model_.api().set_state(context_.get(), index, &value));
  require_cpu_memory({&value, 1});
  proxy_->set_state(index, value);
}

void Context::begin_generation(const KilnGeneration& generation) {
  require_states();
  if (!proxy_) return check(model_.api().begin_generation(context_.get(), &generation));
  require_cpu_memory({generation.inputs, static_cast<size_t>(generation.input_count)});
  proxy_->begin_generation(generation);
}

std::optional<int64_t> Context::next_token() {
  require_states();
  int64_t token = proxy_ ? proxy_->next_token() : -1;
  if (!proxy_) check(model_.api().next_token(context_.get(), &token));
  return token < 0 ? std::nullopt : std::optional(token);
}

void Context::require_states() const {
  if (const uint32_t version = model_.info().abi_version; version < kFirstAbiWithStates) {
    throw Error("the library has ABI version " + std::to_string(version) + ", which has no states and cannot generate")
        .help("compile the model again");
  }
}

void Context::check(KilnStatus status) const {
  if (status != KILN_OK) throw Error(model_.api().last_error(context_.get()));
}

std::span<const KilnKernelProfile> Context::profile() const {
  if (proxy_) return proxy_->profile();
  int32_t count = 0;
  const KilnKernelProfile* entries = model_.api().profile(context_.get(), &count);
  return {entries, static_cast<size_t>(count)};
}

std::string_view Context::gpu_name() const {
  if (proxy_) return proxy_->gpu_name();
  return model_.api().gpu_name(context_.get());
}

}  // namespace kiln
