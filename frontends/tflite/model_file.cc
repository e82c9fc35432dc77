#include "frontends/tflite/model_file.h"

#include <algorithm>
#include <unordered_set>

#include "frontends/tflite/import.h"
#include "support/mapped_file.h"

namespace kiln::tflite_frontend {
namespace {

constexpr uint32_t kSchemaVersion = 3;
constexpr const char* kFetchAgain = "download or convert it again";

/// Reads a verified flatbuffer, and checks what the verifier cannot: the indices by which its tables name each other.
class Reader {
 public:
  Reader(std::span<const std::byte> bytes, const std::string& subject)
      : bytes_(bytes), subject_(subject), model_(*fb::GetModel(bytes.data())), budget_(16 * std::ssize(bytes)) {}

  void read(ModelFile& file) {
    if (model_.version() != kSchemaVersion) {
      throw error("{} has version {} of the TFLite schema, and only {} is read", subject_, model_.version(),
                  kSchemaVersion)
          .help(kFetchAgain);
    }
    if (size_of(model_.subgraphs()) == 0) throw damaged("it has no graph");
    for (const fb::SubGraph* graph : *model_.subgraphs()) file.graphs.push_back(read_graph(*graph));
    std::unordered_set<size_t> named;
    for (int64_t i = 0; i < size_of(model_.signatures()); ++i) {
      const fb::Signature& signature = *model_.signatures()->Get(i);
      const size_t index = checked(signature.subgraph(), std::ssize(file.graphs), "graph");
      file.signatures.emplace_back(text(signature.key()), index);
      if (!named.insert(index).second) continue;
      name_endpoints(signature.inputs(), file.graphs[index].inputs);
      name_endpoints(signature.outputs(), file.graphs[index].outputs);
    }
    std::ranges::for_each(file.graphs, make_names_unique);
  }

 private:
  [[nodiscard]] Error damaged(const std::string& fault) const {
    return error("{} is a damaged TFLite model: {}", subject_, fault).help(kFetchAgain);
  }

  int64_t checked(int64_t index, int64_t count, std::string_view what) const {
    if (index < 0 || index >= count) throw damaged(fmt::format("it refers to {} {}, and has {}", what, index, count));
    return index;
  }

  /// Tables may share a string or a vector, so that a small file could otherwise unfold to any size.
  void spend(int64_t size) {
    if ((budget_ -= size + 1) < 0) throw damaged("its tables overlap");
  }

  std::string text(const flatbuffers::String* stored) {
    spend(stored == nullptr ? 0 : stored->size());
    return flatbuffers::GetString(stored);
  }

  Ints tensor_indices(const flatbuffers::Vector<int32_t>* stored, const Graph& graph, bool may_be_absent = false) {
    spend(size_of(stored));
    Ints indices = integers_of(stored);
    for (const int64_t index : indices) {
      if (index != kAbsent || !may_be_absent) checked(index, std::ssize(graph.tensors), "tensor");
    }
    return indices;
  }

  [[nodiscard]] std::span<const std::byte> buffer(uint32_t index) const {
    if (index == 0 && size_of(model_.buffers()) == 0) return {};
    checked(index, size_of(model_.buffers()), "buffer");
    const fb::Buffer& stored = *model_.buffers()->Get(index);
    if (size_of(stored.data()) > 0) return std::as_bytes(std::span(stored.data()->data(), stored.data()->size()));
    if (stored.offset() <= 1) return {};
    if (stored.offset() > bytes_.size() || stored.size() > bytes_.size() - stored.offset()) {
      throw error("{} is a truncated TFLite model: some weights lie past its {} bytes", subject_,
                  with_separators(std::ssize(bytes_)))
          .help(kFetchAgain);
    }
    return bytes_.subspan(stored.offset(), stored.size());
  }

  Tensor read_tensor(const fb::Tensor& stored) {
    Tensor tensor{&stored, text(stored.name()), buffer(stored.buffer())};
    if (const int64_t rank = size_of(stored.shape()); rank > kMaxRank) {
      throw error("the tensor {} has rank {}, and the limit is {}", quote(tensor.name), rank, kMaxRank)
          .help("merge neighbouring axes before converting");
    }
    return tensor;
  }

  Operator read_operator(const fb::Operator& stored, const Graph& graph) {
    const auto* codes = model_.operator_codes();
    const int64_t index = checked(stored.code_index(), size_of(codes), "operator code");
    const fb::OperatorCode& entry = *codes->Get(index);
    // Old files have only the narrow field, and new ones 127 there for what does not fit it.
    const auto code = std::max(entry.code(), static_cast<fb::BuiltinOperator>(entry.narrow_code()));
    const bool is_custom = code == fb::BuiltinOperator::CUSTOM;
    std::string type = is_custom ? text(entry.custom_code()) : fb::EnumNameBuiltinOperator(code);
    if (type.empty()) type = fmt::format("number {}", static_cast<int>(code));
    return {&stored, std::move(type), is_custom, tensor_indices(stored.inputs(), graph, true),
            tensor_indices(stored.outputs(), graph)};
  }

