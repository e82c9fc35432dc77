#include "frontends/onnx/file/diagnose.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <optional>
#include <vector>

#include "frontends/onnx/file/proto.h"
#include "frontends/onnx/model_limits.h"
#include "support/diagnostic.h"

namespace kiln::onnx_frontend {
namespace {

using namespace std::string_view_literals;

struct Format {
  size_t offset;
  std::string_view magic, description, remedy;
};

constexpr std::string_view kExportFromPyTorch =
    "export a PyTorch checkpoint (.pt, .pth) as a program, in the Python that has the model's code:\n"
    "          model.load_state_dict(torch.load(checkpoint, map_location=\"cpu\"))\n"
    "          torch.export.save(torch.export.export(model.eval(), (example_input,)), \"model.pt2\")";
constexpr std::string_view kExportFromTorchScript =
    "export it to ONNX with PyTorch:\n"
    "          torch.onnx.export(torch.jit.load(path), (example_input,), \"model.onnx\", dynamo=False)";
constexpr std::string_view kExportFromProgram =
    "`kiln compile` and tensorkiln.compile take a whole .pt2 by its path; for what needs ONNX, export it:\n"
    "          torch.onnx.export(torch.export.load(path), (), \"model.onnx\")";
constexpr std::string_view kUnpack = "unpack it, and compile the .onnx file inside";
constexpr std::string_view kExport = "export the model to ONNX from the framework that it was trained in";
constexpr std::string_view kUseTf2onnx = "convert it to ONNX, for example with tf2onnx";
constexpr std::string_view kGiveModel = "give the .onnx file that the model was exported to";

constexpr Format kFormats[] = {
    {0, "version https://git-lfs", "a Git LFS pointer", "fetch the real file with `git lfs install && git lfs pull`"},
    {0, "\x80\x02", "a Python pickle, such as an old PyTorch checkpoint", kExportFromPyTorch},
    {0, "\x80\x03", "a Python pickle", kExport},
    {0, "\x80\x04", "a Python pickle", kExport},
    {0, "\x80\x05", "a Python pickle", kExport},
    {0, "\x1f\x8b", "a gzip archive", kUnpack},
    {0, "BZh", "a bzip2 archive", kUnpack},
    {0, "\xfd\x37zXZ", "an xz archive", kUnpack},
    {0, "\x28\xb5\x2f\xfd", "a zstd archive", kUnpack},
    {0, "7z\xbc\xaf", "a 7-Zip archive", kUnpack},
    {0, "Rar!", "a RAR archive", kUnpack},
    {257, "ustar", "a tar archive", kUnpack},
    {0, "\x89HDF", "an HDF5 file, such as a Keras model", kUseTf2onnx},
    {4, "TFL3", "a TensorFlow Lite (TFLite) model",
     "this takes only ONNX; compile, run, bench, check, inspect, schedule and tune take a .tflite as it is"},
    {0, "tensorkiln graph ", "a graph, from tensorkiln.Graph or torch.export",
     "this takes only ONNX; compile, evaluate, inspect and tune take a graph as it is"},
    {4, "ORTM", "a model in ONNX Runtime's own ORT format", "give the .onnx file that it was converted from"},
    {0, "GGUF", "a GGUF file", kExport},
    {8, "{\"", "a safetensors file, which holds weights but no graph", kExportFromPyTorch},
    {0, "\x93NUMPY", "a NumPy array", kGiveModel},
    {0, "\177ELF", "an ELF program or library", kGiveModel},
    {0, "\x89PNG", "a PNG image", kGiveModel},
    {0, "\xff\xd8\xff", "a JPEG image", kGiveModel},
    {0, "%PDF", "a PDF document", kGiveModel},
};

Error is_instead(const std::string& subject, std::string_view description, std::string_view remedy) {
  return error("{} is not an ONNX model: it is {}", subject, description).help(std::string(remedy));
}

std::optional<Error> recognise_text(std::string_view bytes, const std::string& subject) {
  std::string head(bytes.substr(0, 1024));
  const auto is_text = [](unsigned char byte) { return byte >= 0x20 || std::isspace(byte) != 0; };
  if (!std::ranges::all_of(head, is_text)) return std::nullopt;
  std::ranges::transform(head, head.begin(), [](unsigned char byte) { return std::tolower(byte); });
  const auto has = [&](std::string_view word) { return head.find(word) != std::string::npos; };
  const size_t start = head.find_first_not_of(" \t\r\n\xef\xbb\xbf");
  const char first = start == std::string::npos ? ' ' : head[start];

  constexpr std::string_view kDownload = "download it again from the link to the raw file";
  if (has("<html") || has("<!doctype html") || has("<body")) return is_instead(subject, "an HTML page", kDownload);
  if (has("ir_version") || has("irversion")) {
    return is_instead(subject, "ONNX in a text format", "save it in the binary format, with onnx.save(model, path)");
  }
  if (first == '<') return is_instead(subject, "XML or HTML text", kDownload);
  const std::string_view line = bytes.substr(0, std::min<size_t>(60, bytes.find('\n')));
  return is_instead(subject, first == '{' || first == '[' ? "JSON text" : "plain text", kGiveModel)
      .note("it begins " + quote(line));
}

/// PyTorch's formats are all zip archives, told apart by the names in the directory at the end.
Error recognise_zip(std::string_view bytes, const std::string& subject) {
  constexpr size_t kSearched = 4 << 20;
  const std::string_view end = bytes.substr(bytes.size() - std::min(bytes.size(), kSearched));
  const auto has = [&](std::string_view name) { return end.find(name) != std::string_view::npos; };
  if (has("/constants.pkl")) return is_instead(subject, "a TorchScript model from PyTorch", kExportFromTorchScript);
  if (has("/archive_format")) return is_instead(subject, "a program saved by PyTorch's export", kExportFromProgram);
  if (has("/data.pkl")) return is_instead(subject, "a PyTorch checkpoint, in a zip archive", kExportFromPyTorch);
  return is_instead(subject, "a zip archive, as PyTorch checkpoints and TorchScript files are", kExportFromPyTorch)
      .help("if it is an archive of other files, " + std::string(kUnpack));
}

std::optional<Error> recognise_format(std::string_view bytes, const std::string& subject) {
  if (bytes.starts_with("PK\3\4") || bytes.starts_with("PK\5\6")) return recognise_zip(bytes, subject);
  for (const Format& format : kFormats) {
    if (bytes.size() > format.offset && bytes.substr(format.offset).starts_with(format.magic)) {
      return is_instead(subject, format.description, format.remedy);
    }
  }
  return recognise_text(bytes, subject);
}

/// One field of protobuf's wire format. Protobuf itself reports only that parsing failed, not why.
struct Field {
  enum class Status : uint8_t { kWhole, kCutShort, kMalformed };
  Status status = Status::kMalformed;
  uint64_t number = 0;
  std::string_view payload;
  uint64_t missing_bytes = 0;
};

std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<unsigned char>(bytes.front());
    bytes.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7f) << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

Field take_field(std::string_view& bytes) {
  enum : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  const auto unfinished = [&] {
    return Field{.status = bytes.empty() ? Field::Status::kCutShort : Field::Status::kMalformed, .missing_bytes = 1};
  };
  const std::optional<uint64_t> tag = take_varint(bytes);
  if (!tag) return unfinished();
  const uint64_t kind = *tag & 7;
  const uint64_t number = *tag >> 3;
  if (number == 0) return {};

  uint64_t size = kind == kFixed64 ? 8 : 4;
  if (kind == kVarint || kind == kDelimited) {
    const std::optional<uint64_t> value = take_varint(bytes);
    if (!value) return unfinished();
    size = kind == kVarint ? 0 : *value;
  } else if (kind != kFixed32 && kind != kFixed64) {
    return {};
  }
  if (size > bytes.size()) return {Field::Status::kCutShort, number, {}, size - bytes.size()};
  const std::string_view payload = bytes.substr(0, size);
  bytes.remove_prefix(size);
  return {Field::Status::kWhole, number, payload};
}

/// How many bytes the last field of the model lacks, or 0.
uint64_t count_missing_bytes(std::string_view bytes) {
  while (!bytes.empty()) {
    const Field field = take_field(bytes);
    if (field.status != Field::Status::kWhole) return field.missing_bytes;
  }
  return 0;
}

bool nests_too_deeply(std::string_view model) {
  constexpr std::array<uint64_t, 3> kPathToSubgraph = {
      pb::GraphProto::kNodeFieldNumber, pb::NodeProto::kAttributeFieldNumber, pb::AttributeProto::kGFieldNumber};
  std::vector<std::string_view> open = {model};
  while (!open.empty() && open.size() <= kPathToSubgraph.size() * (kMaxNesting + 1) + 1) {
    const Field field = take_field(open.back());
    const uint64_t wanted = open.size() == 1 ? uint64_t{pb::ModelProto::kGraphFieldNumber}
                                             : kPathToSubgraph[(open.size() - 2) % kPathToSubgraph.size()];
    if (field.status != Field::Status::kWhole) {
      open.pop_back();
    } else if (field.number == wanted) {
      open.push_back(field.payload);
    }
  }
  return !open.empty();
}

}  // namespace

