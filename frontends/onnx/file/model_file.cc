#include "frontends/onnx/file/model_file.h"

#include <google/protobuf/io/coded_stream.h>
#include <google/protobuf/io/zero_copy_stream_impl_lite.h>

#include "frontends/onnx/file/diagnose.h"
#include "frontends/onnx/file/read_proto.h"
#include "frontends/onnx/file/text_labels.h"
#include "frontends/onnx/import.h"
#include "frontends/onnx/model_limits.h"
#include "support/mapped_file.h"

namespace kiln::onnx_frontend {
namespace {

namespace io = google::protobuf::io;

/// Hands out a file in blocks and lets go of those that have been parsed, so that weights are never resident twice.
class ReleasingStream : public io::ArrayInputStream {
 public:
  ReleasingStream(std::string_view bytes, const MappedFile* file)
      : ArrayInputStream(bytes.data(), static_cast<int>(bytes.size()), kBlock), file_(file) {}

  bool Next(const void** data, int* size) override {
    for (; file_ != nullptr && released_ + kBlock <= ByteCount(); released_ += kBlock) {
      file_->release(file_->bytes().substr(released_, kBlock));
    }
    return ArrayInputStream::Next(data, size);
  }

 private:
  static constexpr int kBlock = 4 << 20;
  const MappedFile* file_;
  int64_t released_ = 0;
};

std::shared_ptr<pb::ModelProto> parse(std::string_view bytes, const MappedFile* file, const std::string& subject) {
  if (bytes.empty() || std::ssize(bytes) > kMaxFileBytes) throw diagnose(bytes, subject);
  ReleasingStream stream(bytes, file);
  io::CodedInputStream input(&stream);
  // A subgraph lies three messages below its parent; the rest is for the types and tensors of the innermost.
  input.SetRecursionLimit(3 * kMaxNesting + 16);
  auto model = std::make_shared<pb::ModelProto>();
  if (!model->ParseFromCodedStream(&input) || !input.ConsumedEntireMessage() || !model->has_graph()) {
    throw diagnose(bytes, subject);
  }
  // Opset imports arrived with IR version 3. They follow the graph, so a file cut between the two still parses.
  if (model->opset_import().empty() && (model->ir_version() < 1 || model->ir_version() > 2)) {
    throw error("{} imports no opset, so its operators have no defined meaning; it may be truncated", subject)
        .help("download or export it again, or add the opset that it was written for to opset_import");
  }
  return model;
}

std::shared_ptr<const ModelFile> file_of(std::shared_ptr<pb::ModelProto> model,
                                         const std::optional<std::filesystem::path>& path) {
  number_text_labels(*model->mutable_graph());
  return std::make_shared<const ModelFile>(std::move(model), path);
}

}  // namespace

std::shared_ptr<pb::ModelProto> read_proto(const std::filesystem::path& path) {
  const MappedFile file(path);
  return parse(file.bytes(), &file, quote(path.string()));
}

std::shared_ptr<const ModelFile> read_model(const std::filesystem::path& path) {
  return file_of(read_proto(path), path);
}

std::shared_ptr<const ModelFile> parse_model(std::string_view bytes) {
  return file_of(parse(bytes, nullptr, "the data"), std::nullopt);
}

}  // namespace kiln::onnx_frontend
