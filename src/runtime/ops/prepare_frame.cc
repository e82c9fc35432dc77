#include <algorithm>

#include "runtime/context.h"
#include "runtime/frame/call.h"
#include "runtime/frame/resampler.h"

namespace kiln::runtime {
namespace {

using Painter = void (*)(const Resampler& resampler, const Canvas& canvas, int part, int parts, int32_t* scratch);

#ifdef __x86_64__
__attribute__((target("sse4.1")))  // Every target has it, and it takes a third of SSE2's time.
#endif
void paint_baseline(const Resampler& resampler, const Canvas& canvas, int part, int parts, int32_t* scratch) {
  resampler.run<4>(canvas, part, parts, scratch);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) void paint_avx2(const Resampler& resampler, const Canvas& canvas, int part, int parts,
                                                int32_t* scratch) {
  resampler.run<8>(canvas, part, parts, scratch);
}

__attribute__((target("avx512f,avx512bw,avx512dq,avx512vl"), min_vector_width(512))) void paint_avx512(
    const Resampler& resampler, const Canvas& canvas, int part, int parts, int32_t* scratch) {
  resampler.run<16>(canvas, part, parts, scratch);
}
#endif

Painter painter_for([[maybe_unused]] CpuFeatures features) {
#ifdef __x86_64__
  if (includes(features, kX86V4)) return paint_avx512;
  if (includes(features, kX86V3)) return paint_avx2;
#endif
  return paint_baseline;
}

/// The operands, as a picture for each row of the batch.
class Frames {
 public:
  Frames(const OpCall& call, const FrameCall& settings)
      : format_{static_cast<Pixels>(settings.pixels), settings.is_bt709 != 0, settings.is_full_range != 0},
        data_(call.inputs[0].as<uint8_t>()),
        regions_(call.input_count > 1 ? call.inputs[1].as<int32_t>() : nullptr) {
    const Tensor& tensor = call.inputs[0];
    const int64_t* const shape = tensor.shape + settings.has_batch;
    frame_count_ = settings.has_batch != 0 ? tensor.shape[0] : 1;
    count_ = regions_ != nullptr ? call.inputs[1].count() / 4 : frame_count_;
    rows_ = shape[0];
    pitch_ = tensor.rank - settings.has_batch == 3 ? shape[1] * shape[2] : shape[1];
  }

  [[nodiscard]] int64_t count() const { return count_; }

  Frame operator[](int64_t index) const {
    const int64_t height = format_.height_of(rows_);
    Rect region{0, 0, {height, format_.width_of(pitch_)}};
    if (regions_ != nullptr) {
      const int32_t* const numbers = regions_ + 4 * index;
      region = {numbers[0], numbers[1], {numbers[3], numbers[2]}};
    }
    return {format_, data_ + (frame_count_ == 1 ? 0 : index) * rows_ * pitch_, height, pitch_, region};
  }

  /// All that keeps the resampler within the frames.
  bool check(OpCall& call) const {
    if (frame_count_ != 1 && frame_count_ != count_) {
      return call.fail("there are {} frames and {} regions: give a frame for each region, or one for all",
                       {frame_count_, count_});
    }
    const int64_t height = format_.height_of(rows_), width = format_.width_of(pitch_);
    if (format_.rows_for(height) != rows_) {
      return call.fail(
          "the frame has {} rows, but its luma and chroma together have height + (height + 1) / 2, such as {} or {}",
          {rows_, format_.rows_for(height), format_.rows_for(height + 1)});
    }
    if (regions_ == nullptr ? format_.pitch_for(width) != pitch_ : format_.pixels == Pixels::kI420 && pitch_ % 2 != 0) {
      return call.fail(
          "the frame's rows have room for {} pixels, but two pixels share their chroma: pad each row to an even "
          "number, and give an odd width as a region",
          {pitch_ / format_.pixel_bytes()});
    }
    if (std::max(height, width) > Frame::kLongestSide)
      return call.fail("the frame is {}x{}, and a side has at most {} pixels", {height, width, Frame::kLongestSide});
    for (int64_t index = 0; index < count_; ++index)
      if (!check_region(call, index)) return false;
    return true;
  }

 private:
  bool check_region(OpCall& call, int64_t index) const {
    const Frame frame = (*this)[index];
    const auto [left, top, size] = frame.region;
    if (left < 0 || top < 0 || size.width < 1 || size.height < 1 || top + size.height > frame.height) {
      return call.fail(
          "region {} is x {}, y {}, width {}, height {}, but must have a pixel and lie within the frame, which is {} "
          "wide and {} high",
          {index, left, top, size.width, size.height, format_.width_of(pitch_), frame.height});
    }
    const int64_t needed = format_.pitch_for(left + size.width);
    return needed <= pitch_ ||
           call.fail(
               "region {} has x {} and width {}, so it needs rows of {} bytes, but the frame's pitch is {}, which "
               "holds {} pixels",
               {index, left, size.width, needed, pitch_, format_.width_of(pitch_)});
  }

