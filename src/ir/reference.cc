#include "ir/reference.h"

#include <algorithm>
#include <set>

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
- A list has an entry for each axis, or each spatial axis of an image. Axes count from 0.
- In a gather or a scatter, a negative index counts from the end. One out of range is clamped, unless `check_indices`
  makes it an error.

## Elementwise

A converter's call broadcasts the operands as NumPy does. Integers wrap.
)";

std::string attribute_row(const dmlc::ParamFieldInfo& field) {
  const size_t equals = field.type_info_str.find('=');
  std::string fallback = equals == std::string::npos ? "required" : field.type_info_str.substr(equals + 1);
  if (field.type == "boolean" && fallback != "required") fallback = fallback == "1" ? "true" : "false";
  std::erase(fallback, '\'');
  return fmt::format("| `{}` | {} | {} |\n", field.name, fallback.empty() ? "empty" : fallback,
                     describe_attribute(field));
}

}  // namespace

bool is_for_converters(const Op& op) {
  static const std::set<std::string_view> withheld = {
      "kernel", "if", "loop", "guard", "read_dims", "from_dims", "custom", "custom_scheduled", "to_gpu", "to_host"};
  return !withheld.contains(op.name);
}

std::string describe_attribute(const dmlc::ParamFieldInfo& field) {
  // dmlc knows an enum only as something that prints.
  static const std::map<std::string, std::span<const std::string_view>> choices = {
      {"border", kBorderNames},        {"combiner", kCombinerNames}, {"coordinates", kCoordinatesNames},
      {"method", kInterpolationNames}, {"mode", kPadModeNames},      {"nearest", kNearestRuleNames},
      {"pooling", kPoolingNames},      {"reducer", kReducerNames},   {"rounding", kExponentRoundingNames}};
  const auto names = choices.find(field.name);
  if (names == choices.end()) return field.description;
  return fmt::format("{} Names: `{}`.", field.description, fmt::join(names->second, "`, `"));
}

std::string ir_operator_reference() {
  std::vector<const Op*> ops = dmlc::Registry<Op>::List();
  std::ranges::sort(ops, {}, &Op::name);
  std::string table = "\n| Call | Computes |\n|---|---|\n", elementwise, others, internal;
  for (const Op* op : ops) {
    const size_t colon = op->description.find("): ");
    ensure(op->description.starts_with(op->name + "(") && colon != std::string::npos, op->name + " is not described");
    const std::string call = op->description.substr(0, colon + 1), text = op->description.substr(colon + 3);
    if (op->fusion_class == Fusion::kElementwise && op->arguments.empty()) {
      table += fmt::format("| `{}` | {} |\n", call, text);
      continue;
    }
    std::string& part = !is_for_converters(*op)                    ? internal
                        : op->fusion_class == Fusion::kElementwise ? elementwise
                                                                   : others;
    part += fmt::format("\n### `{}`\n\n{}\n", call, text);
    if (!op->arguments.empty()) part += "\n| Attribute | Default | Meaning |\n|---|---|---|\n";
    for (const dmlc::ParamFieldInfo& field : op->arguments) part += attribute_row(field);
  }
  return kOpening + table + elementwise + "\n## The others\n" + others +
         "\n## The compiler's own\n\n`kiln inspect --after` shows these, and a converter cannot call them.\n" +
         internal;
}

}  // namespace kiln
