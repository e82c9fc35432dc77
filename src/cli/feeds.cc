#include "cli/feeds.h"

#include <cstring>
#include <numeric>
#include <random>
#include <variant>

#include "cli/report.h"
#include "cli/tensors.h"
#include "ir/type.h"
#include "support/read_file.h"
#include "tools/data/samples.h"

namespace kiln::cli {
namespace {

namespace fs = std::filesystem;

/// For a dynamic axis other than the batch. It suits image models that halve their input five times, and text models.
constexpr int64_t kGuessedSize = 224;

/// Names and paths may both hold "=", so the longest name that fits wins, unless only the whole is a file.
std::pair<const KilnPort*, fs::path> split_argument(const Model& model, const std::string& argument) {
  const auto inputs = ports(model.info().inputs);
  const KilnPort* named = nullptr;
  for (const KilnPort& port : inputs) {
    const bool is_longer = named == nullptr || std::strlen(port.name) > std::strlen(named->name);
    if (is_longer && argument.starts_with(std::string(port.name) + "=")) named = &port;
  }
  std::error_code ignored;
  const bool is_file = fs::exists(argument, ignored);
  if (named != nullptr) {
    const fs::path file = argument.substr(std::strlen(named->name) + 1);
    if (!is_file || fs::exists(file, ignored)) return {named, file};
  }

  const size_t equals = argument.find('=');
  if (equals != std::string::npos && !is_file)
    return {&model.input(argument.substr(0, equals)), argument.substr(equals + 1)};
  if (inputs.size() == 1 || (inputs.size() == 2 && std::string_view(inputs.back().name) == kRegionInput))
    return {&inputs.front(), argument};
  throw error("the model has {} inputs, and {} is not said to be for any", inputs.size(), quote(argument))
      .help("write --input NAME=FILE; `kiln inspect` lists the names");
}

std::variant<NpyArray, Image> read_feed(const fs::path& path, const KilnPort& port) {
  const std::string description = fmt::format("{} for the input {}", quote(path.string()), quote(port.name));
  const std::string bytes = read_file(path, {description, "give the path of a .npy file or a picture"});
  try {
    if (has_image_signature(bytes) || has_image_extension(path)) return decode_image(bytes);
    return parse_npy(bytes);
  } catch (const Error& fault) {
    throw error("cannot read {}: {}", description, fault.what());
  }
}

/// A batch of fixed size gets the picture in each row.
NpyArray prepare_picture(const Image& image, const InputSpec& input, const std::optional<PreprocessConfig>& config) {
  if (config && input.frame) {
    throw error("the library has its preprocessing built in, so {} would be applied on top of it",
                quote(config->source))
        .help("leave --preprocess out");
  }
  NpyArray array = fit_preprocessing(config, input).apply(image);
  const std::vector<std::byte> row = array.data;
  for (; input.has_batch() && array.shape[0] < input.shape[0]; ++array.shape[0]) {
    array.data.insert(array.data.end(), row.begin(), row.end());
  }
  return array;
}

NpyArray checked_array(NpyArray array, const fs::path& path, const KilnPort& port, DLDataType dtype) {
  if (!holds(array.type, dtype)) {
    throw error("the input {} takes {} elements, but {} holds {}", quote(port.name), type_name(dtype),
                quote(path.string()), type_name(array.type))
        .help("convert the array with astype before saving it");
  }
  return array;
}

NpyArray zeros(const KilnTensorInfo& info, std::vector<int64_t> shape) {
  const Dim count = volume(to_shape(shape));
  if (count.value() > Dim::kMaxExtent) {
    throw error("the shape [{}] for the input {} has more than {} elements", fmt::join(shape, ", "), quote(info.name),
                with_separators(Dim::kMaxExtent))
        .help("give a smaller one with --shape");
  }
  const NpyType type = npy_type(info.dtype);
  return {type, std::move(shape), std::vector<std::byte>(count.value() * type.item_size)};
}

/// Takes each size that `shape` leaves open from the model, or failing that from `first` or `others`.
Ints fill_in_sizes(const KilnTensorInfo& info, Ints shape, int64_t first, int64_t others) {
  for (int axis = 0; axis < std::ssize(shape); ++axis) {
    if (shape[axis] < 0 && axis < info.ndim) shape[axis] = info.shape[axis];
    if (shape[axis] < 0) shape[axis] = axis == 0 ? first : others;
  }
  return shape;
}

template <typename T, typename Draw>
void fill(NpyArray& array, Draw draw) {
  for (size_t at = 0; at < array.data.size(); at += sizeof(T)) {
    const T value = static_cast<T>(draw());
    std::memcpy(&array.data[at], &value, sizeof(T));
  }
}

/// Floats lie between 0 and 1, or are 0 if C++ lacks their type. Integers are 1, which is a valid token, mask, count
/// and divisor.
NpyArray made_up(const KilnTensorInfo& info, std::vector<int64_t> shape, std::mt19937& random) {
  NpyArray array = zeros(info, std::move(shape));
  const auto uniform = [&] { return std::generate_canonical<float, 24>(random); };
  if (array.type == NpyType{'f', 2}) fill<_Float16>(array, uniform);
  if (array.type == NpyType{'f', 4}) fill<float>(array, uniform);
  if (array.type == NpyType{'f', 8}) fill<double>(array, uniform);
  if (info.dtype.code == KILN_INT || info.dtype.code == KILN_UINT || info.dtype.code == KILN_BOOL) {
    for (size_t at = 0; at < array.data.size(); at += array.type.item_size) array.data[at] = std::byte{1};
  }
  return array;
}

/// The picture that fills a frame of this shape.
ImageSize size_of_frame(const FramePort& port, const Ints& shape) {
  const auto rows = shape.begin() + (port.has_batch ? 1 : 0);
  const int64_t pitch = std::accumulate(rows + 1, shape.end(), int64_t{1}, std::multiplies());
  return {port.format.height_of(*rows), port.format.width_of(pitch)};
}

/// Adds the two tensors that carry a sequence.
void add_sequence(const KilnPort& port, const KilnTensorInfo* info, const std::vector<NpyArray>& items,
                  std::vector<NpyArray>& arrays) {
  const int64_t declared_rank = info[1].shape[1];
  int64_t rank = std::max<int64_t>(declared_rank, 0);
  for (const NpyArray& item : items) rank = std::max(rank, std::ssize(item.shape));
  NpyArray elements = zeros(info[0], {0});
  std::vector<int64_t> sizes;
  for (const NpyArray& item : items) {
    if (declared_rank >= 0 && std::ssize(item.shape) != declared_rank) {
      throw error("the items of the input {} have rank {}, but one has the shape [{}]", quote(port.name), declared_rank,
                  fmt::join(item.shape, ", "));
    }
    elements.data.insert(elements.data.end(), item.data.begin(), item.data.end());
    sizes.insert(sizes.end(), item.shape.begin(), item.shape.end());
    sizes.insert(sizes.end(), rank - item.shape.size(), kPastRank);
  }
  elements.shape = {std::ssize(elements.data) / elements.type.item_size};
  NpyArray shapes = zeros(info[1], {std::ssize(items), rank});
  fill<int64_t>(shapes, [size = sizes.begin()]() mutable { return *size++; });
  arrays.push_back(std::move(elements));
  arrays.push_back(std::move(shapes));
}

}  // namespace

std::optional<PreprocessConfig> read_preprocess_flag(const fs::path& path) {
  if (path.empty()) return std::nullopt;
  PreprocessConfig config = read_preprocess_config(path);
  for (const std::string& warning : config.warnings) warn(warning);
  return config;
}

Feeds::Feeds(const Model& model, const std::vector<std::string>& arguments, bool make_up, const Shapes& shapes,
             const std::optional<PreprocessConfig>& preprocess) {
  const KilnSignature& inputs = model.info().inputs;
  for (const auto& [name, choices] : shapes) static_cast<void>(model.input(name));
  std::map<const KilnPort*, std::vector<NpyArray>> given;
  const KilnPort* configured = preprocess && !preprocess->input.empty() ? &model.input(preprocess->input) : nullptr;
  bool is_config_used = false;
  // What a region that is not given covers: all of a picture, or of a frame that is made up.
  std::optional<ImageSize> whole_frame;
  int64_t frame_count = 1;
  for (const std::string& argument : arguments) {
    const auto [port, file] = split_argument(model, argument);
    if (port->is_sequence == 0 && given.contains(port)) {
      throw error("the input {} is given twice", quote(port->name)).help("give one file for each input");
    }
    const KilnTensorInfo& info = inputs.tensors[value_tensor(*port)];
    std::variant<NpyArray, Image> feed = read_feed(file, *port);
    if (const Image* image = std::get_if<Image>(&feed)) {
      const bool applies = configured == nullptr || configured == port;
      is_config_used |= applies;
      if (!applies && input_spec(info).type.kind == 'f') {
        throw error("{} is for the input {} alone, so nothing says how to prepare the picture for {}",
                    quote(preprocess->source), quote(configured->name), quote(port->name))
            .help("leave `input` out to prepare both alike, or give that one as a .npy file");
      }
      if (find_frame(info)) whole_frame = image->size;
      feed = prepare_picture(*image, input_spec(info), applies ? preprocess : std::nullopt);
    }
    given[port].push_back(checked_array(std::get<NpyArray>(std::move(feed)), file, *port, info.dtype));
    files_.push_back(file);
  }
  if (preprocess && !is_config_used) {
    throw error("no picture is given for {} to apply to", quote(preprocess->source))
        .help("give a picture with --input; arrays are taken as they are");
  }

  std::mt19937 random(1);
  for (const KilnPort& port : ports(inputs)) {
    std::vector<NpyArray>& items = given[&port];
    const KilnTensorInfo& info = inputs.tensors[value_tensor(port)];
    const std::optional<FramePort> frame = find_frame(info);
    if (port.is_optional != 0) {
      arrays_.push_back(zeros(inputs.tensors[port.first_tensor], {}));
      arrays_.back().data.front() = static_cast<std::byte>(!items.empty());
    }
    if (port.is_sequence != 0) {
      add_sequence(port, &info, items, arrays_);
    } else if (!items.empty()) {
      arrays_.push_back(std::move(items.front()));
    } else if (port.is_optional != 0) {
      arrays_.push_back(zeros(info, fill_in_sizes(info, Ints(info.ndim, -1), 0, 0)));
    } else if (whole_frame && std::string_view(port.name) == kRegionInput) {
      arrays_.push_back(whole_region(*whole_frame, fill_in_sizes(info, Ints(info.ndim, -1), frame_count, 1)));
    } else if (make_up) {
      const Ints shape = shapes.contains(port.name) ? shapes.at(port.name).front() : Ints(info.ndim, -1);
      const int64_t first = frame && !frame->has_batch ? kGuessedSize : 1;
      arrays_.push_back(made_up(info, fill_in_sizes(info, shape, first, kGuessedSize), random));
    } else {
      throw error("the input {} is missing", quote(port.name))
          .help("give it with --input NAME=FILE.npy, or use --random");
    }
    if (!frame || !make_up || whole_frame || std::ssize(arrays_.back().shape) != info.ndim) continue;
    whole_frame = size_of_frame(*frame, arrays_.back().shape);
    if (frame->has_batch) frame_count = arrays_.back().shape[0];
  }

  for (size_t index = 0; index < arrays_.size(); ++index) {
    NpyArray& array = arrays_[index];
    tensors_.push_back({.data = array.data.data(),
                        .device = {kDLCPU, 0},
                        .ndim = static_cast<int32_t>(array.shape.size()),
                        .dtype = inputs.tensors[index].dtype,
                        .shape = array.shape.data()});
  }
}

}  // namespace kiln::cli
