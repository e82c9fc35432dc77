#include "tools/data/samples.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>
#include <random>
#include <set>

#include "support/diagnostic.h"
#include "support/lower_case.h"
#include "support/mapped_file.h"
#include "tools/data/array_samples.h"

namespace kiln {
namespace {

namespace fs = std::filesystem;

bool has_array_extension(const fs::path& path) {
  const std::string extension = lower_case(path.extension().string());
  return extension == ".npy" || extension == ".npz";
}

/// Downloads often have no extension, or a meaningless one. But "a.jpg.bak" and "a.jpg~" would count a picture twice.
bool is_unnamed_picture(const fs::path& path) {
  return !has_image_extension(path.stem()) && !path.native().ends_with('~') && starts_as_image(path);
}

/// Follows links, since data sets are often made of them, but enters no folder twice.
void collect_files(const fs::path& folder, std::set<fs::path>& entered, std::vector<fs::path>& files) {
  std::error_code code;
  if (!entered.insert(fs::canonical(folder, code)).second) return;
  std::vector<fs::path> paths;
  for (fs::directory_iterator entry(folder, code), end; !code && entry != end; entry.increment(code))
    paths.push_back(entry->path());
  if (code)
    throw error("cannot read the folder {}: {}", quote(folder.string()), code.message()).help("check its permissions");
  std::ranges::sort(paths);
  for (const fs::path& path : paths) {
    if (path.filename().string().starts_with('.')) continue;
    if (fs::is_directory(path, code)) {
      collect_files(path, entered, files);
    } else if (is_data_file(path) || is_unnamed_picture(path)) {
      files.push_back(path);
    }
  }
}

NpyType element_type(DLDataType dtype) {
  const int size = (dtype.bits + 7) / 8;
  if (dtype.bits < 8) return {'V', size};
  return {dtype.code == KILN_FLOAT  ? 'f'
          : dtype.code == KILN_INT  ? 'i'
          : dtype.code == KILN_UINT ? 'u'
          : dtype.code == KILN_BOOL ? 'b'
                                    : 'V',
          size};
}

/// DETR and its kin take a second input that marks which pixels are not padding.
bool is_pixel_mask(const InputSpec& input) {
  return input.shape.size() == 3 && lower_case(input.name).find("mask") != std::string::npos &&
         (input.type.kind != 'f' || input.type.item_size == 4);
}

/// One that lets every pixel count.
NpyArray full_mask(const InputSpec& input, ImageSize canvas) {
  const int64_t height = input.shape[1] < 0 ? canvas.height : input.shape[1];
  const int64_t width = input.shape[2] < 0 ? canvas.width : input.shape[2];
  const uint64_t one = input.type.kind == 'f' ? std::bit_cast<uint32_t>(1.0F) : 1;
  NpyArray mask{input.type, {1, height, width}, std::vector<std::byte>(height * width * input.type.item_size)};
  for (size_t at = 0; at < mask.data.size(); at += input.type.item_size)
    std::memcpy(&mask.data[at], &one, input.type.item_size);
  return mask;
}

bool is_frame_and_region(const std::vector<InputSpec>& inputs) {
  return inputs.size() == 2 && inputs[0].frame && inputs[1].name == kRegionInput;
}

/// A sample, and whether it is only one row of a batch.
struct Piece {
  Batch batch;
  bool is_row = false;
};

/// Cuts the samples into equal runs, and picks one at random from each. Unlike a fixed stride, that does not fall in
/// step with classes that take turns.
std::vector<int64_t> pick_evenly(int64_t total, int64_t count, uint32_t seed) {
  std::mt19937_64 random(seed);  // The standard fixes its numbers, but not those of a distribution.
  std::vector<int64_t> picks;
  for (int64_t run = 0; run < count; ++run) {
    const int64_t first = run * total / count, end = (run + 1) * total / count;
    picks.push_back(first + static_cast<int64_t>(random() % static_cast<uint64_t>(end - first)));
  }
  return picks;
}

bool can_join(const Batch& batch, const Piece& piece) {
  return piece.is_row && std::ranges::equal(batch.arrays, piece.batch.arrays, [](const NpyArray& a, const NpyArray& b) {
           return std::equal(a.shape.begin() + 1, a.shape.end(), b.shape.begin() + 1);
         });
}

void append_row(Batch& batch, const Batch& row) {
  for (size_t i = 0; i < batch.arrays.size(); ++i) {
    NpyArray& array = batch.arrays[i];
    array.data.insert(array.data.end(), row.arrays[i].data.begin(), row.arrays[i].data.end());
    ++array.shape[0];
  }
}

}  // namespace

bool is_data_file(const fs::path& path) { return has_image_extension(path) || has_array_extension(path); }

std::vector<fs::path> list_data_files(const fs::path& path) {
  constexpr const char* kRemedy = "give a folder of pictures, or of .npy or .npz files";
  std::error_code code;
  const fs::file_status status = fs::status(path, code);
  if (code) throw error("cannot read {}: {}", quote(path.string()), code.message()).help(kRemedy);
  if (!fs::is_directory(status)) return {path};
  std::set<fs::path> entered;
  std::vector<fs::path> files;
  collect_files(path, entered, files);
  if (files.empty()) throw error("the folder {} holds no pictures or arrays", quote(path.string())).help(kRemedy);
  return files;
}

std::vector<int64_t> count_samples(const std::vector<fs::path>& files, const std::vector<InputSpec>& inputs) {
  std::vector<int64_t> counts;
  for (const fs::path& file : files) {
    try {
      counts.push_back(has_array_extension(file) ? ArraySamples(file, inputs).count() : 1);
    } catch (const Error&) {
      counts.push_back(0);
    }
  }
  return counts;
}

std::vector<InputSpec> input_specs(const KilnSignature& inputs) {
  std::vector<InputSpec> specs;
  for (const KilnPort& port : std::span(inputs.ports, inputs.port_count)) {
    if (port.is_sequence != 0 || port.is_optional != 0) {
      throw error("the input {} is a sequence or optional, which a data folder cannot feed", quote(port.name))
          .help("export the model with plain tensors as inputs");
    }
    specs.push_back(input_spec(inputs.tensors[port.first_tensor]));
  }
  return specs;
}

InputSpec input_spec(const KilnTensorInfo& info) {
  return {info.name, element_type(info.dtype), {info.shape, info.shape + info.ndim}, find_frame(info)};
}

std::vector<DLTensor> Batch::tensors(const KilnSignature& inputs) const {
  std::vector<DLTensor> views;
  for (size_t i = 0; i < arrays.size(); ++i)
    views.push_back(kiln_tensor(&inputs.tensors[i], arrays[i].data.data(), arrays[i].shape.data()));
  return views;
}

struct SampleReader::State {
  std::vector<fs::path> files;
  std::vector<InputSpec> inputs;
  std::optional<Preprocessing> preprocessing;
  std::vector<SkippedFile> skipped;
  /// Why the first of them was skipped, with its remedy.
  std::string first_fault;
  size_t done = 0;
  bool gave_any = false;
  /// Open while the file at `done` is being read.
  std::optional<ArraySamples> arrays;
  int64_t row = 0;
  /// A sample that did not fit in the last batch.
  std::optional<Piece> held;

