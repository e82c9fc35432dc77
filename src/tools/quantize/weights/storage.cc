#include "tools/quantize/weights/storage.h"

#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "entry/input_files.h"
#include "frontends/onnx/model_limits.h"
#include "support/diagnostic.h"

namespace kiln::quantize {
namespace {

namespace fs = std::filesystem;
namespace io = google::protobuf::io;

/// A smaller tensor stays in the message, where other tools look for shapes and axes.
constexpr size_t kLeastExternalBytes = 1024;
constexpr int64_t kAlignment = 4096;

/// Saves a second copy of the model as one string.
class FileStream : public io::CopyingOutputStream {
 public:
  explicit FileStream(const OutputFile& file) : file_(file) {}

  bool Write(const void* buffer, int size) override {
    try {
      file_.write(offset_, {static_cast<const std::byte*>(buffer), static_cast<size_t>(size)});
    } catch (const Error&) {
      failure_ = std::current_exception();  // Protobuf also writes from destructors.
    }
    offset_ += size;
    return !failure_;
  }

  void throw_if_failed() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const OutputFile& file_;
  int64_t offset_ = 0;
  std::exception_ptr failure_;
};

void require_free_or_ours(const fs::path& data, const fs::path& model) {
  std::error_code ignored;
  if (!fs::exists(data, ignored) || fs::file_size(data, ignored) == 0) return;
  if (std::ranges::any_of(input_files(model), [&](const fs::path& own) { return fs::equivalent(own, data, ignored); }))
    return;
  throw error("cannot write the data {}: it would replace a file that is no part of {}", quote(data.string()),
              quote(model.string()))
      .help("give -o another name, or move that file away");
}

}  // namespace

Expr SourceTensors::constant(const pb::TensorProto& tensor) const {
  const bool is_external = tensor.data_location() == pb::TensorProto::EXTERNAL;
  onnx_frontend::ExternalData external(is_external ? std::optional(path_) : std::nullopt);
  return onnx_frontend::decode_tensor(tensor, {external, model_});
}

Bytes SourceTensors::external_bytes(const pb::TensorProto& tensor) const {
  const Expr value = constant(tensor);
  if (value.dtype() == DType::kBool || bit_width(value.dtype()) >= 8) return value.bytes();
  return onnx_frontend::ExternalData(path_).read(tensor, (value.bytes().view.size() * bit_width(value.dtype()) + 7) / 8,
                                                 1);
}

void for_each_external(pb::GraphProto& graph, const std::function<void(pb::TensorProto&)>& visit) {
  const auto dense = [&](pb::TensorProto& tensor) {
    if (tensor.data_location() == pb::TensorProto::EXTERNAL && tensor.raw_data().empty()) visit(tensor);
  };
  const auto sparse = [&](pb::SparseTensorProto& tensor) {
    if (tensor.has_values()) dense(*tensor.mutable_values());
    if (tensor.has_indices()) dense(*tensor.mutable_indices());
  };
  std::ranges::for_each(*graph.mutable_initializer(), dense);
  std::ranges::for_each(*graph.mutable_sparse_initializer(), sparse);
  for (Node& node : *graph.mutable_node()) {
    for (pb::AttributeProto& attribute : *node.mutable_attribute()) {
      if (attribute.has_t()) dense(*attribute.mutable_t());
      if (attribute.has_sparse_tensor()) sparse(*attribute.mutable_sparse_tensor());
      if (attribute.has_g()) for_each_external(*attribute.mutable_g(), visit);
      std::ranges::for_each(*attribute.mutable_tensors(), dense);
    }
  }
}

ModelWriter::ModelWriter(fs::path path, bool has_data_file, const Paths& inputs) : path_(std::move(path)) {
  check_destinations({{path_, FileKind::kQuantizedModel}}, inputs);
  if (!has_data_file) return;
  data_path_ = path_.string() + ".data";
  check_destinations({{data_path_, FileKind::kAttachment}}, inputs);
  require_free_or_ours(data_path_, path_);
  data_.emplace(data_path_, kDataPermissions);
}

void ModelWriter::store(pb::TensorProto& tensor, std::string_view bytes) {
  tensor.clear_external_data();
  tensor.clear_data_location();
  if (!data_ || bytes.size() < kLeastExternalBytes) {
    tensor.set_raw_data(bytes.data(), bytes.size());
    return;
  }
  const int64_t offset = (data_size_ + kAlignment - 1) / kAlignment * kAlignment;
  data_->write(offset, std::as_bytes(std::span(bytes)));
  data_size_ = offset + std::ssize(bytes);
  tensor.set_data_location(pb::TensorProto::EXTERNAL);
  const auto add_entry = [&](const char* key, const std::string& value) {
    pb::StringStringEntryProto& entry = *tensor.add_external_data();
    entry.set_key(key);
    entry.set_value(value);
  };
  add_entry("location", data_path_.filename().string());
  add_entry("offset", std::to_string(offset));
  add_entry("length", std::to_string(bytes.size()));
}

void ModelWriter::commit(const pb::ModelProto& model) {
  if (const auto size = static_cast<int64_t>(model.ByteSizeLong()); size > onnx_frontend::kMaxFileBytes) {
    throw error("the quantized model would take {} bytes, and an ONNX file holds at most 2 GB", with_separators(size))
        .help("save the float model with external data");
  }
  OutputFile file(path_, kDataPermissions);
  FileStream stream(file);
  {
    constexpr int kBufferBytes = 1 << 20;
    io::CopyingOutputStreamAdaptor buffered(&stream, kBufferBytes);
    static_cast<void>(model.SerializeToZeroCopyStream(&buffered));
  }
  stream.throw_if_failed();
  if (data_) data_->commit();
  file.commit();
}

}  // namespace kiln::quantize
