#pragma once
// Loads and runs compiled models. Link kiln_loader, which needs none of the compiler.

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "kiln/abi.h"
#include "kiln/error.h"

namespace kiln {

class ContextProxy;
class ModelProxy;

/// A loaded library. Copies share it, and any thread may use it.
class Model {
 public:
  /// Copies what is at `path` now into memory, so the file may then be changed or removed. Throws Error if that is not
  /// a complete library made by tensorkiln, or needs a newer loader.
  explicit Model(const std::filesystem::path& path);

  /// For tensorkiln's own use: a library that another process has loaded. It has no `api`.
  explicit Model(std::shared_ptr<ModelProxy> proxy);

  [[nodiscard]] const KilnApi& api() const { return *api_; }
  [[nodiscard]] const KilnModelInfo& info() const { return *info_; }

  /// Empty for a library of before ABI version 4, whose `info` has no such fields.
  [[nodiscard]] std::span<const KilnState> states() const;

  /// The input of that name. Throws an Error that lists the inputs if there is none.
  [[nodiscard]] const KilnPort& input(std::string_view name) const;

 private:
  friend class Context;

  std::shared_ptr<void> library_;
  std::shared_ptr<ModelProxy> proxy_;
  const KilnApi* api_ = nullptr;
  const KilnModelInfo* info_ = nullptr;
};

/// The memory and threads with which one thread runs a model. It keeps the model loaded.
class Context {
 public:
  /// Throws Error if the options are wrong, or the CPU or the memory is not enough.
  explicit Context(Model model, const KilnOptions& options = kiln_default_options());

  Context(Context&&) noexcept = default;
  Context& operator=(Context&& other) noexcept {
    context_ = std::move(other.context_);  // First, while the code that destroys the old one is still loaded.
    proxy_ = std::move(other.proxy_);
    model_ = std::move(other.model_);
    return *this;
  }

  /// As KilnApi::run, but throws Error, also when KilnOptions::cancel ends it.
  void run(std::span<const DLTensor> inputs, std::span<DLTensor> outputs);
  /// Gives outputs that last until the next run.
  std::vector<DLTensor> run(std::span<const DLTensor> inputs);

  /// The seconds that each of several runs takes: `least` runs, then more until there are `most` or `seconds` are over.
  std::vector<double> time(std::span<const DLTensor> inputs, int least, int most, double seconds);

  /// As KilnApi::output_shapes, but throws Error.
  void output_shapes(std::span<const DLTensor> inputs, std::span<DLTensor> outputs);

  /// Each as the function of KilnApi, but throws Error, as it does for a library that is too old to have them.
  void step(std::span<const DLTensor> inputs, std::span<DLTensor> outputs);
  void reset_states();
  DLTensor get_state(int32_t index);
  void set_state(int32_t index, const DLTensor& value);
  void begin_generation(const KilnGeneration& generation);
  /// Empty once the text has ended.
  std::optional<int64_t> next_token();

  /// Totals over all runs; empty unless KilnOptions::profile was set.
  [[nodiscard]] std::span<const KilnKernelProfile> profile() const;

  /// As KilnApi::gpu_name.
  [[nodiscard]] std::string_view gpu_name() const;

 private:
  void require_states() const;
  void check(KilnStatus status) const;

  Model model_;
  std::unique_ptr<KilnContext, void (*)(KilnContext*)> context_;
  std::shared_ptr<ContextProxy> proxy_;
};

}  // namespace kiln
