/* Runs a classifier that has one float32 input and one float32 output, both of fixed shape.
 *
 *   kiln compile classifier.onnx -o model.so
 *   cc examples/classify.c -I. ./model.so -o classify
 *   ./classify image.raw
 *
 * image.raw holds the input's elements, as NumPy's tofile() writes them. */
#include <stdio.h>

#include "model.h"

static float image[kiln_input0_elements];
static float scores[kiln_output0_elements];

static int read_image(const char* path) {
  FILE* file = fopen(path, "rb");
  if (file == NULL) return 0;
  const size_t count = fread(image, sizeof image[0], kiln_input0_elements, file);
  fclose(file);
  return count == kiln_input0_elements;
}

int main(int argc, char** argv) {
  if (argc != 2 || !read_image(argv[1])) {
    fprintf(stderr, "usage: classify FILE, where the file holds %d float32 values\n", kiln_input0_elements);
    return 2;
  }

  const KilnModelInfo* info = kiln_describe();
  const DLTensor input = kiln_tensor(&info->inputs.tensors[0], image, NULL);
  DLTensor output = kiln_tensor(&info->outputs.tensors[0], scores, NULL);

  /* Create a context once, and run it as often as you like. */
  KilnContext* context = NULL;
  if (kiln_create(NULL, &context) != KILN_OK || kiln_run(context, &input, 1, &output, 1) != KILN_OK) {
    fprintf(stderr, "error: %s\n", kiln_last_error(context));
    kiln_destroy(context);
    return 1;
  }
  kiln_destroy(context);

  int best = 0;
  for (int i = 1; i < kiln_output0_elements; ++i)
    if (scores[i] > scores[best]) best = i;
  printf("class %d, score %g\n", best, scores[best]);
  return 0;
}
