// Recognises the inputs and the logits of a decoder of text, by the names that exporters give them.
#include <algorithm>

#include "driver/states.h"

namespace kiln {
namespace {

using runtime::InputRole;

bool is_index_type(DType dtype) { return dtype == DType::kI64 || dtype == DType::kI32; }

bool could_be_tokens(const Expr& input) {
  return is_index_type(input.dtype()) && (input.rank() == 1 || input.rank() == 2);
}

InputRole role_of(std::string_view name, const Expr& input) {
  const bool holds_ones = is_index_type(input.dtype()) || input.dtype() == DType::kBool ||
                          input.dtype() == DType::kF32 || input.dtype() == DType::kF16;
  if (name == "attention_mask" && holds_ones && input.rank() == 2) return InputRole::kMask;
  if (name == "use_cache_branch" && holds_ones) return InputRole::kHasPast;
  if (!is_index_type(input.dtype())) return InputRole::kCallers;
  if (name == "input_ids" && could_be_tokens(input)) return InputRole::kTokens;
  if ((name == "position_ids" || name == "cache_position") && input.rank() > 0) return InputRole::kPositions;
  if (name == "token_type_ids") return InputRole::kZeros;
  return name == "num_logits_to_keep" || name == "logits_to_keep" ? InputRole::kOnes : InputRole::kCallers;
}

/// If no name tells, the tokens are the only input that could be.
void guess_tokens(const Function& function, const std::vector<std::string>& names, std::vector<InputRole>& roles) {
  std::vector<size_t> candidates;
  for (size_t i = 0; i < roles.size(); ++i) {
    if (roles[i] == InputRole::kTokens) return;
    if (roles[i] == InputRole::kCallers && !names[i].empty() && could_be_tokens(function.params[i]))
      candidates.push_back(i);
  }
  if (candidates.size() == 1) roles[candidates.front()] = InputRole::kTokens;
}

int find_logits(const Module& module, const std::vector<State>& states) {
  const std::vector<std::string> names = plain_names(module.outputs);
  // An encoder's hidden states have the same type as logits, so with a mask beside the tokens only the name can tell.
  const bool may_guess = !states.empty() || (module.inputs.size() == 1 && names.size() == 1);
  int guess = -1;
  for (int output = 0; output < std::ssize(names); ++output) {
    const Expr& result = module.main.results[output];
    const DType dtype = result.dtype();
    if (names[output].empty() || std::ranges::count(states, output, &State::output) > 0 || result.rank() == 0) continue;
    if (dtype != DType::kF32 && dtype != DType::kF16 && dtype != DType::kBF16) continue;
    if (names[output].ends_with("logits")) return output;
    if (may_guess && guess < 0) guess = output;
  }
  return guess;
}

}  // namespace

Decoder find_decoder(const Module& module, const std::vector<State>& states) {
  const std::vector<std::string> names = plain_names(module.inputs);
  // In a graph that holds an encoder too, the plain names are the encoder's.
  const std::string_view prefix = std::ranges::count(names, "decoder_input_ids") > 0 ? "decoder_" : "";
  Decoder decoder;
  for (size_t i = 0; i < names.size(); ++i) {
    std::string_view name = names[i];
    const bool is_decoders = name.starts_with(prefix) || name == "use_cache_branch" || name == "cache_position";
    if (name.starts_with(prefix)) name.remove_prefix(prefix.size());
    decoder.roles.push_back(is_decoders ? role_of(name, module.main.params[i]) : InputRole::kCallers);
  }
  for (const State& state : states) decoder.roles[state.input] = InputRole::kState;
  guess_tokens(module.main, names, decoder.roles);
  if (std::ranges::count(decoder.roles, InputRole::kTokens) > 0) decoder.logits = find_logits(module, states);
  return decoder;
}

}  // namespace kiln
