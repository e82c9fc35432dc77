/* The part of a firmware that classifies a picture. It uses no C library: see docs/guide/platforms.md. */
#include "model.h"

static unsigned char arena[kiln_arena_bytes];
static float scores[kiln_output0_elements];
static KilnContext* context;

/* Gives NULL, or what is wrong. */
const char* start_classifier(void) {
  kiln_give_arena(arena, sizeof arena);
  return kiln_create(NULL, &context) == KILN_OK ? NULL : kiln_last_error(context);
}

/* Gives the best class, or -1. */
int classify(const float* image) {
  const KilnModelInfo* const info = kiln_describe();
  const DLTensor input = kiln_tensor(info->inputs.tensors, image, NULL);
  DLTensor output = kiln_tensor(info->outputs.tensors, scores, NULL);
  if (kiln_run(context, &input, 1, &output, 1) != KILN_OK) return -1;
  int best = 0;
  for (int i = 1; i < kiln_output0_elements; ++i) best = scores[i] > scores[best] ? i : best;
  return best;
}
