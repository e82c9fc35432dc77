#include "tools/data/npy.h"

#include <algorithm>
#include <cctype>
#include <cstring>
#include <optional>

#include "support/scanner.h"

namespace kiln {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr size_t kVersionSize = 2;
constexpr size_t kMaxNpyRank = 64;
constexpr size_t kHeaderAlignment = 64;
constexpr const char* kSaveAgain = "write the array with numpy.save";

/// Reads the Python literal that describes the array: {'descr': '<f4', 'fortran_order': False, 'shape': (1, 3), }
class HeaderParser : Scanner {
 public:
  explicit HeaderParser(std::string_view text) : Scanner(text, "", "") {}

  NpyLayout parse() {
    NpyLayout header;
    bool has_type = false, has_order = false, has_shape = false;
    expect("{");
    while (!accept("}")) {
      const std::string_view key = string();
      expect(":");
      if (key == "descr") {
        if (accept("[")) throw error("it holds records, not numbers").help("save one field of the array");
        read_type(string(), header);
        has_type = true;
      } else if (key == "fortran_order") {
        header.column_major = accept("True");
        if (!header.column_major) expect("False");
        has_order = true;
      } else if (key == "shape") {
        header.shape = sizes();
        has_shape = true;
      } else {
        throw expected("one of descr, fortran_order and shape");
      }
      if (!accept(",") && peek() != '}') throw expected("a comma");
    }
    if (!has_type || !has_order || !has_shape) throw expected("each of descr, fortran_order and shape");
    return header;
  }

 private:
  Error expected(const std::string& wanted) override {
    return error("its header is damaged: expected {}", wanted).help(kSaveAgain);
  }

  std::string_view string() {
    const char mark = accept("\"") ? '"' : '\'';
    if (mark == '\'') expect("'");
    const size_t end = rest().find(mark);
    if (end == std::string_view::npos) throw expected("the end of a string");
    const std::string_view text = rest().substr(0, end);
    accept(rest().substr(0, end + 1));
    return text;
  }

  std::vector<int64_t> sizes() {
    std::vector<int64_t> shape;
    expect("(");
    while (!accept(")")) {
      if (std::isdigit(static_cast<unsigned char>(peek())) == 0) throw expected("a size");
      if (shape.size() == kMaxNpyRank) throw expected(fmt::format("at most {} axes", kMaxNpyRank));
      shape.push_back(number<int64_t>());
      accept("L");  // Python 2 wrote long integers so.
      if (!accept(",") && peek() != ')') throw expected("a comma");
    }
    return shape;
  }

