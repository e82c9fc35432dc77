#pragma once
// The arithmetic that the reference computes of narrow weights and their variants share.

#include "ir/ops/narrow.h"
#include "schedule/pipeline.h"

namespace kiln::topi::narrow {

/// What a code of fp4 or nf4 in the low bits of `code` stands for, times `factor`.
Value looked_up(const Value& code, Coding coding, float factor = 1);
/// The row of `count` that an index picks. A negative one counts from the end, and none is out of range.
Value picked_row(const Value& index, const Value& count);

/// How a block of the input is rounded. Its *peak* is the largest of these, which is a NaN's if it holds one.
Value magnitude_bits(const Value& x);
/// What 1 stands for.
Value step_for(const Value& peak);
Value steps_in_one(const Value& peak);
/// From -127 to 127, as an int32.
Value whole_steps(const Value& x, const Value& steps_in_one);

}  // namespace kiln::topi::narrow
