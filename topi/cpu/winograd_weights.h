#pragma once
// What a convolution's weights say about the rounding errors of Winograd's method.

#include <vector>

#include "ir/expr.h"

namespace kiln::topi {

/// Whether every filter of float32 weights [filter, channel, y, x] mixes signs, channels and taps, as trained ones do.
/// Only then is an error that is small beside the inputs of a window also small beside what the filter makes of them.
/// These do not, and a direct sum gives each something exact that a model may rely on:
///
///   weights of one sign             no result of the other sign, as before a square root
///   small whole numbers             a count, to be compared with a threshold
///   unread channels, taps or weights  zero wherever those that it reads are zero
bool filters_are_mixed(const Expr& weights);

/// For each channel, how strongly the filters read it. The largest is 1, or the largest weight if that is more. None
/// is 0, so that an infinity or an overflow in a channel that no filter reads still shows.
std::vector<float> channel_importance(const Expr& weights);

}  // namespace kiln::topi