  FrameFormat format_;
  const uint8_t* data_;
  const int32_t* regions_;
  int64_t frame_count_, count_, rows_, pitch_;
};

/// Its data is the first picture's, or null after an error.
Canvas make_canvas(OpCall& call, const FrameCall& settings, int64_t count, ImageSize size) {
  const int64_t planar[] = {count, settings.channels, size.height, size.width};
  const int64_t packed[] = {count, size.height, size.width, settings.channels};
  const auto rank = static_cast<int32_t>(settings.rank);
  void* const data = call.result_storage(0, (settings.is_planar != 0 ? planar : packed) + 4 - rank, rank);
  Canvas canvas{static_cast<uint8_t*>(data),
                size,
                static_cast<Element>(settings.element),
                static_cast<int>(settings.channels),
                settings.is_planar != 0,
                settings.is_bgr != 0};
  const double* reals = call.reals;
  for (int c = 0; c < kRgb; ++c) {
    for (float* numbers : {canvas.padding, canvas.mean, canvas.scale}) numbers[c] = static_cast<float>(*reals++);
  }
  return canvas;
}

/// x_frame = x_canvas * mapping[0] + mapping[2], and y likewise with the other two.
void write_mapping(const Rect& region, const Framing& framing, float* mapping) {
  const auto write_axis = [&](int axis, int64_t start, int64_t original, int64_t resized, int64_t margin) {
    const double scale = static_cast<double>(original) / static_cast<double>(resized);
    mapping[axis] = static_cast<float>(scale);
    mapping[axis + 2] = static_cast<float>(static_cast<double>(start) - static_cast<double>(margin) * scale);
  };
  write_axis(0, region.left, framing.original.width, framing.resized.width, framing.left);
  write_axis(1, region.top, framing.original.height, framing.resized.height, framing.top);
}

/// Memory that the pictures of a batch use in turn.
class Workspace {
 public:
  /// Null after an error.
  int32_t* reserve(OpCall& call, int64_t size) {
    if (size > size_) {
      size_ = std::max(size, 2 * size_);
      data_ = call.temporary<int32_t>(size_);
    }
    return data_;
  }

 private:
  int32_t* data_ = nullptr;
  int64_t size_ = 0;
};

bool paint(OpCall& call, Resampler resampler, const Canvas& canvas, Workspace& workspace) {
  constexpr int64_t kCyclesForAPixel = 4;
  const int parts =
      call.parts_for(resampler.visible().height, canvas.size.height * canvas.size.width * kCyclesForAPixel);
  const int64_t share = resampler.scratch_size();
  int32_t* const scratch = workspace.reserve(call, parts * share + resampler.table_size());
  if (scratch == nullptr) return false;
  const Painter painter = painter_for(call.context->cpu_features);
  resampler.prepare(scratch + parts * share);
  call.in_parts(parts, parts,
                [&](int part, int64_t /*item*/) { painter(resampler, canvas, part, parts, scratch + part * share); });
  return true;
}

}  // namespace

KILN_RUNTIME_OP(prepare_frame) {
  const auto settings = load<FrameCall>(call.integers);
  const Frames frames(call, settings);
  if (!frames.check(call)) return false;

  const Geometry geometry{static_cast<Resize>(settings.resize),
                          {settings.height, settings.width},
                          {settings.canvas_height, settings.canvas_width},
                          settings.multiple};
  ImageSize size = geometry.fixed_size().height > 0 ? geometry.fixed_size() : ImageSize{1, 1};
  for (int64_t i = 0; i < frames.count(); ++i) {
    const ImageSize own = geometry.place(frames[i].region.size).canvas;
    size = {std::max(size.height, own.height), std::max(size.width, own.width)};
  }
  Canvas canvas = make_canvas(call, settings, frames.count(), size);
  if (canvas.data == nullptr) return false;
  auto* const mappings =
      settings.has_batch != 0 ? call.result<float>(1, {frames.count(), 4}) : call.result<float>(1, {4});
  if (mappings == nullptr) return false;

  Workspace workspace;
  for (int64_t i = 0; i < frames.count(); ++i, canvas.data += canvas.bytes()) {
    const Frame frame = frames[i];
    const Framing framing = Framing::centred(frame.region.size, geometry.place(frame.region.size).resized, size);
    write_mapping(frame.region, framing, mappings + 4 * i);
    if (!paint(call, {frame, framing, static_cast<Filter>(settings.filter)}, canvas, workspace)) return false;
  }
  return true;
}

}  // namespace kiln::runtime
