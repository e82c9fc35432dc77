#include "ir/reference.h"

#include <algorithm>

#include "ir/ops/elementwise.h"
#include "ir/ops/indexing.h"
#include "ir/ops/linear.h"
#include "ir/ops/movement.h"
#include "ir/ops/reduce.h"
#include "ir/ops/sampling.h"

namespace kiln {
namespace {

constexpr const char* kOpening = R"(# IR operators

A [converter](../guide/adding-a-converter.md) calls these by name. The page is generated. Do not edit it.

- A type is written `f32[2, n]`, and `f32[]` has rank 0. Images are channels-last.
- An attribute with no default is required. A list has an entry for each axis, or each spatial axis of an image.
- A negative index counts from the end. Gathers and scatters clamp their indices: `check_indices` makes one an error.

## Elementwise

Each operand has rank 0 or the result's rank, and each of its axes has size 1 or the result's. Integers wrap.
)";

std::string attribute_row(const dmlc::ParamFieldInfo& field) {
  // dmlc knows an enum only as something that prints.
  static const std::map<std::string, std::span<const std::string_view>> choices = {
      {"border", kBorderNames},        {"combiner", kCombinerNames}, {"coordinates", kCoordinatesNames},
      {"method", kInterpolationNames}, {"mode", kPadModeNames},      {"nearest", kNearestRuleNames},
      {"pooling", kPoolingNames},      {"reducer", kReducerNames},   {"rounding", kExponentRoundingNames}};
  const auto names = choices.find(field.name);
  const size_t equals = field.type_info_str.find('=');
  std::string fallback = equals == std::string::npos ? "none" : field.type_info_str.substr(equals + 1);
  if (field.type == "boolean" && fallback != "none") fallback = fallback == "1" ? "true" : "false";
  std::erase(fallback, '\'');
  return fmt::format("| `{}` | {} | {}{} |\n", field.name, fallback.empty() ? "empty" : fallback, field.description,
                     names == choices.end() ? "" : fmt::format(" Names: `{}`.", fmt::join(names->second, "`, `")));
}

}  // namespace

std::string ir_operator_reference() {
  std::vector<const Op*> ops = dmlc::Registry<Op>::List();
  std::ranges::sort(ops, {}, &Op::name);
  std::string table = "\n| Call | Computes |\n|---|---|\n", elementwise, others;
  for (const Op* op : ops) {
    const size_t colon = op->description.find("): ");
    ensure(op->description.starts_with(op->name + "(") && colon != std::string::npos, op->name + " is not described");
    const std::string call = op->description.substr(0, colon + 1), text = op->description.substr(colon + 3);
    if (op->fusion_class == Fusion::kElementwise && op->arguments.empty()) {
      table += fmt::format("| `{}` | {} |\n", call, text);
      continue;
    }
    std::string& part = op->fusion_class == Fusion::kElementwise ? elementwise : others;
    part += fmt::format("\n### `{}`\n\n{}\n", call, text);
    if (!op->arguments.empty()) part += "\n| Attribute | Default | Meaning |\n|---|---|---|\n";
    for (const dmlc::ParamFieldInfo& field : op->arguments) part += attribute_row(field);
  }
  return kOpening + table + elementwise + "\n## The others\n" + others;
}

}  // namespace kiln
