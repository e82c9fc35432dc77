#pragma once
// Checks libraries against one another and times them in turns. This is the tuner's half that runs on the machine being
// tuned for, so it needs none of the compiler.

#include <span>
#include <string>
#include <string_view>

#include "kiln/model.h"

namespace kiln {

/// The models take the same inputs, which are made up. Throws Error if one of them fails.
///
/// `rules` is a JSON object:
///   threads        As KilnOptions::threads.
///   least_rounds, most_rounds, seconds
///                  A round runs each model once. Rounds go on for `seconds`, within those counts.
///   give_up_ratio  Ends early once the last model is surely this many times slower than another.
///   cold_weights   Evicts a model's weights from the caches before each timed run.
///   warm_up        Puts an untimed run before each timed one.
///   whole_model    Times each kernel too, and makes up inputs that any model takes, instead of varied ones.
///   shapes         [run][input][axis], for inputs with open sizes. A model's time is that of all these runs.
///   gpu            As KilnOptions::gpu.
///   on_gpu         The models use it. The time of one that is not whole is then that of its kernels, without copies.
///   elsewhere      The name of the place where the models run, if they are proxies. Their weights are not evicted.
///
/// So is the reply:
///   cpu, threads   This CPU's name, and the threads that ran. With no models, the reply has only these.
///   error          How far the last model's outputs are from the first's, in tolerances. Not for a whole model.
///   seconds        [model][round]
///   kernels        [kernel that ran]: its name, and then those of its nodes.
///   kernel_seconds [model][kernel that ran][round]
std::string run_contest(std::span<const Model> models, std::string_view rules);

}  // namespace kiln
