// Feeds a decoder its prompt, and then each token that is chosen from its logits.
#include <algorithm>
#include <cstring>
#include <utility>

#include "runtime/context.h"
#include "runtime/cpu.h"
#include "runtime/exports.h"

namespace kiln::runtime {
namespace {

/// A prompt is fed in chunks of at most this, so that masks and scores take memory in proportion to its length.
constexpr int64_t kLongestChunk = 256;
/// Memory is reserved for this many new tokens at first, since a caller may give a vast limit and rely on `stop`.
constexpr int64_t kFirstReserve = 2048;

bool has_cache() { return kiln_model_info.state_count > 0; }

bool reserve(Context& context, Region& region, uint64_t bytes, size_t kept_bytes = 0) {
  if (region.size >= bytes) return true;
  Region larger;
  if (!larger.reset(context.options.allocator, bytes)) {
    context.fail_for_memory(bytes);
    return false;
  }
  if (kept_bytes != 0) std::memcpy(larger.data, region.data, kept_bytes);
  region.release(context.options.allocator);
  region = larger;
  return true;
}

/// Makes room for the text to go on from `length`, and keeps its first `kept` tokens.
bool reserve_text(Context& context, int64_t kept) {
  Generation& text = context.generation;
  text.reserved_length = std::min(text.final_length, text.length + std::max(text.length, kFirstReserve));
  text.has_arena = false;
  return reserve(context, text.text, text.reserved_length * sizeof(int64_t), kept * sizeof(int64_t)) &&
         reserve(context, text.feeds, shape_feeds(text, 0, text.reserved_length));
}

/// Cuts the states back to the start that `prompt` shares with the last text, and gives its length.
int64_t keep_shared_start(Context& context, std::span<const int64_t> prompt) {
  const Generation& text = context.generation;
  // The last token is always fed, for its logits.
  const std::span held(text.tokens(), std::min<int64_t>(text.fed, std::ssize(prompt) - 1));
  const int64_t shared = std::ranges::mismatch(held, prompt).in1 - held.begin();
  if (shared == text.fed) return shared;
  const std::span states(context.states.held, kiln_model_info.state_count);
  const auto has_slice_for_each_token = [&](const HeldState& state) {
    return state.slab_axis >= 0 && state.shape[state.slab_axis] == text.fed;
  };
  if (!std::ranges::all_of(states, has_slice_for_each_token)) return 0;
  for (const HeldState& state : states) state.shape[state.slab_axis] = shared;
  return shared;
}

/// How many of the tokens that wait the next step takes.
int64_t next_count(const Generation& text) {
  const int64_t waiting = text.length - text.fed;
  if (!has_cache()) return waiting;
  if (length_axis(InputRole::kTokens)->name == nullptr) return 1;
  // The branch of a merged decoder that reads a cache was traced on one token, and may lack the causal mask.
  if (is_merged_decoder()) return text.fed == 0 ? waiting : 1;
  const int64_t chunks = (waiting + kLongestChunk - 1) / kLongestChunk;
  return (waiting + chunks - 1) / chunks;
}

bool check_fixed_length(Context& context) {
  const int64_t most = length_axis(InputRole::kTokens)->upper;
  if (has_cache() || context.generation.length <= most) return true;
  context.fail(KILN_RUN_FAILED) << "the text has " << context.generation.length << " tokens, and the model takes "
                                << most << "\n  help: export and compile it with that length left open";
  return false;
}

bool begin(Context& context, const KilnGeneration* given) {
  KilnGeneration wanted;
  Generation& text = context.generation;
  if (!check_request(context, given, wanted)) return false;
  text.is_going = false;
  if (!take_callers_inputs(context, wanted)) return false;

  const std::span prompt(wanted.prompt, wanted.prompt_length);
  // The caller's inputs may not be those of the last text.
  text.fed = wanted.reuses_cache != 0 && wanted.input_count == 0 ? keep_shared_start(context, prompt) : 0;
  if (text.fed == 0) clear_states(context);
  text.length = wanted.prompt_length;
  text.final_length = text.length + std::min(wanted.max_new_tokens, kMaxElements);
  const size_t list_bytes = (wanted.stop_count + wanted.suppress_count) * sizeof(int64_t);
  if (!check_fixed_length(context) || !reserve_text(context, text.fed) || !reserve(context, text.lists, list_bytes))
    return false;
  std::ranges::copy(prompt, text.tokens());
  auto* const stop = reinterpret_cast<int64_t*>(text.lists.data);
  int64_t* const suppressed = std::copy_n(wanted.stop, wanted.stop_count, stop);
  text.stop = {stop, suppressed};
  text.sampler = {wanted.temperature,
                  wanted.top_p,
                  wanted.top_k,
                  wanted.seed,
                  {suppressed, std::copy_n(wanted.suppress, wanted.suppress_count, suppressed)}};
  shape_feeds(text, text.fed, next_count(text));
  return text.is_going = bind_step_shapes(context, text.inputs);
}

void explain_failed_step(Context& context, int64_t past, int64_t count) {
  if (context.status != KILN_RUN_FAILED) return;
  const Message cause = context.error;
  Message& message = context.fail(KILN_RUN_FAILED) << "the model cannot take position";
  if (count > 1) message << "s " << past << " to";
  message << " " << past + count - 1 << " of a text of " << context.generation.length << " tokens: " << cause.c_str()
          << "\n  help: if that is past the model's positions, give a shorter prompt or fewer max_new_tokens";
}

/// Masks and scores grow with the text, and a decode step should not have to allocate for them.
void reserve_for_last_step(Context& context) {
  // No kernel says how large its temporaries of dynamic size are. This holds the scores of 64 heads.
  constexpr int64_t kScratchForEachToken = 256, kFixedScratch = 32 << 10;
  Generation& text = context.generation;
  const int64_t past = text.reserved_length - 2;
  if (past < text.fed) return;
  shape_feeds(text, past, 1);
  reserve_for_later_step(context, text.inputs, past - text.fed, {text.reserved_length, 1});
  const uint64_t scratch = kFixedScratch + kScratchForEachToken * text.reserved_length;
  context.caller.scratch.reserve(context.options.allocator, scratch);
  for (Worker& worker : std::span(context.workers, context.options.threads))
    worker.scratch.reserve(context.options.allocator, scratch);
}

/// Steps until the logits that follow the whole text are among Generation::outputs.
bool feed_waiting_tokens(Context& context) {
  Generation& text = context.generation;
  if (!check_fixed_length(context)) return false;
  for (int64_t past = text.fed, count = 0; past < text.length; past += count) {
    count = next_count(text);
    shape_feeds(text, past, count);
    fill_feeds(text, past, count);
    std::fill_n(text.outputs, kiln_model_info.output_tensor_count, DLTensor{});
    if (!step(context, text.inputs, text.outputs, {text.reserved_length, past + count == text.length ? 1 : 0})) {
      explain_failed_step(context, past, count);
      return false;
    }
    if (has_cache()) text.fed += count;
  }
  if (has_cache() && !std::exchange(text.has_arena, true)) reserve_for_last_step(context);
  return true;
}

/// Gives -1 after an error.
int64_t choose_token(Context& context) {
  Generation& text = context.generation;
  const DLTensor& logits = text.outputs[kiln_model_info.logits];
  const int64_t vocabulary = logits.shape[logits.ndim - 1];
  const int64_t rows = logits.ndim > 1 ? logits.shape[logits.ndim - 2] : 1;
  const AxisInfo& width = *length_axis(InputRole::kTokens);
  const int64_t row = rows - 1 - (has_cache() || width.name != nullptr ? 0 : width.lower - text.length);
  if (row < 0 || std::find(logits.shape, logits.shape + logits.ndim, 0) != logits.shape + logits.ndim) {
    context.fail(KILN_RUN_FAILED) << "the model gave no row of logits for token " << text.length - 1;
    return -1;
  }
  if (!reserve(context, text.scratch, Sampler::scratch_bytes(vocabulary))) return -1;
  const StandardFloatMode mode;
  void* const first = static_cast<std::byte*>(logits.data) + row * vocabulary * element_bytes(logits.dtype);
  const int64_t token = text.sampler.choose(first, logits.dtype, vocabulary, text.scratch.data);
  if (token < 0) {
    context.fail(KILN_RUN_FAILED) << "no token can follow the first " << text.length
                                  << ": a logit is NaN, or all are suppressed or -inf"
                                  << "\n  help: `kiln check` finds the node at which a NaN arises";
  }
  return token;
}

/// Gives -1 at the end of the text, and after an error.
int64_t advance(Context& context) {
  Generation& text = context.generation;
  if (!text.is_going) {
    context.fail(KILN_INVALID_ARGUMENT)
        << "no generation is going on: none has begun, it has failed, or something else "
           "has changed the states\n  help: begin another";
    return -1;
  }
  if (text.length == text.final_length) return -1;
  const bool has_room = text.length < text.reserved_length || reserve_text(context, text.length);
  const int64_t token = has_room && feed_waiting_tokens(context) ? choose_token(context) : -1;
  text.is_going = token >= 0;
  if (token < 0 || std::ranges::count(text.stop, token) > 0) {
    text.final_length = text.length;
    return -1;
  }
  return text.tokens()[text.length++] = token;
}

}  // namespace
}  // namespace kiln::runtime

using namespace kiln::runtime;

KilnStatus kiln_export_begin_generation(KilnContext* handle, const KilnGeneration* generation) {
  Context* const context = begin_call(handle);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  begin(*context, generation);
  return context->status;
}

KilnStatus kiln_export_next_token(KilnContext* handle, int64_t* token) {
  Context* const context = begin_call(handle);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  if (token == nullptr)
    context->fail(KILN_INVALID_ARGUMENT) << "`token` is NULL";
  else
    *token = advance(*context);
  return context->status;
}

KilnStatus kiln_export_generate(KilnContext* handle, const KilnGeneration* generation,
                                int (*on_token)(void* user, int64_t token), void* user) {
  Context* const context = begin_call(handle);
  if (context == nullptr) return KILN_INVALID_ARGUMENT;
  if (on_token == nullptr) context->fail(KILN_INVALID_ARGUMENT) << "`on_token` is NULL";
  if (on_token == nullptr || !begin(*context, generation)) return context->status;
  for (int64_t token = 0; (token = advance(*context)) >= 0;) {
    const int wants_to_stop = on_token(user, token);
    context->clear_error();  // That of any call that the callback has made.
    if (wants_to_stop != 0) break;
  }
  return context->status;
}
