#pragma once
// What stands behind a Model, and its Contexts, when the library is loaded in another process.

#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "kiln/abi.h"

namespace kiln {

/// Each function is as Context's.
class ContextProxy {
 public:
  virtual ~ContextProxy() = default;

  virtual void run(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) = 0;
  virtual std::vector<double> time(std::span<const DLTensor> inputs, int least, int most, double seconds) = 0;
  virtual void output_shapes(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) = 0;
  virtual void step(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) = 0;
  virtual void reset_states() = 0;
  virtual DLTensor get_state(int32_t index) = 0;
  virtual void set_state(int32_t index, const DLTensor& value) = 0;
  virtual void begin_generation(const KilnGeneration& generation) = 0;
  /// Gives -1 once the text has ended.
  virtual int64_t next_token() = 0;
  virtual std::span<const KilnKernelProfile> profile() = 0;
  [[nodiscard]] virtual std::string_view gpu_name() const = 0;
};

class ModelProxy {
 public:
  virtual ~ModelProxy() = default;

  [[nodiscard]] virtual const KilnModelInfo& info() const = 0;
  /// Only `threads`, `profile`, `gpu`, `cancel` and `random_series` of the options apply. Sub-byte types are padded.
  virtual std::unique_ptr<ContextProxy> create(const KilnOptions& options) = 0;
};

}  // namespace kiln