Error diagnose(std::string_view bytes, const std::string& subject) {
  const std::string again = "download, copy or export it again";
  if (bytes.empty()) return error("{} is empty: it has 0 bytes", subject).help(again);
  if (std::optional<Error> other = recognise_format(bytes, subject)) return *other;

  const auto size = static_cast<int64_t>(bytes.size());
  if (size > kMaxFileBytes) {
    return error("{} has {} bytes, past protobuf's limit of 2 GB", subject, with_separators(size))
        .help("keep the weights in external data: onnx.save(model, path, save_as_external_data=True)");
  }
  // Every writer puts ir_version, a small number in field 1, first.
  if (bytes.front() != '\x08') {
    const bool zeroed = bytes.substr(0, 256).find_first_not_of('\0') == std::string_view::npos;
    return error("{} is not an ONNX model: {}", subject, zeroed ? "it begins with zeros" : "its format is not known")
        .help(zeroed ? again : std::string(kGiveModel));
  }
  if (const uint64_t missing = count_missing_bytes(bytes); missing > 0 && missing <= kMaxFileBytes) {
    return error("{} is truncated: it has {} bytes, and should have at least {}", subject, with_separators(size),
                 with_separators(size + static_cast<int64_t>(missing)))
        .help(again);
  }
  if (nests_too_deeply(bytes)) {
    return error("{} nests subgraphs deeper than the limit of {}", subject, kMaxNesting)
        .help("flatten the control flow, and export again");
  }
  return error("{} is corrupt or truncated, or is not an ONNX model: no graph can be read from it", subject)
      .help(again + "; a transfer in text mode damages a model");
}

}  // namespace kiln::onnx_frontend
