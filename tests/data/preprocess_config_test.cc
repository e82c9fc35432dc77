#include "tools/data/preprocess_config.h"

#include <gmock/gmock.h>

#include "kiln/error.h"
#include "tools/data/preprocess.h"

namespace kiln {
namespace {

using testing::AllOf;
using testing::DoubleEq;
using testing::Each;
using testing::ElementsAre;
using testing::HasSubstr;
using namespace std::string_literals;

PreprocessConfig parse(const std::string& text) { return parse_preprocess_config(text, "prep.yaml"); }

Preprocessing fit(const std::string& text, std::vector<int64_t> shape = {1, 3, 224, 224}) {
  return fit_preprocessing(parse(text), {"image", {}, std::move(shape)});
}

std::string complaint(const std::string& text, std::vector<int64_t> shape = {1, 3, 224, 224}) {
  try {
    fit(text, std::move(shape));
  } catch (const Error& fault) {
    return fault.what();
  }
  return "accepted";
}

TEST(PreprocessConfig, QuotedNullMeansNoMean) { EXPECT_THAT(parse("mean: 'null'\nscale: 2").mean, Each(0)); }

TEST(PreprocessConfig, EveryKeyTakesEverySpellingOfNothing) {
  const std::string untouched = to_string(fit("scale: 1"));
  for (const std::string key : {"mean", "scale", "std", "rescale", "resize", "crop", "letterbox", "pad_value", "color",
                                "layout", "interpolation", "input", "version"}) {
    for (const std::string nothing : {"null", "'null'", "\"null\"", "None", "'None'", "none", "NULL", "~", "", "''",
                                      "[]", "[null, null, null]", "[None]"}) {
      EXPECT_EQ(to_string(fit(key + ": " + nothing)), untouched) << key << ": " << nothing;
    }
  }
}

TEST(PreprocessConfig, OneValueServesAllChannels) {
  for (const std::string value : {"127.5", "'127.5'", "\"127.5\"", "[127.5]", "['127.5']", "1.275e2", "+127.5", "255/2",
                                  "255 / 2", "' 127.5 '"}) {
    EXPECT_THAT(parse("mean: " + value).mean, ElementsAre(127.5, 127.5, 127.5)) << value;
  }
}

TEST(PreprocessConfig, ThreeValues) {
  for (const std::string value : {"[1, 2, 3]", "['1', \"2\", 3.]", "'1, 2, 3'", "1,2,3", "1 2 3", "(1, 2, 3)",
                                  "'[1, 2, 3]'", "[[[1]], [[2]], [[3]]]", "\n  - 1\n  - 2\n  - 3"}) {
    EXPECT_THAT(parse("mean: " + value).mean, ElementsAre(1, 2, 3)) << value;
  }
}

TEST(PreprocessConfig, FilesFromAnyEditor) {
  std::string utf16 = "\xff\xfe";
  for (const char letter : "mean: 5\r\ncolor: bgr\r\n"s) utf16 += {letter, '\0'};
  for (const std::string& text :
       {"\xef\xbb\xbfmean: 5\ncolor: bgr\n"s, "mean: 5\r\ncolor: bgr\r\n"s, "mean: 5\rcolor: bgr\r"s,
        "---\nmean: 5\ncolor: bgr\n---\n"s, "{mean: 5, color: bgr},"s,
        "\xef\xbb\xbf# Mine\r\nMean:\t'5'\r\nColour: BGR\r\n"s, R"({"mean":5,"color":"bgr","scale":null})"s,
        "\xef\xbb\xbf{\r\n\t\"mean\": \"5\",\r\n\t\"color\": \"bgr\",\r\n}\r\n"s,
        "{'mean': 5, 'color': 'bgr', 'std': None}"s, utf16}) {
    const PreprocessConfig config = parse(text);
    EXPECT_THAT(config.mean, Each(5)) << text;
    EXPECT_EQ(config.color, Color::kBgr) << text;
  }
}

TEST(PreprocessConfig, Sizes) {
  for (const std::string size : {"[48, 64]", "48x64", "'48 x 64'", "['48', 64.0]", "(48, 64)"}) {
    EXPECT_EQ(parse("resize: " + size).resize, (ImageSize{48, 64})) << size;
  }
  EXPECT_EQ(parse("resize: '64'").resize, (ImageSize{64, 64}));
  EXPECT_EQ(parse("resize: 256\ncenter-crop: 224").shorter_side, 256);
  EXPECT_EQ(parse("resize: [48, 64]\nletterbox: 'True'").letterbox, (ImageSize{48, 64}));
  EXPECT_EQ(parse("letterbox: false").letterbox, std::nullopt);
  EXPECT_EQ(fit("resize: 256\ncrop: true").geometry.canvas, (ImageSize{224, 224}));
}

TEST(PreprocessConfig, RescaleAndStdFoldIntoMeanAndScale) {
  const PreprocessConfig config = parse("rescale: 1/255\nmean: 0.5\nstd: 0.25");
  EXPECT_THAT(config.mean, Each(DoubleEq(127.5)));
  EXPECT_THAT(config.scale, Each(DoubleEq(4.0 / 255)));
  EXPECT_THAT(config.warnings, testing::IsEmpty());
  EXPECT_THAT(parse("rescale: 1/255\nmean: 123.675").warnings,
              testing::ElementsAre(testing::HasSubstr("above every level")));
  EXPECT_THAT(parse("std: 0.25\nmean: 0.5").warnings,
              ElementsAre(AllOf(HasSubstr("line 2"), HasSubstr("rescale: 1/255"))));
}

TEST(PreprocessConfig, UnknownKeyGetsTheNearestAndItsLine) {
  EXPECT_THAT(complaint("scale: 2\r\n\r\nmaen: 3\r\n"),
              AllOf(HasSubstr("prep.yaml, line 3"), HasSubstr("did you mean \"mean\"")));
  EXPECT_THAT(complaint("{\n\"letterbx\": null}"), AllOf(HasSubstr("line 2"), HasSubstr("did you mean \"letterbox\"")));
  EXPECT_THAT(complaint("mean_values: 3"), HasSubstr("did you mean \"mean\""));
  EXPECT_THAT(complaint("zzz: 3"), HasSubstr("the keys are batch, color, crop"));
}

TEST(PreprocessConfig, MistakesAreNamed) {
  const std::pair<std::string, std::string> cases[] = {{"mean: [1, 2]", "`mean` has 2 values"},
                                                       {"mean: [1, null, 2]", "not a list of numbers"},
                                                       {"", "is empty"},
                                                       {"# To do\n---\n", "is empty"},
                                                       {"{}", "is empty"},
                                                       {"mean: 1\n---\n---\nstd: 2", "line 4"},
                                                       {"{\"mean\": 1}\n{\"std\": 2}", "second document"},
                                                       {"mean: abc", "not a number"},
                                                       {"mean: nan", "not a number"},
                                                       {"scale: 1/0", "not a number"},
                                                       {"std: [1, 0, 1]", "`std` is 0"},
                                                       {"mean: {r: 1}", "one value or a short list"},
                                                       {"mean: &a [*a]", "one value or a short list"},
                                                       {"mean: 1\nMean: 2", "given twice"},
                                                       {"mean:1", "a space after the colon"},
                                                       {"mean: [1, 2", "neither YAML nor JSON"},
                                                       {"resize: -5", "not a size"},
                                                       {"resize: 22.5", "not a size"},
                                                       {"resize: [1, 2, 3]", "not a size"},
                                                       {"pad_value: 300", "0 to 255"},
                                                       {"color: rbg", "choose from"},
                                                       {"crop: 5\nletterbox: 5", "keep one"},
                                                       {"resize: 6\nletterbox: 5", "different sizes"},
                                                       {"new_key: 1\nversion: 2", "has version 2"},
                                                       {"resize: 256", "makes pictures of 256x256"},
                                                       {"layout: nhwc", "the layout is NHWC"},
                                                       {"color: grey", "gives 1 channel"}};
  for (const auto& [text, expected] : cases) EXPECT_THAT(complaint(text), HasSubstr(expected)) << text;
  EXPECT_THAT(complaint("mean: [1, 2, 3]", {1, 1, 8, 8}), HasSubstr("three different values"));
  EXPECT_THAT(complaint("letterbox: true", {1, 3, -1, -1}), HasSubstr("no size is given for `letterbox`"));
  EXPECT_THAT(complaint("scale: 1", {1, 128}), HasSubstr("cannot take a picture"));
}

TEST(Preprocessing, PresetsFollowTheInput) {
  const auto preset = [](const char* name, std::vector<int64_t> shape, NpyType type = {}) {
    return to_string(fit_preprocessing(read_preprocess_config(name), {"image", type, std::move(shape)}));
  };
  const std::string levels = "\nrescale: 1/255\nmean: [0.485, 0.456, 0.406]\nstd: [0.229, 0.224, 0.225]";
  EXPECT_EQ(preset("imagenet", {-1, 3, -1, -1}), to_string(fit("resize: 256\ncrop: 224" + levels)));
  EXPECT_EQ(preset("ImageNet", {1, 299, 299, 3}), to_string(fit("resize: 341\ncrop: 299" + levels, {1, 299, 299, 3})));
  EXPECT_EQ(preset("yolo", {1, 3, 224, 224}), to_string(fit("letterbox: 224\nscale: 1/255")));
  EXPECT_EQ(preset("yolo", {1, 3, -1, -1}, {'u', 1}), to_string(fit("letterbox: 640", {1, 3, 640, 640})));
  EXPECT_EQ(preset("unit", {1, 3, 224, 224}), to_string(fit("scale: 1/255")));
  EXPECT_EQ(preset("unit", {1, 3, 224, 224}, {'i', 1}), to_string(fit("mean: 128")));
  EXPECT_THAT([&] { preset("yolov8", {}); }, testing::ThrowsMessage<Error>(HasSubstr("--preprocess imagenet")));
}

TEST(Preprocessing, ASliverKeepsAPixelAndCostsNoMoreThanItsCrop) {
  const Image sliver{{1, 20000}, std::vector<uint8_t>(60000, 9)};
  EXPECT_EQ(fit("letterbox: true").place(sliver.size).resized, (ImageSize{1, 224}));
  EXPECT_THAT(fit("resize: 4096\ncrop: 8", {1, 3, 8, 8}).apply(sliver).shape, ElementsAre(1, 3, 8, 8));
}

}  // namespace
}  // namespace kiln
