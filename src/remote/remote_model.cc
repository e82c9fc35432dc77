#include "remote/remote_model.h"

#include <algorithm>

#include "loader/proxy.h"

namespace kiln::remote {
namespace {

/// A file or a context that the runner holds for as long as this exists.
class Held {
 public:
  Held(std::shared_ptr<Connection> connection, uint64_t id) : connection_(std::move(connection)), id_(id) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() { connection_->release(id_); }

  [[nodiscard]] const std::shared_ptr<Connection>& connection() const { return connection_; }
  [[nodiscard]] uint64_t id() const { return id_; }

 private:
  std::shared_ptr<Connection> connection_;
  uint64_t id_;
};

bool have_one_type(const DLTensor& a, const DLTensor& b) {
  return a.dtype.code == b.dtype.code && a.dtype.bits == b.dtype.bits &&
         std::ranges::equal(std::span(a.shape, a.ndim), std::span(b.shape, b.ndim));
}

class RemoteContext final : public ContextProxy {
 public:
  RemoteContext(const Held& model, const KilnOptions& options)
      : held_(model.connection(), model.connection()->new_id()), cancel_(options.cancel) {
    Reader reply = ask(Frame::kCreate, Writer()
                                           .put(model.id())
                                           .put(held_.id())
                                           .put(options.threads)
                                           .put(options.profile)
                                           .put(options.gpu)
                                           .put(options.random_series));
    gpu_name_ = reply.text();
  }

  void run(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) override {
    run_or_step(Frame::kRun, inputs, outputs);
  }

  std::vector<double> time(std::span<const DLTensor> inputs, int least, int most, double seconds) override {
    Reader reply = ask(Frame::kTime, Writer().put(held_.id()).tensors(inputs, true).put(least).put(most).put(seconds));
    const std::span times = reply.list<double>();
    return {times.begin(), times.end()};
  }

  void output_shapes(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) override {
    last_shapes_ = ask(Frame::kOutputShapes, Writer().put(held_.id()).tensors(inputs, false));
    std::ranges::copy(tensors_for(outputs, last_shapes_), outputs.begin());
  }

  void step(std::span<const DLTensor> inputs, std::span<DLTensor> outputs) override {
    run_or_step(Frame::kStep, inputs, outputs);
  }

  void reset_states() override { ask(Frame::kResetStates, Writer().put(held_.id())); }

  DLTensor get_state(int32_t index) override {
    last_state_ = ask(Frame::kGetState, Writer().put(held_.id()).put(index));
    DLTensor value{};
    return tensors_for({&value, 1}, last_state_).front();
  }

  void set_state(int32_t index, const DLTensor& value) override {
    ask(Frame::kSetState, Writer().put(held_.id()).put(index).tensors({&value, 1}, true));
  }

  void begin_generation(const KilnGeneration& generation) override {
    ask(Frame::kBeginGeneration, Writer().put(held_.id()).generation(generation));
  }

  int64_t next_token() override { return ask(Frame::kNextToken, Writer().put(held_.id())).get<int64_t>(); }

  /// The ABI lets a caller hold on to the names of an earlier profile.
  std::span<const KilnKernelProfile> profile() override {
    return profiles_.emplace_back(ask(Frame::kProfile, Writer().put(held_.id()))).kernels();
  }

  [[nodiscard]] std::string_view gpu_name() const override { return gpu_name_; }

 private:
  Reader ask(Frame kind, const Writer& payload) { return held_.connection()->request(kind, payload, cancel_); }

  void run_or_step(Frame kind, std::span<const DLTensor> inputs, std::span<DLTensor> outputs) {
    Reader reply = ask(kind, Writer().put(held_.id()).tensors(inputs, true));
    const std::span results = tensors_for(outputs, reply);
    for (size_t i = 0; i < outputs.size(); ++i) {
      DLTensor& output = outputs[i];
      if (output.data == nullptr || (!results_.empty() && output.data == results_[i].data)) {
        output = results[i];
      } else if (have_one_type(output, results[i])) {
        std::ranges::copy(bytes_of(results[i]), static_cast<char*>(output.data) + output.byte_offset);
      } else {
        throw Error("the buffer for output " + std::to_string(i) + " does not have the type and shape of the result");
      }
    }
    results_ = results;
    last_run_ = std::move(reply);
  }

  static std::span<DLTensor> tensors_for(std::span<DLTensor> outputs, Reader& reply) {
    const std::span tensors = reply.tensors();
    if (tensors.size() == outputs.size()) return tensors;
    throw Error("the model has " + std::to_string(tensors.size()) + " outputs, and there is room for " +
                std::to_string(outputs.size()));
  }

  Held held_;
  KilnCancel cancel_;
  std::string gpu_name_;
  Reader last_run_, last_shapes_, last_state_;
  std::span<DLTensor> results_;
  std::vector<Reader> profiles_;
};

class RemoteModel final : public ModelProxy {
 public:
  RemoteModel(const std::shared_ptr<Connection>& connection, const std::filesystem::path& library)
      : held_(connection, connection->upload(library)),
        reply_(connection->request(Frame::kLoad, Writer().put(held_.id()).text(library.string()))),
        info_(reply_.description()) {}

  [[nodiscard]] const KilnModelInfo& info() const override { return info_; }

  std::unique_ptr<ContextProxy> create(const KilnOptions& options) override {
    return std::make_unique<RemoteContext>(held_, options);
  }

 private:
  Held held_;
  Reader reply_;
  const KilnModelInfo& info_;
};

}  // namespace

Model load_model(const std::shared_ptr<Connection>& connection, const std::filesystem::path& library) {
  return Model(std::make_shared<RemoteModel>(connection, library));
}

}  // namespace kiln::remote