  static void read_type(std::string_view description, NpyLayout& header) {
    const auto is_in = [](char letter, std::string_view letters) { return letters.find(letter) != letters.npos; };
    std::string_view code = description;
    header.big_endian = code.starts_with('>');
    if (!code.empty() && is_in(code.front(), "<>|=")) code.remove_prefix(1);
    if (code.size() != 2 || !is_in(code[0], "fiubV") || !is_in(code[1], "1248")) {
      throw error("its elements have the type {}, which no model takes", quote(description))
          .help("convert the array to floats, integers or booleans, as with astype(numpy.float32)");
    }
    header.type = {code[0], code[1] - '0'};
  }
};

/// Splits a file into its header's text and its elements.
std::pair<std::string_view, std::string_view> split(std::string_view file) {
  if (file.empty()) throw error("it is empty").help(kSaveAgain);
  if (file.starts_with("PK")) {
    throw error("it is a zip archive, perhaps a .npz file").help("write each array by itself with numpy.save");
  }
  if (!file.starts_with(kMagic)) throw error("it is not a .npy file").help(kSaveAgain);
  file.remove_prefix(kMagic.size());

  const auto take = [&](size_t count) {
    if (file.size() < count) throw error("it is truncated inside its header").help(kSaveAgain);
    const std::string_view taken = file.substr(0, count);
    file.remove_prefix(count);
    return taken;
  };
  const int version = static_cast<unsigned char>(take(kVersionSize).front());
  if (version < 1 || version > 3) throw error("it has the unknown format version {}", version).help(kSaveAgain);
  const std::string_view length_bytes = take(version == 1 ? 2 : 4);
  uint32_t length = 0;
  std::memcpy(&length, length_bytes.data(), length_bytes.size());
  const std::string_view text = take(length);
  return {text, file};
}

std::optional<size_t> byte_count(const NpyLayout& header) {
  if (std::ranges::find(header.shape, 0) != header.shape.end()) return 0;
  size_t count = header.type.item_size;
  for (const int64_t size : header.shape) {
    if (__builtin_mul_overflow(count, size, &count)) return std::nullopt;
  }
  return count;
}

void copy_from_column_major(std::string_view elements, NpyArray& array) {
  const size_t rank = array.shape.size();
  const size_t item_size = array.type.item_size;
  std::vector<size_t> strides(rank, item_size);
  for (size_t axis = 1; axis < rank; ++axis) strides[axis] = strides[axis - 1] * array.shape[axis - 1];

  std::vector<int64_t> index(rank, 0);
  size_t source = 0;
  for (size_t target = 0; target < array.data.size(); target += item_size) {
    std::memcpy(&array.data[target], &elements[source], item_size);
    for (size_t axis = rank; axis-- > 0;) {
      source += strides[axis];
      if (++index[axis] < array.shape[axis]) break;
      source -= strides[axis] * array.shape[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace

NpyLayout parse_npy_layout(std::string_view start, size_t file_size) {
  const auto [text, rest] = split(start);
  NpyLayout header = HeaderParser(text).parse();
  header.offset = start.size() - rest.size();
  const size_t stored = file_size - header.offset;
  const std::optional<size_t> size = byte_count(header);
  if (!size) throw error("its shape [{}] is too large to exist", fmt::join(header.shape, ", ")).help(kSaveAgain);
  if (*size != stored) {
    throw error("it {}: the shape [{}] takes {} bytes, and the file has {}",
                *size > stored ? "is truncated" : "has bytes to spare", fmt::join(header.shape, ", "), *size, stored)
        .help(kSaveAgain);
  }
  return header;
}

NpyArray parse_npy(std::string_view file) {
  const NpyLayout layout = parse_npy_layout(file, file.size());
  return decode_npy(layout, file.substr(layout.offset));
}

NpyArray decode_npy(const NpyLayout& header, std::string_view elements) {
  NpyArray array{header.type, header.shape, std::vector<std::byte>(elements.size())};
  if (array.data.empty()) return array;
  if (header.column_major) {
    copy_from_column_major(elements, array);
  } else {
    std::memcpy(array.data.data(), elements.data(), elements.size());
  }
  if (header.big_endian) {
    const int step = array.type.item_size;
    for (auto item = array.data.begin(); item != array.data.end(); item += step) std::reverse(item, item + step);
  }
  if (array.type.kind == 'b') {
    // NumPy reads any other byte as true, and kernels count on 1.
    for (std::byte& item : array.data) item = static_cast<std::byte>(item != std::byte{0});
  }
  return array;
}

std::string to_string(NpyType type) {
  if (type == NpyType{'b', 1}) return "bool";
  const char* family = type.kind == 'f' ? "float" : type.kind == 'i' ? "int" : type.kind == 'u' ? "uint" : "void";
  return fmt::format("{}{}", family, 8 * type.item_size);
}

std::string npy_header(NpyType type, const std::vector<int64_t>& shape) {
  // The three spaces mark the file as ours. A comment or another key would trip up other programs' readers.
  std::string text = fmt::format("{{'descr': '{}{}{}', 'fortran_order': False, 'shape': ({}{}),   }}",
                                 type.item_size == 1 || type.kind == 'V' ? '|' : '<', type.kind, type.item_size,
                                 fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  const size_t unpadded = kMagic.size() + kVersionSize + sizeof(uint16_t) + text.size() + 1;
  text.append((kHeaderAlignment - unpadded % kHeaderAlignment) % kHeaderAlignment, ' ');
  text += '\n';
  const std::string preamble{1, 0, static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + preamble + text;
}

}  // namespace kiln