  /// Empty unless some samples are drawn. A pick is a position among the samples of all files.
  std::vector<int64_t> counts, picks;
  size_t picks_given = 0;
  /// The position of the first sample of the file at `done`.
  int64_t file_start = 0;

  Piece read_picture(const fs::path& path) const {
    if (!preprocessing) throw error("it is a picture, and the model has {} inputs", inputs.size());
    const Image image = decode_image(MappedFile(path).bytes());
    const Framing placement = preprocessing->place(image.size);
    Piece piece{{{preprocessing->apply(image)}, {{path, 0, placement}}}, inputs[0].has_batch()};
    if (is_frame_and_region(inputs)) {
      piece.batch.arrays.push_back(
          whole_region(image.size, piece.is_row ? std::vector<int64_t>{1, 4} : inputs[1].shape));
    } else if (inputs.size() == 2) {
      piece.batch.arrays.push_back(full_mask(inputs[1], placement.canvas));
    }
    return piece;
  }

  void finish_file() {
    arrays.reset();
    row = 0;
    if (!picks.empty()) file_start += counts[done];
    ++done;
  }

  Piece read_piece() {
    const fs::path& path = files[done];
    if (!has_array_extension(path)) {
      Piece piece = read_picture(path);
      finish_file();
      return piece;
    }
    if (!arrays) arrays.emplace(path, inputs);
    for (; !picks.empty() && file_start + row < picks[picks_given]; ++row) arrays->skip();
    Piece piece{{arrays->next(), {{path, row}}}, arrays->are_rows()};
    if (++row == arrays->count()) finish_file();
    return piece;
  }

