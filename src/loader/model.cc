#include "kiln/model.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <new>
#include <string>
#include <system_error>
#include <utility>

#include "loader/elf.h"
#include "loader/proxy.h"

namespace kiln {
namespace {

class OpenFile {
 public:
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  explicit OpenFile(const std::filesystem::path& path) : fd_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
    if (fd_ < 0) throw Error("cannot open " + path.string() + ": " + std::generic_category().message(errno));
  }
  OpenFile(const OpenFile&) = delete;
  OpenFile& operator=(const OpenFile&) = delete;
  ~OpenFile() { close(fd_); }

  [[nodiscard]] int fd() const { return fd_; }

 private:
  int fd_;
};

/// dlopen gives the library that it already holds under a name without looking at the file. So this spells the path
/// in a way that is particular to the file, with its inode number in binary as "./" and ".//" before the last name.
/// A loaded file keeps its number to itself even once it is replaced.
std::string spelling_for_inode(const std::filesystem::path& path, int file) {
  struct stat status{};
  fstat(file, &status);
  const std::filesystem::path absolute = std::filesystem::absolute(path);
  std::string spelling = absolute.parent_path().string() + "/";
  for (ino_t bits = status.st_ino; bits != 0; bits >>= 1) spelling += (bits & 1) != 0 ? "./" : ".//";
  return spelling + absolute.filename().string();
}

/// For another architecture's library, dlopen would say that there is no such file.
void check_architecture(int file, const std::string& path) {
  const std::string architecture = library_architecture(file, path);
  if (architecture == kHostArchitecture) return;
  throw Error(path + " was compiled for " + architecture + ", and this machine is " + kHostArchitecture)
      .help(
          architecture == "aarch64"
              ? "run it with --on ssh://HOST or --on qemu (in Python, load it with on=), or compile it without --target"
              : "compile it again with --target aarch64");
}

/// Only the bytes of tensors travel to another process.
void require_cpu_memory(std::span<const DLTensor> tensors) {
  for (const DLTensor& tensor : tensors) {
    if (tensor.data == nullptr || tensor.device.device_type == kDLCPU) continue;
    throw Error("a tensor is not in CPU memory, and the model runs in another process").help("copy it to the CPU");
  }
}

/// A library of the first version has no code for a GPU, so it should ignore those options, not refuse them as unknown.
KilnOptions options_for(const KilnApi& api, KilnOptions options) {
  if (api.abi_version == 1) options.gpu = 0, options.gpu_queue = nullptr;
  return options;
}

}  // namespace

Model::Model(const std::filesystem::path& path) {
  const OpenFile file(path);
  const std::string symbol = find_api_symbol(file.fd(), path.string());
  check_architecture(file.fd(), path.string());
  const std::string spelling = spelling_for_inode(path, file.fd());
  void* const handle = dlopen(spelling.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (handle == nullptr) {
    std::string_view reason = dlerror();
    if (reason.starts_with(spelling + ": ")) reason.remove_prefix(spelling.size() + 2);
    throw Error("cannot load " + path.string() + ": " + std::string(reason))
        .help("check that its folder is not mounted noexec");
  }
  library_.reset(handle, dlclose);

  const auto get_api = reinterpret_cast<const KilnApi* (*)()>(dlsym(handle, symbol.c_str()));
  if (get_api == nullptr) throw Error(path.string() + " changed while it was being loaded").help("load it again");
  api_ = get_api();
  if (api_->abi_version > KILN_ABI_VERSION) {
    throw Error(path.string() + " has ABI version " + std::to_string(api_->abi_version) +
                ", and this tensorkiln knows versions up to " + std::to_string(KILN_ABI_VERSION))
        .help("upgrade tensorkiln, or compile the model again with this one");
  }
  info_ = api_->describe();
  if (info_ == nullptr) throw std::bad_alloc();
}

Model::Model(std::shared_ptr<ModelProxy> proxy) : proxy_(std::move(proxy)), info_(&proxy_->info()) {}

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
  const KilnOptions understood = options_for(model_.api(), options);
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
  const KilnStatus status = model_.api().run(context_.get(), inputs.data(), static_cast<int32_t>(inputs.size()),
                                             outputs.data(), static_cast<int32_t>(outputs.size()));
  if (status != KILN_OK) throw Error(model_.api().last_error(context_.get()));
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
  const KilnStatus status =
      model_.api().output_shapes(context_.get(), inputs.data(), static_cast<int32_t>(inputs.size()), outputs.data(),
                                 static_cast<int32_t>(outputs.size()));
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
  return model_.api().abi_version == 1 ? "" : model_.api().gpu_name(context_.get());
}

}  // namespace kiln
