#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "tests/frontend/models.h"

namespace kiln::onnx_frontend {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

std::string refusal_of_bytes(std::string_view bytes) {
  return refusal_of([&] { parse_model(bytes); });
}

/// A model whose output is its one initializer.
struct WeightModel {
  pb::ModelProto model = model_of("g () => (float[1] weight) {}");
  pb::TensorProto& tensor = *model.mutable_graph()->add_initializer();

  WeightModel(DType dtype, const Ints& dims) {
    tensor.set_name("weight");
    tensor.set_data_type(static_cast<int>(dtype));
    tensor.mutable_dims()->Assign(dims.begin(), dims.end());
  }
  [[nodiscard]] Expr decoded() const { return imported(model).main.results.at(0); }
};

template <typename T>
std::vector<T> elements_of(const Expr& constant) {
  return {constant.elements<T>().begin(), constant.elements<T>().end()};
}

TEST(File, SaysWhatAnotherFormatIs) {
  EXPECT_THAT(refusal_of_bytes(""), mentions("empty"));
  EXPECT_THAT(refusal_of_bytes("PK\3\4archive/data.pkl"), mentions("zip", "torch.export"));
  EXPECT_THAT(refusal_of_bytes("\x80\x02\x8a\x0a"), mentions("pickle", "torch.export"));
  EXPECT_THAT(refusal_of_bytes("version https://git-lfs.github.com/spec/v1\n"), mentions("LFS", "git lfs pull"));
  EXPECT_THAT(refusal_of_bytes("\n <!DOCTYPE HTML><html>"), mentions("HTML"));
  EXPECT_THAT(refusal_of_bytes(R"({"error": "no such file"})"), mentions("JSON", "no such file"));
  EXPECT_THAT(refusal_of_bytes("\x1f\x8b\x08"), mentions("gzip"));
  EXPECT_THAT(refusal_of_bytes(std::string(300, '\0')), mentions("zeros"));
}

TEST(File, CallsEveryPrefixTruncated) {
  const std::string bytes = model_of("g (float[2] x) => (float[2] y) { y = Relu(x) }").SerializeAsString();
  // Without its last import, which no node uses, the model is whole.
  const size_t last_import = 11;
  for (size_t size = 1; size < bytes.size() - last_import; ++size) {
    EXPECT_THAT(refusal_of_bytes(bytes.substr(0, size)), mentions("truncated")) << size;
  }
}

TEST(Tensor, ReadsNarrowTypesFromWideFields) {
  WeightModel bytes(DType::kI8, {2});
  for (const int value : {-3, 100}) bytes.tensor.add_int32_data(value);
  EXPECT_THAT(elements_of<int8_t>(bytes.decoded()), ElementsAre(-3, 100));

  WeightModel words(DType::kU32, {1});
  words.tensor.add_uint64_data(4'000'000'000);
  EXPECT_THAT(elements_of<uint32_t>(words.decoded()), ElementsAre(4'000'000'000));
}

TEST(Tensor, UnpacksTypesNarrowerThanAByte) {
  WeightModel nibbles(DType::kI4, {3});
  nibbles.tensor.set_raw_data("\xf1\x07");
  EXPECT_THAT(elements_of<uint8_t>(nibbles.decoded()), ElementsAre(1, 15, 7));

  WeightModel pairs(DType::kU2, {5});
  for (const int value : {0b11100100, 0b10}) pairs.tensor.add_int32_data(value);
  EXPECT_THAT(elements_of<uint8_t>(pairs.decoded()), ElementsAre(0, 1, 2, 3, 2));
}

TEST(Tensor, MakesEveryTrueOne) {
  WeightModel flags(DType::kBool, {2});
  flags.tensor.set_raw_data(std::string("\xff\0", 2));
  EXPECT_THAT(elements_of<uint8_t>(flags.decoded()), ElementsAre(1, 0));
}

TEST(Tensor, RefusesSizesThatCannotBe) {
  EXPECT_THAT(refusal(WeightModel(DType::kF32, {2, -5}).model), mentions("weight", "-5"));
  EXPECT_THAT(refusal(WeightModel(DType::kF32, {1 << 30, 1 << 30, 1 << 30}).model), mentions("weight", "limit"));
  WeightModel halved(DType::kF32, {3});
  halved.tensor.set_raw_data("123456");
  EXPECT_THAT(refusal(halved.model), mentions("weight", "6 bytes", "needs 12"));
}

TEST(Tensor, FillsInASparseOne) {
  pb::ModelProto model =
      model_of("g () => (float[2, 2] weight) <float[2] v = {5, 7}, int64[2, 2] i = {0, 1, 1, 0}> {}");
  pb::SparseTensorProto& sparse = *model.mutable_graph()->add_sparse_initializer();
  *sparse.mutable_values() = model.graph().initializer(0);
  *sparse.mutable_indices() = model.graph().initializer(1);
  sparse.mutable_values()->set_name("weight");
  sparse.add_dims(2);
  sparse.add_dims(2);
  EXPECT_THAT(imported(model).main.results[0].to_doubles(), ElementsAre(0, 5, 7, 0));
  sparse.mutable_indices()->set_int64_data(1, 2);
  EXPECT_THAT(refusal(model), mentions("weight", "out of range"));
}

TEST(Tensor, IsSharedByModulesAndOutlivesItsFile) {
  auto file = parse_model(model_of("g () => (float[2] w) <float[2] w = {1, 2}> {}").SerializeAsString());
  const Expr weight = import_model(*file, {}).main.results[0];
  EXPECT_EQ(weight, import_model(*file, {}).main.results[0]);
  file.reset();
  EXPECT_THAT(weight.to_doubles(), ElementsAre(1, 2));
}

class ExternalData : public testing::Test {
 protected:
  void SetUp() override {
    std::string pattern = testing::TempDir() + "kiln-external-XXXXXX";
    ASSERT_NE(mkdtemp(pattern.data()), nullptr);
    root_ = pattern;
    fs::create_directories(root_ / "model");
  }
  void TearDown() override { fs::remove_all(root_); }

  void write_weights(const fs::path& path, int64_t offset = 0) const {
    const float values[] = {1.5F, -2.0F};
    std::ofstream file(root_ / path, std::ios::binary);
    file.seekp(offset).write(reinterpret_cast<const char*>(values), sizeof(values));
  }
  void write_model(const std::string& location, int64_t offset) const {
    WeightModel weight(DType::kF32, {2});
    weight.tensor.set_data_location(pb::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair{"location", location}, {"offset", std::to_string(offset)}}) {
      auto& entry = *weight.tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    std::ofstream(root_ / "model/model.onnx", std::ios::binary) << weight.model.SerializeAsString();
  }
  [[nodiscard]] std::vector<double> read(const fs::path& model) const {
    return import_model(*read_model(root_ / model), {}).main.results[0].to_doubles();
  }
  [[nodiscard]] std::string refusal_for(const std::string& location, int64_t offset = 0) const {
    write_model(location, offset);
    return refusal_of([&] { return read("model/model.onnx"); });
  }

  fs::path root_;
};

TEST_F(ExternalData, IsReadAtAnyOffset) {
  for (const int64_t offset : {int64_t{0}, int64_t{3}, int64_t{5} << 30}) {
    write_weights("model/w.bin", offset);
    write_model("w.bin", offset);
    EXPECT_THAT(read("model/model.onnx"), ElementsAre(1.5, -2));
  }
}

TEST_F(ExternalData, StaysInTheModelsFolder) {
  write_weights("outside.bin");
  fs::create_symlink(root_ / "outside.bin", root_ / "model/link.bin");
  fs::create_directory_symlink(root_, root_ / "model/up");
  for (const std::string location :
       {"../outside.bin", "a/../../outside.bin", "..\\outside.bin", "link.bin", "up/outside.bin"}) {
    EXPECT_THAT(refusal_for(location), mentions(quote(location), "the model's folder"));
  }
  EXPECT_THAT(refusal_for(root_ / "outside.bin"), mentions("absolute"));
}

TEST_F(ExternalData, MayBeLinkedIntoTheSameStoreAsTheModel) {
  write_weights("model/blob");
  write_model("w.bin", 0);
  fs::create_directory(root_ / "snapshot");
  fs::create_symlink("../model/model.onnx", root_ / "snapshot/model.onnx");
  fs::create_symlink("../model/blob", root_ / "snapshot/w.bin");
  EXPECT_THAT(read("snapshot/model.onnx"), ElementsAre(1.5, -2));
}

TEST_F(ExternalData, MustBeThereAndWhole) {
  EXPECT_THAT(refusal_for("w.bin"), mentions("w.bin", "missing"));
  write_weights("model/w.bin");
  EXPECT_THAT(refusal_for("w.bin", 4), mentions("w.bin", "truncated"));
  EXPECT_THAT(refusal_for("w.bin", -4), mentions("offset", "-4"));
}

}  // namespace
}  // namespace kiln::onnx_frontend
