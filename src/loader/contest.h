#pragma once
// Checks libraries against one another and times them in turns. This is the tuner's half that runs on the machine being
// tuned for, so it needs none of the compiler.

#include <span>
#include <string>
#include <string_view>

#include "kiln/model.h"

namespace kiln {

/// The models take the same inputs, of fixed sizes, which are made up. Throws Error if one of them fails.
///
/// `rules` is a JSON object:
///   threads        As KilnOptions::threads.
///   first_timed    The models before this one are only a reference for outputs.
///   least_rounds, most_rounds, seconds
///                  A round runs each timed model once. Rounds go on for `seconds`, within those counts.
///   give_up_ratio  Ends early once every later model is surely this many times slower than the first timed one.
///   cold_weights   Evicts a model's weights from the caches before each run.
///   by_kernel      Times each kernel too.
///
/// So is the reply:
///   cpu, threads   This CPU's name, and the threads that ran. With no models, the reply has only these.
///   errors         [model]: how far its outputs are from model 0's, relative to their largest magnitude.
///   seconds        [timed model][round]
///   kernels        [timed model][kernel that ran][round], in seconds.
///   nodes          [kernel that ran]: the names of its nodes.
std::string run_contest(std::span<const Model> models, std::string_view rules);

}  // namespace kiln
