// Intel's Advanced Matrix Extensions, described as any other accelerator is.
//
// The eight tile registers are one on-chip memory, with a register at each multiple of 1024. All are configured as 16
// rows of 64 bytes. `amx` and `amx-sim` differ only in what a body calls: LLVM's intrinsic for the instruction, or the
// runtime's simulator of it.
#include "kiln/accelerator.h"
#include "support/diagnostic.h"

namespace kiln::topi {
namespace {

constexpr int64_t kTiles = 8, kRows = 16, kRowBytes = 64, kTileBytes = kRows * kRowBytes;
/// At least the size of AmxState in the runtime.
constexpr int64_t kSimulatorBytes = kTiles * kTileBytes + 256;
constexpr const char* kMemory = "tiles";

class AmxDescription {
 public:
  explicit AmxDescription(bool simulated) {
    amx_.name = simulated ? "amx-sim" : "amx";
    amx_.simulated = simulated;
    amx_.memories = {
        {.name = kMemory, .bytes = kTiles * kTileBytes, .alignment = kTileBytes, .constant_addresses = true}};
    if (simulated) {
      amx_.state_bytes = kSimulatorBytes;
    } else {
      amx_.host = "x86-64-v4+vnni";
      amx_.llvm_features = "+amx-tile,+amx-bf16,+amx-int8";
    }
    add_configuration();
    add_load("bf16", 2);
    add_load("u8", 1);
    add_load("i8", 1);
    add_accumulator("f32");
    add_accumulator("i32");
    add_product("tdpbf16ps", "f32", "bf16", "bf16", 2);
    add_product("tdpbusd", "i32", "u8", "i8", 4);
    add_product("tdpbssd", "i32", "i8", "i8", 4);
    add_product("tdpbsud", "i32", "i8", "u8", 4);
    add_product("tdpbuud", "i32", "u8", "u8", 4);
    declare("tilezero", "i8");
    declare("tileloadd64", "i8, ptr, i64");
    declare("tilestored64", "i8, ptr, i64");
  }

  [[nodiscard]] const Accelerator& get() const { return amx_; }

 private:
  void declare(std::string_view instruction, std::string_view types) {
    amx_.llvm += amx_.simulated
                     ? fmt::format("declare ptr @kiln_amx_{}(ptr{}{})\n", instruction, types.empty() ? "" : ", ", types)
                     : fmt::format("declare void @llvm.x86.{}({})\n", instruction, types);
  }

  /// Defines a body that is `prelude` and one instruction.
  void define(std::string_view name, const std::string& parameters, const std::string& prelude,
              std::string_view instruction, const std::string& arguments) {
    const std::string call = amx_.simulated
                                 ? fmt::format("%fault = call ptr @kiln_amx_{}(ptr %state{}{})\n  ret ptr %fault",
                                               instruction, arguments.empty() ? "" : ", ", arguments)
                                 : fmt::format("call void @llvm.x86.{}({})\n  ret ptr null", instruction, arguments);
    amx_.llvm +=
        fmt::format("define ptr @{}(ptr %state{}) alwaysinline {{\n{}  {}\n}}\n", name, parameters, prelude, call);
  }

  /// Lists an intrinsic whose body hands its operands to one instruction, each address as a register's number.
  void add(Accelerator::Intrinsic intrinsic, std::string_view instruction) {
    std::string parameters, prelude;
    std::vector<std::string> arguments;
    for (const Accelerator::Operand& operand : intrinsic.operands) {
      if (operand.memory.empty()) {
        arguments.push_back(fmt::format("ptr %{0}, i64 %{0}.stride", operand.name));
        parameters += ", " + arguments.back();
        continue;
      }
      parameters += ", i32 %" + operand.name;
      prelude += fmt::format("  %{0}.wide = udiv i32 %{0}, {1}\n  %{0}.number = trunc i32 %{0}.wide to i8\n",
                             operand.name, kTileBytes);
      arguments.push_back(fmt::format("i8 %{}.number", operand.name));
    }
    define(intrinsic.name, parameters, prelude, instruction, fmt::format("{}", fmt::join(arguments, ", ")));
    amx_.intrinsics.push_back(std::move(intrinsic));
  }

  void add_configuration() {
    const std::vector<std::string> widths(kTiles, fmt::format("i16 {}", kRowBytes));
    const std::vector<std::string> heights(kTiles, fmt::format("i8 {}", kRows));
    amx_.llvm += fmt::format(
        "@configuration = private constant {{i8, [15 x i8], [8 x i16], [8 x i16], [8 x i8], [8 x i8]}} {{i8 1, "
        "[15 x i8] zeroinitializer, [8 x i16] [{}], [8 x i16] zeroinitializer, [8 x i8] [{}], "
        "[8 x i8] zeroinitializer}}, align 64\n",
        fmt::join(widths, ", "), fmt::join(heights, ", "));
    if (amx_.simulated) declare("reset", "");
    declare("ldtilecfg", "ptr");
    declare("tilerelease", "");
    define("begin", "", amx_.simulated ? "  call ptr @kiln_amx_reset(ptr %state)\n" : "", "ldtilecfg",
           "ptr @configuration");
    define("end", "", "", "tilerelease", "");
  }

  void add_load(const std::string& type, int64_t bytes) {
    const int64_t columns = kRowBytes / bytes;
    add({.name = "tileloadd_" + type,
         .operands = {{"tile", type, kRows, columns, kMemory}, {"source", type, kRows, columns}},
         .loops = {{"r", kRows}, {"c", columns}},
         .compute = "tile[r, c] = source[r, c]"},
        "tileloadd64");
  }

  void add_accumulator(const std::string& type) {
    const Accelerator::Operand tile{"tile", type, kRows, kRowBytes / 4, kMemory};
    const std::vector<Accelerator::Loop> loops{{"r", tile.rows}, {"c", tile.columns}};
    add({"tilezero_" + type, {tile}, loops, "tile[r, c] = 0"}, "tilezero");
    add({"tilestored_" + type, {tile, {"to", type, tile.rows, tile.columns}}, loops, "to[r, c] = tile[r, c]"},
        "tilestored64");
  }

  /// Each 32-bit word of the operands holds `group` neighbouring steps of the sum.
  void add_product(const std::string& name, const std::string& sum, const std::string& left, const std::string& right,
                   int64_t group) {
    constexpr int64_t kWords = kRowBytes / 4;
    declare(name, "i8, i8, i8");
    add({.name = name,
         .operands = {{"c", sum, kRows, kWords, kMemory},
                      {"a", left, kRows, kWords * group, kMemory},
                      {"b", right, kRows, kWords * group, kMemory}},
         .loops = {{"m", kRows}, {"n", kWords}, {"k", kWords}, {"p", group}},
         .compute = fmt::format("c[m, n] += {0}(a[m, {1}*k + p]) * {0}(b[k, {1}*n + p])", sum, group)},
        name);
    if (right == "u8") return;  // The IR's integer weights are signed, so only a user's schedule can use these.
    amx_.operators.push_back({"matmul", name});
    // Grouped convolutions are left out: a group of a few channels would leave most of a tile empty.
    amx_.operators.push_back({"conv", name, {{.quantity = "groups", .least = 1, .most = 1}}});
  }

  Accelerator amx_;
};

[[maybe_unused]] const bool kRegistered = [] {
  for (const bool simulated : {false, true}) add_accelerator(AmxDescription(simulated).get());
  return true;
}();

}  // namespace
}  // namespace kiln::topi
