#include "tools/quantize/session.h"

#include <numeric>

#include "support/diagnostic.h"
#include "support/temporary_folder.h"

namespace kiln::quantize {
namespace {

namespace fs = std::filesystem;

/// A model that leaves its size open rarely takes every size, and photographs are larger than calibrating needs. So the
/// pictures get about the size of the first, in the multiples that five halvings call for.
void settle_picture_size(const std::vector<fs::path>& files, const Preprocessing& fit, InputSpec& input) {
  constexpr int64_t kMultiple = 32, kLongest = 640;
  if (fit.geometry.resize != runtime::Resize::kNone || fit.geometry.has_canvas() || fit.geometry.multiple > 1) return;
  for (const fs::path& file : files) {
    ImageSize size;
    try {
      size = load_image(file).size;
    } catch (const Error&) {
      continue;  // An array, or a picture that the reader will name.
    }
    const int64_t longest = std::max({size.height, size.width, kLongest});
    const auto settled = [&](int64_t side) {
      return std::max<int64_t>((side * kLongest / longest + kMultiple / 2) / kMultiple, 1) * kMultiple;
    };
    const auto end = input.shape.end() - (fit.layout == ImageLayout::kChannelsFirst ? 0 : 1);
    end[-2] = settled(size.height);
    end[-1] = settled(size.width);
    return;
  }
}

}  // namespace

std::span<const float> floats_of(const DLTensor& tensor) {
  return {reinterpret_cast<const float*>(static_cast<const char*>(tensor.data) + tensor.byte_offset),
          std::accumulate(tensor.shape, tensor.shape + tensor.ndim, size_t{1}, std::multiplies<>())};
}

Runner::Runner(const Model& model, int threads)
    : model_(model), context_(model, {.size = sizeof(KilnOptions), .threads = threads, .pads_sub_byte_types = 1}) {}

std::vector<DLTensor> Runner::run(const Batch& batch, const void* extra) {
  const KilnSignature& signature = model_.info().inputs;
  std::vector<DLTensor> inputs = batch.tensors(signature);
  if (extra != nullptr) inputs.push_back(kiln_tensor(&signature.tensors[inputs.size()], extra, nullptr));
  try {
    return context_.run(inputs);
  } catch (Error& fault) {
    throw std::move(fault)
        .note(fmt::format("the sample is from {}, with the shape [{}]", quote(batch.samples[0].file.string()),
                          fmt::join(batch.arrays[0].shape, ", ")))
        .help("give pictures a size that the model takes, with --shape or --preprocess");
  }
}

Session::Session(const Options& options)
    : options(options),
      files(options.data.empty() ? std::vector<fs::path>() : list_data_files(options.data)),
      graph(load_graph(options.model, options.compile)),
      layers(find_layers(graph)),
      inputs_(graph.inputs) {
  if (files.empty()) return;
  const SampleReader reader(files, inputs_, options.preprocess);
  if (reader.preprocessing()) {
    settle_picture_size(files, *reader.preprocessing(), inputs_[0]);
    report.preprocessing = to_string(fit_preprocessing(options.preprocess, inputs_[0]));
  } else if (options.preprocess) {
    report.warnings.push_back(
        fmt::format("{} is not used, since arrays are taken as they are", quote(options.preprocess->source)));
  }
  // Data of which nothing fits is found out before anything is compiled.
  SampleReader(files, inputs_, options.preprocess).next();
  counts_ = count_samples(files, inputs_);
}

Runner Session::compile(const std::string& model) const {
  const TemporaryFolder folder;
  const fs::path library = folder.path() / "model.so";
  compile_bytes(model, library, options.compile);
  return {Model(library), options.threads};
}

int Session::for_each_batch(std::string_view phase, Purpose purpose, int limit,
                            const std::function<void(const Batch&)>& visit) {
  SampleReader reader(files, inputs_, options.preprocess);
  if (limit > 0) reader.draw(limit, counts_, static_cast<uint32_t>(purpose));
  const int64_t total = std::min<int64_t>(std::reduce(counts_.begin(), counts_.end()), limit > 0 ? limit : INT32_MAX);
  int count = 0;
  while (const std::optional<Batch> batch = reader.next()) {
    visit(*batch);
    count += static_cast<int>(batch->samples.size());
    progress(phase, count, static_cast<int>(total));
  }
  if (reader.skipped().size() > report.skipped.size()) report.skipped = reader.skipped();
  return count;
}

void Session::progress(std::string_view phase, int done, int total) const {
  if (options.compile.progress) options.compile.progress(phase, done, total);
}

}  // namespace kiln::quantize
