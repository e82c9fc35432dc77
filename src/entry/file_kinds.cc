#include "entry/file_kinds.h"

#include <fstream>
#include <regex>
#include <string>

#include "support/lower_case.h"

namespace kiln {
namespace {

/// In the order of FileKind.
constexpr FileFormat kFormats[] = {
    // codegen/library_kind.h knows which of these suit the target.
    {"the library", "a library", ".so .a .o .dll .dylib .wasm ", "",
     "choose another name, which ends in .so, .a or .o, or as its platform's libraries do"},
    {"the header", "a C header", ".h ", R"(/\* A model compiled by tensorkiln\.)",
     "give the library another name or folder, since its header goes beside it"},
    {"the offload report", "text, JSON or a DOT graph", ".txt .log .md .json .dot .gv ",
     R"((digraph offload \{\s+label=")?.+ takes \d+ of \d+ nodes, with .+ of all FLOPs)"
     R"(|\{\s+"version": \d+,\s+"accelerator": .+\s+"is_gpu": )",
     "give the report another name, which ends in .txt, .json or .dot"},
    // Only the seal tells it from any other archive.
    {"the import library", "an import library", ".lib ", "!<arch>\n",
     "give the library another name or folder, since its import library goes beside it"},
    {"the ES module", "JavaScript", ".mjs ", R"(// A model compiled by tensorkiln\.)",
     "give the library another name or folder, since its ES module goes beside it"},
    {"the types", "TypeScript", ".mts ", R"(// A model compiled by tensorkiln\.)",
     "give the library another name or folder, since its types go beside it"},
    {"the quantized model", "an ONNX model", ".onnx .pb ", "", "give -o another name, which ends in .onnx"},
    {"the calibration", "JSON", ".json ", R"(\{\s*"format":\s*"tensorkiln-calibration")",
     "give -o another name or folder, since the calibration goes beside it"},
    // It is only added to, and its reader refuses a file that is something else.
    {"the tuning log", "JSON lines", ".jsonl .json .log .txt ", "", "give the log another name, which ends in .jsonl"},
    {"the plot", "an SVG drawing", ".svg ", R"(<svg .+\s+<rect .+\s+<text [^>]+>Time of a run in ms, on \d+ thread)",
     "give the plot another name with --plot, which ends in .svg"},
    {"the page", "an HTML page", ".html .htm ",
     R"(<!DOCTYPE html>[^]+"Content-Security-Policy"[^]+<title>tensorkiln</title>)",
     "give --html another name, which ends in .html"},
    // Other writers of COCO results either indent or put everything on one line.
    {"the detections", "JSON", ".json .txt ",
     R"(\[\n(\]\n$|\{"image_id": .+, "category_id": \d+, "bbox": \[.+\], "score": [^,]+\},?\n))",
     "give --detections another name, which ends in .json"},
    {"the output", "a NumPy array", ".npy ", R"([^]NUMPY[^]{4}\{'descr': .+\),   \})", "give --output another folder"},
    {"the output", "a NumPy array", ".npy ", "", "give --output another folder"},
    // The field producer_name, which only ir_version comes before. Only the seal tells a part from a quantized model.
    {"the part", "an ONNX model", ".onnx .pb ", R"(\x08[^]\x12\x0atensorkiln)",
     "give --extract another name, which ends in .onnx"},
    {"the reproducer", "text", ".txt ", R"(kiln check .*\n?$)", "give --reproducer a folder that is new or empty"},
    {"the data", "a model or its tensors", ".onnx .pb ", "", "choose another name"},
};
static_assert(std::size(kFormats) == static_cast<size_t>(FileKind::kAttachment) + 1);

struct Promise {
  std::string_view suffixes, content;
};

constexpr Promise kPromises[] = {
    {".so .a ", "a library for Linux"},
    {".dll .lib .pyd ", "a library for Windows"},
    {".dylib .framework ", "a library for macOS"},
    {".exe ", "a program for Windows"},
    {".wasm .wat ", "WebAssembly"},
    {".o .obj ", "an object file"},
    {".bc .ll ", "LLVM's IR"},
    {".s .asm .ptx ", "assembly code"},
    {".cubin .fatbin .spv ", "a GPU's machine code"},
    {".c .cc .cpp .cxx .h .hpp .cu .cl .rs .py .js .mjs ", "source code"},
    {".onnx ", "an ONNX model"},
    {".pb ", "a protobuf message"},
    {".ort .tflite .pt .pt2 .pth .pte .engine .trt .mlmodel .gguf .safetensors .h5 ", "another framework's model"},
    {".npy .npz ", "NumPy's format"},
    {".json .jsonl ", "JSON"},
    {".yaml .yml ", "YAML"},
    {".xml ", "XML"},
    {".csv .tsv .xlsx ", "a table"},
    {".txt .log .md ", "text"},
    {".html .htm ", "an HTML page"},
    {".dot .gv ", "a DOT graph"},
    {".svg ", "an SVG drawing"},
    {".png .jpg .jpeg .gif .bmp .webp .tif .tiff ", "a picture of pixels"},
    {".pdf ", "a PDF document"},
    {".zip .tar .gz .tgz .bz2 .xz .zst .whl .jar .aar ", "an archive or a compressed file"},
};

}  // namespace

const FileFormat& format_of(FileKind kind) { return kFormats[static_cast<size_t>(kind)]; }

bool is_ours(const std::filesystem::path& path, FileKind kind) {
  constexpr size_t kMarkedBytes = 1024;
  const std::string_view mark = format_of(kind).mark;
  std::error_code ignored;
  if (mark.empty() || !std::filesystem::is_regular_file(path, ignored)) return false;
  std::string start(kMarkedBytes, '\0');
  start.resize(std::ifstream(path, std::ios::binary).read(start.data(), kMarkedBytes).gcount());
  return std::regex_search(start, std::regex(mark.begin(), mark.end()), std::regex_constants::match_continuous);
}

std::optional<std::string_view> other_promise(const std::filesystem::path& path, FileKind kind) {
  const std::string suffix = lower_case(path.extension().string()) + " ";
  const auto lists_it = [&](std::string_view suffixes) { return suffixes.find(suffix) != std::string_view::npos; };
  if (!path.has_extension() || lists_it(format_of(kind).suffixes)) return std::nullopt;
  for (const auto& [suffixes, content] : kPromises) {
    if (lists_it(suffixes)) return content;
  }
  return std::nullopt;
}

}  // namespace kiln
