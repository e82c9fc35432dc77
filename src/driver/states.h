#pragma once
// Finds which of a model's outputs are its next inputs, and what generation may feed it.

#include <map>
#include <string>
#include <vector>

#include "ir/module.h"
#include "ir/state.h"

namespace kiln {

/// The pairs in `told`, from input to output, and those that names or structure show among the other ports. An empty
/// output in `told` says that the input is no state. `cases` are those of one model, the usual one first.
std::vector<State> find_states(const std::vector<Module>& cases, const std::map<std::string, std::string>& told);

/// The axis along which the pair grows, and its shape before the first step. `is_cache` if its name says so.
State describe_state(const std::vector<Module>& cases, int input, int output, const std::vector<bool>& is_state,
                     bool is_cache);

Decoder find_decoder(const Module& module, const std::vector<State>& states);

/// For each tensor, the name of its port, or "" if that is a sequence or an optional.
std::vector<std::string> plain_names(const std::vector<Port>& ports);

}  // namespace kiln
