#pragma once
// How a Value crosses the edge of a function: as the tensors that ir/module.h describes for a Port.

#include <span>

#include "ir/builder.h"
#include "ir/compose/value.h"

namespace kiln::compose {

/// The type of a Value. `outline` is the tensor's, or that of the sequence's items.
struct Form {
  bool is_optional = false;
  bool is_sequence = false;
  DType dtype = DType::kF32;
  Outline outline;

  bool operator==(const Form&) const = default;
};

Form form_of(const Value& value);
/// The form that holds both; empty if the types, or the ranks of two tensors, differ.
std::optional<Form> join(const Form& first, const Form& second);

/// Declares the parameters that carry a value of this form, with a fresh symbol for each size that it leaves open.
std::vector<Expr> declare_parameters(Builder& b, const Form& form, const std::string& name = {});
/// Appends the tensors that carry `value` in a form that holds it.
void flatten(Builder& b, const Value& value, const Form& form, std::vector<Expr>& tensors);
/// Takes the tensors of one value off the front of `tensors`.
Value unflatten(const Form& form, std::span<const Expr>& tensors);

}  // namespace kiln::compose
