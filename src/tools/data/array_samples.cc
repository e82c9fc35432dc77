#include "tools/data/array_samples.h"

#include <algorithm>
#include <cstring>
#include <span>

#include "support/diagnostic.h"

namespace kiln {
namespace {

using Sizes = std::span<const int64_t>;

bool fits(Sizes shape, Sizes wanted) {
  return std::ranges::equal(shape, wanted, [](int64_t size, int64_t fixed) { return fixed < 0 || size == fixed; });
}

bool ends_like(const ArrayStream& array, const InputSpec& input) {
  const size_t rank = std::max<size_t>(input.shape.size(), 1) - 1;
  return array.shape().size() >= rank && fits(Sizes(array.shape()).last(rank), Sizes(input.shape).last(rank));
}

/// NumPy makes doubles and 64-bit integers unasked. Bytes for floats are refused, since they would need scaling.
bool converts(NpyType from, NpyType to) {
  if (from.kind != to.kind) return false;
  return from == to || (from.kind == 'f' && std::min(from.item_size, to.item_size) >= 2) ||
         (from.kind == 'i' && std::min(from.item_size, to.item_size) >= 4);
}

template <typename Visitor>
void with_number_type(NpyType type, Visitor visit) {
  if (type.kind == 'i') return type.item_size == 4 ? visit(int32_t{}) : visit(int64_t{});
  return type.item_size == 2 ? visit(_Float16{}) : type.item_size == 4 ? visit(float{}) : visit(double{});
}

NpyArray convert(NpyArray array, NpyType type) {
  if (array.type == type) return array;
  const size_t count = array.data.size() / array.type.item_size;
  NpyArray result{type, array.shape, std::vector<std::byte>(count * type.item_size)};
  with_number_type(array.type, [&](auto from) {
    with_number_type(type, [&](auto to) {
      for (size_t i = 0; i < count; ++i) {
        std::memcpy(&from, &array.data[i * sizeof(from)], sizeof(from));
        to = static_cast<decltype(to)>(from);
        std::memcpy(&result.data[i * sizeof(to)], &to, sizeof(to));
      }
    });
  });
  return result;
}

const ArrayStream& find_array(const std::vector<ArrayStream>& arrays, const std::vector<InputSpec>& inputs,
                              size_t index) {
  const InputSpec& input = inputs[index];
  if (arrays.front().name().empty() && inputs.size() > 1) {
    throw error("it is one array, and the model has {} inputs", inputs.size())
        .help("save a .npz file with an array for each input, by name");
  }
  if (inputs.size() == 1 && arrays.size() == 1) return arrays.front();
  for (const std::string& name : {input.name, fmt::format("arr_{}", index)}) {
    if (const auto found = std::ranges::find(arrays, name, &ArrayStream::name); found != arrays.end()) return *found;
  }
  // A file of samples often holds their labels too.
  const auto suits = [&](const ArrayStream& array) {
    return converts(array.type(), input.type) && ends_like(array, input);
  };
  if (inputs.size() == 1 && std::ranges::count_if(arrays, suits) == 1) return *std::ranges::find_if(arrays, suits);
  std::vector<std::string> names;
  for (const ArrayStream& array : arrays) names.push_back(quote(array.name()));
  throw error("it has no array for the input {}, only {}", quote(input.name), fmt::join(names, ", "))
      .help("name each array as its input");
}

}  // namespace

ArraySamples::ArraySamples(const std::filesystem::path& path, const std::vector<InputSpec>& inputs) : inputs_(inputs) {
  const std::vector<ArrayStream> stored = open_arrays(path);
  for (size_t i = 0; i < inputs.size(); ++i) {
    arrays_.push_back(find_array(stored, inputs, i));
    if (!converts(arrays_[i].type(), inputs[i].type)) {
      throw error("it holds {} for the input {}, which takes {}", to_string(arrays_[i].type()), quote(inputs[i].name),
                  to_string(inputs[i].type))
          .help("save arrays as the model takes them: only pictures are preprocessed");
    }
  }
  are_rows_ = split_into_rows();
  if (are_rows_ || split_into_runs(false) || split_into_runs(true)) {
    if (count_ == 0) throw error("it holds no samples");
    return;
  }
  std::vector<std::string> facts;
  for (size_t i = 0; i < inputs.size(); ++i) {
    facts.push_back(fmt::format("[{}] for the input {}, which is {}", fmt::join(arrays_[i].shape(), ", "),
                                quote(inputs[i].name), to_string(inputs[i])));
  }
  throw error("it has the shape {}", fmt::join(facts, ", and ")).help("save one sample, or many along the first axis");
}

bool ArraySamples::split_into_rows() {
  shapes_.clear();
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const std::vector<int64_t>& wanted = inputs_[i].shape;
    if (wanted.empty() || (inputs_[i].frame && !inputs_[i].has_batch()) || wanted[0] != inputs_[0].shape[0])
      return false;
    std::vector<int64_t> shape = arrays_[i].shape();
    if (shape.size() + 1 == wanted.size()) shape.insert(shape.begin(), 1);
    if (shape.size() != wanted.size() || !ends_like(arrays_[i], inputs_[i]) || (i > 0 && shape[0] != count_))
      return false;
    count_ = std::exchange(shape[0], 1);
    shapes_.push_back(shape);
  }
  return true;
}

bool ArraySamples::split_into_runs(bool stacked) {
  shapes_.clear();
  count_ = 1;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    std::vector<int64_t> shape = arrays_[i].shape();
    if (stacked) {
      if (shape.empty() || (i > 0 && shape[0] != count_)) return false;
      count_ = shape[0];
      shape.erase(shape.begin());
    }
    if (!fits(shape, inputs_[i].shape)) return false;
    shapes_.push_back(shape);
  }
  return true;
}

std::vector<NpyArray> ArraySamples::next() {
  std::vector<NpyArray> sample;
  for (size_t i = 0; i < inputs_.size(); ++i) sample.push_back(convert(arrays_[i].read(shapes_[i]), inputs_[i].type));
  return sample;
}

void ArraySamples::skip() {
  for (size_t i = 0; i < inputs_.size(); ++i) arrays_[i].read(shapes_[i]);
}

}  // namespace kiln
