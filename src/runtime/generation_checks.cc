// Refuses a generation that the model could not carry out.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/context.h"
#include "runtime/validate.h"

namespace kiln::runtime {
namespace {

Message& refuse(Context& context) { return context.fail(KILN_INVALID_ARGUMENT); }

void refuse_real(Context& context, const char* rule, double value) {
  Message& message = refuse(context) << rule << ", but is " << (value < 0 ? "-" : "");
  constexpr int64_t kMillion = 1'000'000;
  if (!(std::fabs(value) < 1e12)) {
    message << (std::isnan(value) ? "nan" : "inf");
    return;
  }
  const auto millionths = static_cast<int64_t>(std::round(std::fabs(value) * kMillion));
  message << millionths / kMillion << (millionths % kMillion != 0 ? "." : "");
  for (int64_t unit = kMillion; millionths % unit != 0; unit /= 10) message << millionths % unit * 10 / unit;
}

void check_model(Context& context) {
  if (kiln_model_info.logits < 0) {
    refuse(context)
        << "the model cannot generate: it needs an integer input \"input_ids\" and a float output \"logits\""
           "\n  help: compile a decoder with its language-model head";
    return;
  }
  if (kiln_model_info.state_count == 0) return;
  const AxisInfo* const tokens = length_axis(InputRole::kTokens);
  const AxisInfo* const mask = length_axis(InputRole::kMask);
  constexpr const char* kHelp = "\n  help: export and compile the model with that length left open";
  if (tokens->name == nullptr && tokens->lower != 1)
    refuse(context) << "the model takes exactly " << tokens->lower << " tokens a step, and generation needs 1" << kHelp;
  else if (mask != nullptr && mask->name == nullptr)
    refuse(context) << "the cache cannot grow: the model's mask has the fixed length " << mask->lower << kHelp;
}

void check_ids(Context& context, const char* list, const int64_t* ids, int64_t count) {
  if (context.status != KILN_OK) return;
  if (count < 0 || count > kMaxElements || (count > 0 && ids == nullptr)) {
    refuse(context) << list << " has " << count << " ids" << (ids == nullptr ? ", but is NULL" : "");
    return;
  }
  const TensorInfo& logits = kiln_model_info.output_tensors[kiln_model_info.logits];
  const int64_t vocabulary = logits.axes[logits.rank - 1].upper;
  const int64_t* const stray = std::find_if(ids, ids + count, [&](int64_t id) { return id < 0 || id >= vocabulary; });
  if (stray == ids + count) return;
  refuse(context) << "token " << stray - ids << " of " << list << " has the id " << *stray << ", and the vocabulary of "
                  << vocabulary << " has those from 0 to " << vocabulary - 1
                  << "\n  help: use the model's own tokenizer";
}

void check_numbers(Context& context, const KilnGeneration& wanted) {
  if (wanted.prompt_length == 0)
    refuse(context) << "the prompt has 0 tokens, and needs at least 1\n  help: start it with the model's first token";
  else if (wanted.max_new_tokens < 0)
    refuse(context) << "max_new_tokens must be 0 or more, but is " << wanted.max_new_tokens;
  else if (!std::isfinite(wanted.temperature) || wanted.temperature < 0)
    refuse_real(context, "temperature must be 0 or more, and finite", wanted.temperature);
  else if (wanted.top_k < 0)
    refuse(context) << "top_k must be positive, or 0 for no limit, but is " << wanted.top_k;
  else if (std::isnan(wanted.top_p) || wanted.top_p < 0 || wanted.top_p > 1)
    refuse_real(context, "top_p must be from 0 to 1", wanted.top_p);
  else if (wanted.input_count < 0 ||
           (wanted.input_count > 0 && (wanted.inputs == nullptr || wanted.input_names == nullptr)))
    refuse(context) << "input_count is " << wanted.input_count << ", and needs as many inputs and input_names";
}

bool is_callers(const PortInfo& port) { return kiln_model_info.roles[port.first_tensor] == InputRole::kCallers; }

std::span<const PortInfo> input_ports() {
  return {kiln_model_info.inputs, static_cast<size_t>(kiln_model_info.input_count)};
}

void list_callers_inputs(Message& message) {
  message << "\n  help: "
          << (std::ranges::any_of(input_ports(), is_callers)
                  ? "pass it these inputs:"
                  : "generation makes all of this model's inputs itself, so pass it none");
  for (const PortInfo& port : input_ports()) {
    if (is_callers(port)) message << " \"" << port.name << "\"";
  }
}

/// Whether the model takes an encoder's keys as inputs, and has no branch that computes them.
bool lacks_first_step() {
  const std::span roles(kiln_model_info.roles, kiln_model_info.input_tensor_count);
  return std::ranges::count(roles, InputRole::kHasPast) == 0 &&
         std::ranges::any_of(input_ports(), [](const PortInfo& port) {
           return std::strstr(port.name, "past") != nullptr && std::strstr(port.name, "encoder") != nullptr;
         });
}

void refuse_input(Context& context, const char* name) {
  Message& message = refuse(context) << "generation takes no input named \"" << name << "\"";
  if (std::ranges::any_of(input_ports(), [&](const PortInfo& port) { return std::strcmp(port.name, name) == 0; }))
    message << "\n  help: leave it out, since generation makes that input itself";
  else if (lacks_first_step())
    message << "\n  help: this decoder lacks the first step, which reads the encoder's output; compile "
               "decoder_model_merged.onnx";
  else
    list_callers_inputs(message);
}

}  // namespace

bool check_request(Context& context, const KilnGeneration* given, KilnGeneration& wanted) {
  if (given == nullptr || given->size < sizeof wanted) {
    refuse(context) << "KilnGeneration.size is not set\n  help: start from kiln_default_generation()";
    return false;
  }
  wanted = *given;
  const auto* const bytes = reinterpret_cast<const unsigned char*>(given);
  if (std::any_of(bytes + sizeof wanted, bytes + given->size, [](unsigned char byte) { return byte != 0; }))
    refuse(context) << "an option is set that is newer than this library\n  help: compile the model again";
  if (context.status == KILN_OK) check_model(context);
  if (context.status == KILN_OK) check_numbers(context, wanted);
  check_ids(context, "the prompt", wanted.prompt, wanted.prompt_length);
  check_ids(context, "`stop`", wanted.stop, wanted.stop_count);
  check_ids(context, "`suppress`", wanted.suppress, wanted.suppress_count);
  return context.status == KILN_OK;
}

bool take_callers_inputs(Context& context, const KilnGeneration& wanted) {
  const std::span names(wanted.input_names, wanted.input_count);
  const auto is_named = [](const PortInfo& port, const char* name) {
    return name != nullptr && is_callers(port) && std::strcmp(port.name, name) == 0;
  };
  for (const char* name : names) {
    if (std::ranges::any_of(input_ports(), [&](const PortInfo& port) { return is_named(port, name); })) continue;
    refuse_input(context, name != nullptr ? name : "");
    return false;
  }
  for (const PortInfo& port : input_ports()) {
    if (!is_callers(port)) continue;
    const auto given = std::ranges::find_if(names, [&](const char* name) { return is_named(port, name); });
    if (port.tensor_count != 1) {
      refuse(context) << "input \"" << port.name << "\" is a sequence or an optional, which generation cannot pass on"
                      << "\n  help: run the model step by step";
      return false;
    }
    if (given == names.end()) {
      list_callers_inputs(refuse(context) << "generation cannot make input \"" << port.name << "\", which is "
                                          << kiln_model_info.input_tensors[port.first_tensor]);
      return false;
    }
    context.generation.inputs[port.first_tensor] = wanted.inputs[given - names.begin()];
  }
  return true;
}

}  // namespace kiln::runtime
