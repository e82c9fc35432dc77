// A small accelerator, added from outside the compiler by its description alone: a scratchpad that a DMA engine fills
// and drains, and a 16x16 float32 GEMM unit with accumulators of its own. There is no such chip, so the intrinsics'
// bodies simulate it.
//
//   kiln compile model.onnx -o model.so --plugin scratchpad.so --target scratchpad
#include <kiln/accelerator.h>
#include <kiln/plugin.h>

namespace {

using kiln::Accelerator;

constexpr int64_t kSide = 16;
constexpr int64_t kScratchpadBytes = 8 << 10, kAccumulatorBytes = 16 << 10;

// %state is the chip: the scratchpad, and from byte 8192 the accumulators. A tile is 16 rows of 64 bytes.
constexpr const char* kBodies = R"(
define internal void @copy_rows(ptr %to, i64 %to_stride, ptr %from, i64 %from_stride) {
start:
  br label %row
row:
  %r = phi i64 [0, %start], [%next, %row]
  %from_offset = mul i64 %r, %from_stride
  %to_offset = mul i64 %r, %to_stride
  %source = getelementptr i8, ptr %from, i64 %from_offset
  %destination = getelementptr i8, ptr %to, i64 %to_offset
  %values = load <16 x float>, ptr %source, align 4
  store <16 x float> %values, ptr %destination, align 4
  %next = add i64 %r, 1
  %more = icmp ult i64 %next, 16
  br i1 %more, label %row, label %done
done:
  ret void
}

define internal ptr @accumulator(ptr %state, i32 %address) alwaysinline {
  %first = getelementptr i8, ptr %state, i32 8192
  %tile = getelementptr i8, ptr %first, i32 %address
  ret ptr %tile
}

define ptr @dma_in(ptr %state, i32 %to, ptr %from, i64 %stride) {
  %tile = getelementptr i8, ptr %state, i32 %to
  call void @copy_rows(ptr %tile, i64 64, ptr %from, i64 %stride)
  ret ptr null
}

define ptr @dma_out(ptr %state, ptr %to, i64 %stride, i32 %from) {
  %tile = getelementptr i8, ptr %state, i32 %from
  call void @copy_rows(ptr %to, i64 %stride, ptr %tile, i64 64)
  ret ptr null
}

define ptr @dma_drain(ptr %state, ptr %to, i64 %stride, i32 %from) {
  %tile = call ptr @accumulator(ptr %state, i32 %from)
  call void @copy_rows(ptr %to, i64 %stride, ptr %tile, i64 64)
  ret ptr null
}

define ptr @clear(ptr %state, i32 %c) {
  %tile = call ptr @accumulator(ptr %state, i32 %c)
  call void @llvm.memset.p0.i64(ptr %tile, i8 0, i64 1024, i1 false)
  ret ptr null
}

define ptr @gemm(ptr %state, i32 %c, i32 %a, i32 %b) {
start:
  %c_tile = call ptr @accumulator(ptr %state, i32 %c)
  %a_tile = getelementptr i8, ptr %state, i32 %a
  %b_tile = getelementptr i8, ptr %state, i32 %b
  br label %step
step:
  %i = phi i64 [0, %start], [%next, %step]
  %k = udiv i64 %i, 16
  %m = urem i64 %i, 16
  %c_row = getelementptr <16 x float>, ptr %c_tile, i64 %m
  %a_element = getelementptr [16 x float], ptr %a_tile, i64 %m, i64 %k
  %b_row = getelementptr <16 x float>, ptr %b_tile, i64 %k
  %a_value = load <1 x float>, ptr %a_element, align 4
  %a_values = shufflevector <1 x float> %a_value, <1 x float> poison, <16 x i32> zeroinitializer
  %b_values = load <16 x float>, ptr %b_row, align 4
  %c_values = load <16 x float>, ptr %c_row, align 4
  %products = fmul <16 x float> %a_values, %b_values
  %sums = fadd <16 x float> %c_values, %products
  store <16 x float> %sums, ptr %c_row, align 4
  %next = add i64 %i, 1
  %more = icmp ult i64 %next, 256
  br i1 %more, label %step, label %done
done:
  ret ptr null
}

declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)
)";

Accelerator::Operand tile(const std::string& name, const std::string& memory) {
  return {.name = name, .type = "f32", .rows = kSide, .columns = kSide, .memory = memory};
}

/// An empty name stands for main memory.
Accelerator::Intrinsic dma(const std::string& name, const std::string& from, const std::string& to) {
  return {.name = name,
          .operands = {tile("to", to), tile("from", from)},
          .loops = {{"r", kSide}, {"c", kSide}},
          .compute = "to[r, c] = from[r, c]"};
}

Accelerator describe_scratchpad() {
  Accelerator chip;
  chip.name = "scratchpad";
  chip.memories = {{.name = "scratchpad", .bytes = kScratchpadBytes, .alignment = 64},
                   {.name = "accumulators", .bytes = kAccumulatorBytes, .alignment = 64}};
  chip.intrinsics = {
      dma("dma_in", "", "scratchpad"),
      dma("dma_out", "scratchpad", ""),
      dma("dma_drain", "accumulators", ""),
      {.name = "clear",
       .operands = {tile("c", "accumulators")},
       .loops = {{"m", kSide}, {"n", kSide}},
       .compute = "c[m, n] = 0"},
      {.name = "gemm",
       .operands = {tile("c", "accumulators"), tile("a", "scratchpad"), tile("b", "scratchpad")},
       .loops = {{"m", kSide}, {"n", kSide}, {"k", kSide}},
       .compute = "c[m, n] += a[m, k] * b[k, n]"},
  };
  chip.operators = {
      {.name = "matmul", .intrinsic = "gemm", .constraints = {}},
      {.name = "conv",
       .intrinsic = "gemm",
       .constraints = {{.quantity = "groups", .most = 1},
                       {.quantity = "window", .most = 7},
                       {.quantity = "stride", .most = 2}}},
      {.name = "upsampling", .intrinsic = "dma_in", .constraints = {{.quantity = "scale", .most = 4}}},
  };
  chip.llvm = kBodies;
  chip.state_bytes = kScratchpadBytes + kAccumulatorBytes;
  chip.simulated = true;
  return chip;
}

}  // namespace

KILN_PLUGIN(converters) { kiln::add_accelerator(describe_scratchpad()); }