  /// The next sample stands in for a pick that cannot be read. A file of no samples is opened to learn the reason.
  [[nodiscard]] bool is_wanted() const {
    if (picks.empty()) return true;
    return picks_given < picks.size() && (counts[done] == 0 || picks[picks_given] < file_start + counts[done]);
  }

  std::optional<Piece> next_piece() {
    if (held) return std::exchange(held, std::nullopt);
    while (done < files.size()) {
      if (!is_wanted()) {
        finish_file();
        continue;
      }
      try {
        Piece piece = read_piece();
        ++picks_given;
        gave_any = true;
        return piece;
      } catch (const Error& fault) {
        const std::string text = fault.what();
        if (skipped.empty()) first_fault = text;
        skipped.push_back({files[done], text.substr(0, text.find('\n'))});
        finish_file();
      }
    }
    if (gave_any || skipped.empty()) return std::nullopt;
    throw error("{}cannot use {}: {}",
                files.size() == 1 ? "" : fmt::format("none of the {} files can be used; for one, ", files.size()),
                quote(skipped.front().file.string()), first_fault);
  }
};

SampleReader::SampleReader(std::vector<fs::path> files, std::vector<InputSpec> inputs,
                           const std::optional<PreprocessConfig>& config)
    : state_(new State{.files = std::move(files), .inputs = std::move(inputs)}) {
  const std::vector<InputSpec>& specs = state_->inputs;
  if (specs.empty()) throw error("the model has no inputs to give data to").help("check that this is the right model");
  if (std::ranges::all_of(state_->files, has_array_extension)) return;
  if (specs.size() == 1 || is_frame_and_region(specs) ||
      (specs.size() == 2 && specs[0].has_batch() && is_pixel_mask(specs[1]))) {
    state_->preprocessing = fit_preprocessing(config, specs[find_image_input(config, {specs[0]})]);
  } else if (std::ranges::none_of(state_->files, has_array_extension)) {
    throw error("the model has {} inputs, and a picture feeds only one", specs.size())
        .help("give .npz files with an array for each input, by name");
  }
}

SampleReader::SampleReader(SampleReader&&) noexcept = default;
SampleReader& SampleReader::operator=(SampleReader&&) noexcept = default;
SampleReader::~SampleReader() = default;

std::optional<Batch> SampleReader::next() {
  std::optional<Piece> first = state_->next_piece();
  if (!first) return std::nullopt;
  const int64_t rows = first->is_row ? state_->inputs[is_frame_and_region(state_->inputs) ? 1 : 0].shape[0] : 1;
  if (rows <= 1) return std::move(first->batch);

  Batch batch = first->batch;
  batch.rows = rows;
  while (batch.arrays[0].shape[0] < rows) {
    std::optional<Piece> piece = state_->next_piece();
    if (!piece || !can_join(batch, *piece)) {
      state_->held = std::move(piece);
      break;
    }
    append_row(batch, piece->batch);
    batch.samples.push_back(piece->batch.samples[0]);
  }
  while (batch.arrays[0].shape[0] < rows) append_row(batch, first->batch);
  return batch;
}

void SampleReader::draw(int64_t limit, std::vector<int64_t> counts, uint32_t seed) {
  const int64_t total = std::reduce(counts.begin(), counts.end());
  if (limit >= total) return;
  state_->picks = pick_evenly(total, limit, seed);
  state_->counts = std::move(counts);
}

int SampleReader::files_done() const { return static_cast<int>(state_->done); }
int SampleReader::file_count() const { return static_cast<int>(state_->files.size()); }
const std::vector<SkippedFile>& SampleReader::skipped() const { return state_->skipped; }
const std::optional<Preprocessing>& SampleReader::preprocessing() const { return state_->preprocessing; }

}  // namespace kiln