  Graph read_graph(const fb::SubGraph& stored) {
    Graph graph;
    for (int64_t i = 0; i < size_of(stored.tensors()); ++i)
      graph.tensors.push_back(read_tensor(*stored.tensors()->Get(i)));
    for (int64_t i = 0; i < size_of(stored.operators()); ++i)
      graph.operators.push_back(read_operator(*stored.operators()->Get(i), graph));
    for (const int64_t index : tensor_indices(stored.inputs(), graph)) graph.inputs.push_back({"", index});
    for (const int64_t index : tensor_indices(stored.outputs(), graph)) graph.outputs.push_back({"", index});
    return graph;
  }

  void name_endpoints(const flatbuffers::Vector<flatbuffers::Offset<fb::TensorMap>>* names,
                      std::vector<Endpoint>& endpoints) {
    std::multimap<int64_t, Endpoint*> unnamed;
    for (Endpoint& endpoint : endpoints) unnamed.emplace(endpoint.tensor, &endpoint);
    std::unordered_set<std::string> taken;
    for (int64_t i = 0; i < size_of(names); ++i) {
      const fb::TensorMap& entry = *names->Get(i);
      const auto found = unnamed.lower_bound(entry.tensor());
      const std::string name = text(entry.name());
      if (found == unnamed.end() || found->first != entry.tensor() || !taken.insert(name).second) continue;
      found->second->name = name;
      unnamed.erase(found);
    }
  }

  static void make_names_unique(Graph& graph) {
    std::unordered_set<std::string> taken;
    std::vector<bool> is_named(graph.tensors.size());
    const auto settle = [&](int64_t index, std::string name) {
      if (is_named[index]) return;
      while (name.empty() || !taken.insert(name).second) name += fmt::format("#{}", index);
      graph.tensors[index].name = std::move(name);
      is_named[index] = true;
    };
    for (const bool has_name : {true, false}) {
      for (auto* endpoints : {&graph.inputs, &graph.outputs}) {
        for (Endpoint& endpoint : *endpoints) {
          if (endpoint.name.empty() == has_name) continue;
          settle(endpoint.tensor, has_name ? endpoint.name : graph.tensors[endpoint.tensor].name);
          if (!has_name) endpoint.name = graph.tensors[endpoint.tensor].name;
        }
      }
    }
    for (int64_t index = 0; index < std::ssize(graph.tensors); ++index) settle(index, graph.tensors[index].name);
  }

  std::span<const std::byte> bytes_;
  const std::string& subject_;
  const fb::Model& model_;
  int64_t budget_;
};

}  // namespace

ModelFile::ModelFile(Bytes bytes, const std::string& subject) : owner(std::move(bytes.owner)) {
  const std::string_view text(reinterpret_cast<const char*>(bytes.view.data()), bytes.view.size());
  if (!has_identifier(text)) throw foreign_file(text, subject);
  // A larger file keeps its weights after the flatbuffer.
  const size_t size = std::min<size_t>(text.size(), FLATBUFFERS_MAX_BUFFER_SIZE - 1);
  flatbuffers::Verifier verifier(reinterpret_cast<const uint8_t*>(text.data()), size);
  if (!fb::VerifyModelBuffer(verifier)) {
    throw error("{} is a truncated or damaged TFLite model: its tables do not fit its {} bytes", subject,
                with_separators(std::ssize(text)))
        .help(kFetchAgain);
  }
  Reader(bytes.view, subject).read(*this);
}

bool has_identifier(std::string_view bytes) { return bytes.size() >= 8 && fb::ModelBufferHasIdentifier(bytes.data()); }

Error foreign_file(std::string_view bytes, const std::string& subject) {
  const auto is = [&](std::string_view what) { return error("{} is not a TFLite model: it is {}", subject, what); };
  if (bytes.empty()) return is("empty").help(kFetchAgain);
  if (bytes.size() < 8) return is("truncated, or too short to be one").help(kFetchAgain);
  if (bytes.starts_with("version https://git-lfs"))
    return is("a Git LFS pointer").help("fetch the real file with `git lfs install && git lfs pull`");
  // MediaPipe's bundles have a few bytes of padding first.
  if (bytes.substr(0, 8).find("PK\x03\x04") != std::string_view::npos)
    return is("a zip archive, such as a MediaPipe task").help("unpack it, and compile the .tflite file inside");
  if (bytes.starts_with("<!") || bytes.starts_with("<html"))
    return is("a web page").help("download the file itself, not the page that shows it");
  return error("{} is not a TFLite model: it lacks the identifier \"TFL3\" at byte 4", subject)
      .help("give the file that the TFLite converter wrote");
}

std::shared_ptr<const ModelFile> read_model(const std::filesystem::path& path) {
  const auto mapped = std::make_shared<const MappedFile>(path);
  return std::make_shared<ModelFile>(Bytes{std::as_bytes(std::span(mapped->bytes())), mapped}, quote(path.string()));
}

std::shared_ptr<const ModelFile> parse_model(std::string_view bytes) {
  if (!has_identifier(bytes)) throw foreign_file(bytes, "the model");
  return std::make_shared<ModelFile>(Bytes::copy_of(bytes.data(), bytes.size()), "the model");
}

}  // namespace kiln::tflite_frontend
