#include "ir/compose/form.h"

#include "ir/compose/packing.h"
#include "ir/ops/movement.h"

namespace kiln::compose {
namespace {

bool is_absent(const Value& value) { return value.present && known_truth(value.present) == false; }

}  // namespace

Form form_of(const Value& value) {
  Form form{static_cast<bool>(value.present), value.sequence != nullptr, value.dtype()};
  if (!is_absent(value)) form.outline = value.sequence ? value.sequence->outline() : Outline::of(value.tensor.shape());
  return form;
}

std::optional<Form> join(const Form& first, const Form& second) {
  Form form{first.is_optional || second.is_optional, first.is_sequence, first.dtype,
            join(first.outline, second.outline)};
  if (first.is_sequence != second.is_sequence || first.dtype != second.dtype) return std::nullopt;
  if (!form.is_sequence && form.outline.kind == Outline::Kind::kAnyRank) return std::nullopt;
  return form;
}

std::vector<Expr> declare_parameters(Builder& b, const Form& form, const std::string& name) {
  const auto part = [&](std::string_view suffix) { return name.empty() ? name : name + std::string(suffix); };
  std::vector<Expr> parameters;
  if (form.is_optional) parameters.push_back(b.parameter({DType::kBool, {}}, part(".present")));
  if (form.is_sequence) {
    const Dim columns =
        form.outline.kind == Outline::Kind::kAnyRank ? b.fresh_symbol("rank") : Dim(std::ssize(form.outline.axes));
    parameters.push_back(b.parameter({form.dtype, {b.fresh_symbol("elements")}}, part(".data")));
    parameters.push_back(b.parameter({DType::kI64, {b.fresh_symbol("items"), columns}}, part(".shapes")));
    return parameters;
  }
  Shape shape;
  for (const std::optional<Dim>& size : form.outline.axes) shape.push_back(size ? *size : b.fresh_symbol("size"));
  parameters.push_back(b.parameter({form.dtype, std::move(shape)}, name));
  return parameters;
}

void flatten(Builder& b, const Value& value, const Form& form, std::vector<Expr>& tensors) {
  if (form.is_optional) tensors.push_back(value.present ? value.present : bool_constant(true));
  if (form.is_sequence) {
    const Sequence packed =
        pack(b, is_absent(value) ? Sequence{form.dtype} : *value.sequence, std::ssize(form.outline.axes));
    tensors.push_back(packed.data);
    tensors.push_back(packed.shapes);
  } else if (is_absent(value)) {
    Shape shape;
    for (const std::optional<Dim>& size : form.outline.axes) shape.push_back(size.value_or(0));
    tensors.push_back(op::zeros(b, {form.dtype, std::move(shape)}));
  } else {
    tensors.push_back(value.tensor);
  }
}

Value unflatten(const Form& form, std::span<const Expr>& tensors) {
  const auto take = [&] {
    ensure(!tensors.empty(), "too few tensors carry a value");
    return std::exchange(tensors, tensors.subspan(1)).front();
  };
  const bool holds_nothing = form.outline.kind == Outline::Kind::kNothing;
  const Expr present = form.is_optional ? take() : Expr();
  Value value;
  if (form.is_sequence) {
    Sequence packed{.dtype = form.dtype, .data = take(), .shapes = take(), .packed_outline = form.outline};
    value = holds_nothing ? Sequence{form.dtype} : std::move(packed);
    value.present = present;
  } else {
    value = take();
    value.present = holds_nothing ? bool_constant(false) : present;
  }
  return value;
}

}  // namespace kiln::compose
