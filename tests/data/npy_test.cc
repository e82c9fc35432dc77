#include "tools/data/npy.h"

#include <gmock/gmock.h>

#include <cstring>
#include <random>

#include "kiln/error.h"

namespace kiln {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;
using namespace std::string_literals;

std::string file_of(const std::string& header, const std::string& elements) {
  return "\x93NUMPY\x01\x00"s + static_cast<char>(header.size()) + '\0' + header + elements;
}

std::string file_of(const std::string& type, const std::string& shape, const std::string& elements) {
  return file_of("{'descr': '" + type + "', 'fortran_order': False, 'shape': " + shape + ", }\n", elements);
}

std::string bytes_of(const NpyArray& array) {
  return {reinterpret_cast<const char*>(array.data.data()), array.data.size()};
}

void expect_refused(const std::string& file, const std::string& words) {
  EXPECT_THAT([&] { parse_npy(file); }, ThrowsMessage<Error>(HasSubstr(words)));
}

TEST(Npy, ReadsWhatItWrites) {
  const std::string header = npy_header({'i', 2}, {1, 3});
  EXPECT_EQ(header.size() % 64, 0);
  const NpyArray array = parse_npy(header + "aabbcc");
  EXPECT_EQ(array.type, (NpyType{'i', 2}));
  EXPECT_THAT(array.shape, ElementsAre(1, 3));
  EXPECT_EQ(bytes_of(array), "aabbcc");
}

TEST(Npy, ReadsScalarsAndEmptyArrays) {
  EXPECT_THAT(parse_npy(file_of("<f4", "()", "abcd")).shape, IsEmpty());
  EXPECT_THAT(parse_npy(file_of("<f4", "(9223372036854775807, 0)", "")).data, IsEmpty());
}

TEST(Npy, ReordersColumnMajorAndBigEndianElements) {
  const std::string header = R"({"shape": (2L, 3L), "fortran_order": True, "descr": ">u2"})";
  EXPECT_EQ(bytes_of(parse_npy(file_of(header, "aAdDbBeEcCfF"))), "AaBbCcDdEeFf");
}

TEST(Npy, MakesEveryTrueValueOne) {
  EXPECT_EQ(bytes_of(parse_npy(file_of("|b1", "(3,)", "\x00\x01\xff"s))), "\0\1\1"s);
}

TEST(Npy, SaysWhyAFileIsRefused) {
  expect_refused("", "empty");
  expect_refused("PK\x03\x04", ".npz");
  expect_refused("1.0, 2.0", "not a .npy");
  expect_refused("\x93NUMPY\x09\x00"s, "version 9");
  expect_refused("\x93NUMPY\x02\x00\xff\xff\xff\xff"s, "truncated");
  expect_refused(file_of("<f4", "(2,)", "abcd"), "takes 8 bytes, and the file has 4");
  expect_refused(file_of("<f4", "(1,)", "abcde"), "to spare");
  expect_refused(file_of("<f4", "(-1,)", ""), "expected a size");
  expect_refused(file_of("<f4", "(4294967296, 4294967296)", ""), "too large");
  expect_refused(file_of("|O", "(1,)", ""), "\"|O\"");
  expect_refused(file_of("<c8", "(1,)", "abcdefgh"), "\"<c8\"");
  expect_refused(file_of("{'descr': [('a', '<f4')]}", ""), "records");
  expect_refused(file_of("{'descr': '<f4'}", ""), "shape");
}

TEST(Npy, RefusesEveryTruncation) {
  const std::string file = file_of("<i2", "(2, 2)", "aabbccdd");
  for (size_t size = 0; size < file.size(); ++size) EXPECT_THROW(parse_npy(file.substr(0, size)), Error) << size;
}

TEST(Npy, DamagedFilesAreRefusedOrConsistent) {
  const std::string original = file_of("<i2", "(2, 2)", "aabbccdd");
  std::mt19937 random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    std::string file = original;
    file[random() % file.size()] = original[random() % file.size()];
    try {
      const NpyArray array = parse_npy(file);
      size_t size = array.type.item_size;
      for (const int64_t extent : array.shape) size *= extent;
      EXPECT_EQ(array.data.size(), size);
    } catch (const Error& refusal) {
      EXPECT_TRUE(refusal.has_help());
    }
  }
}

}  // namespace
}  // namespace kiln
